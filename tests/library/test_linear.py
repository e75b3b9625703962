"""Products and distances against NumPy and SciPy, run in float64."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from library.dense import assert_close, draw, dtypes_of

SIZES = [(1, 1, 1), (1, 67, 33), (37, 67, 1), (7, 3, 77), (131, 517, 97), (2, 0, 3), (0, 4, 3)]


@pytest.mark.parametrize(("m", "k", "n"), SIZES)
def test_matmul(library, m, k, n):
    for dtype in dtypes_of(library, "matmul"):
        a, b = draw((2, 1, m, k), dtype), draw((3, k, n), dtype, seed=1)
        assert_close(library.matmul(a, b), a.astype(float) @ b.astype(float), dtype, k**0.5)


@pytest.mark.parametrize(("m", "k", "n"), SIZES)
def test_fully_connected(library, m, k, n):
    for dtype in dtypes_of(library, "fully_connected"):
        x, weight, bias = draw((2, m, k), dtype), draw((n, k), dtype, seed=1), draw(n, dtype, seed=2)
        product = x.astype(float) @ weight.astype(float).T
        assert_close(library.fully_connected(x, weight), product, dtype, k**0.5)
        assert_close(library.fully_connected(x, weight, bias), product + bias.astype(float), dtype, k**0.5)


@pytest.mark.parametrize(("m", "d", "n"), SIZES)
@pytest.mark.parametrize(("squared", "metric"), [(False, "euclidean"), (True, "sqeuclidean")])
def test_pairwise_distance(library, m, d, n, squared, metric):
    for dtype in dtypes_of(library, "pairwise_distance"):
        a, b = draw((2, m, d), dtype), draw((n, d), dtype, seed=1)
        expected = [cdist(points.astype(float), b.astype(float), metric) for points in a]
        assert_close(library.pairwise_distance(a, b, squared=squared), expected, dtype, 0)


def test_close_points_far_from_the_origin_keep_their_distance(library):
    points = 10_000 + draw((41, 19))
    assert_close(library.pairwise_distance(points, points), cdist(points, points), np.float32, 0)


@pytest.mark.parametrize(("n", "d", "k"), [(1, 1, 1), (131, 3, 77), (1031, 19, 5)])
def test_nearest_centroid(library, n, d, k):
    for dtype in dtypes_of(library, "nearest_centroid"):
        # Whole numbers make the distances exact, and ties common.
        points, centroids = np.round(draw((n, d), dtype)), np.round(draw((k, d), dtype, seed=1))
        expected = cdist(points.astype(float), centroids.astype(float), "sqeuclidean").argmin(axis=1)
        np.testing.assert_array_equal(library.nearest_centroid(points, centroids), expected, strict=True)
