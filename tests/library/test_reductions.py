"""Reductions and running sums against NumPy."""

import numpy as np
import pytest

import opkiln
from library.dense import assert_close, draw, dtypes_of

EXACT = {"reduce_max": np.max, "reduce_min": np.min, "argmax": np.argmax, "argmin": np.argmin}
ROUNDED = {"reduce_sum": np.sum, "reduce_mean": np.mean, "reduce_prod": np.prod, "cumsum": np.cumsum}
CASES = [((1,), -1), ((3, 5, 67), -1), ((3, 5, 67), 1), ((131, 9), 0), ((2, 1031), 1), ((4, 0, 3), 2)]


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize(("shape", "axis"), [*CASES, ((300_007,), 0)])
def test_extremes_with_many_ties(library, name, shape, axis):
    for dtype in dtypes_of(library, name):
        x = np.round(draw(shape, dtype))
        actual = getattr(library, name)(x, axis=axis)
        np.testing.assert_array_equal(actual, EXACT[name](x, axis=axis), strict=True)


@pytest.mark.parametrize("name", ROUNDED)
@pytest.mark.parametrize(("shape", "axis"), CASES)
def test_sums_and_products(library, name, shape, axis):
    for dtype in dtypes_of(library, name):
        x = 1 + draw(shape, dtype) / 16 if name == "reduce_prod" else draw(shape, dtype)
        actual = getattr(library, name)(x, axis=axis)
        if dtype.kind == "i":
            x[..., 0] += 2**60  # beyond what a float64 accumulator holds
            expected = ROUNDED[name](x, axis=axis)
            np.testing.assert_array_equal(getattr(library, name)(x, axis=axis), expected, strict=True)
        else:
            assert_close(actual, ROUNDED[name](x.astype(np.float64), axis=axis), dtype, shape[axis] ** 0.5)


@pytest.mark.parametrize("name", EXACT)
@pytest.mark.parametrize("axis", [0, 1])
def test_a_nan_wins_from_every_position(library, name, axis):
    x = draw((33, 33))
    np.fill_diagonal(x, np.nan)
    np.testing.assert_array_equal(getattr(library, name)(x, axis=axis), EXACT[name](x, axis=axis))


def test_a_row_of_infinities_has_its_extreme_first(library):
    x = np.full(41, np.inf, np.float32)
    assert (library.argmin(x), library.argmax(-x)) == (0, 0)


def test_an_empty_axis(library):
    x = np.zeros((2, 0), np.float32)
    assert library.reduce_sum(x).tolist() == [0, 0]
    assert library.reduce_prod(x).tolist() == [1, 1]
    assert np.isnan(library.reduce_mean(x)).tolist() == [True, True]
    assert library.cumsum(x).shape == (2, 0)
    for name in EXACT:
        with pytest.raises(ValueError, match="D > 0"):
            getattr(library, name)(x)


@pytest.mark.parametrize(("shape", "axis"), [((2**24,), 0), ((2**22, 2), 0), ((2, 2**22), 1)])
def test_long_sums_do_not_drift(library, shape, axis):
    total = library.reduce_sum(np.full(shape, 0.1, np.float32), axis=axis)
    np.testing.assert_allclose(total, 0.1 * shape[axis], rtol=1e-6)


def test_a_view_of_over_two_billion_elements(sampled_specs):
    optimised = opkiln.load(sampled_specs / "reductions/reduce_sum.yaml")
    assert optimised.reduce_sum(np.broadcast_to(np.int64(1), 2**31 + 1)) == 2**31 + 1
