import numpy as np
import pytest

from library.dense import FLOATS


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("shape", "k"), [((1,), 1), ((33,), 33), ((2, 3, 17), 4), ((300, 1001), 10), ((4, 5), 0), ((0, 5), 2)]
)
def test_top_k(library, torch, dtype, shape, k):
    x = np.random.default_rng(0).integers(-20, 20, shape).astype(dtype)
    x[x == 7], x[x == 8], x[x == 9] = np.nan, np.inf, -np.inf
    # torch.topk leaves the order of ties open; a stable sort does not.
    expected = torch.sort(torch.from_numpy(x), descending=True, stable=True)
    values, indices = library.top_k(x, k=k)
    np.testing.assert_array_equal(values, expected.values[..., :k].numpy(), strict=True)
    np.testing.assert_array_equal(indices, expected.indices[..., :k].numpy(), strict=True)


@pytest.mark.parametrize(
    ("x", "indices"),
    [
        ([1, 2, 3, 4, 5], [4, 3, 2]),
        ([-1, -2, -3, -4, -5], [0, 1, 2]),
        ([-np.inf] * 5, [0, 1, 2]),
        ([np.nan] * 4 + [np.inf], [0, 1, 2]),
        ([np.inf, 1, 2, 3, np.nan], [4, 0, 3]),
    ],
)
def test_top_k_of_extreme_rows(library, x, indices):
    assert library.top_k(np.array(x, np.float32), k=3).indices.tolist() == indices


def test_top_k_along_an_axis(library):
    x = np.random.default_rng(1).standard_normal((9, 4))
    np.testing.assert_array_equal(library.top_k(x, k=2, axis=0).indices, np.argsort(-x, axis=0)[:2])


def test_top_k_refuses_more_than_the_row_holds(library):
    with pytest.raises(ValueError, match="k <= N"):
        library.top_k(np.zeros(3), k=4)


def suppress(boxes, scores, iou_threshold=0.5, score_threshold=-np.inf, limit=None):
    """Sorts first, then holds each box against those already kept."""
    low, high = boxes[:, :2], boxes[:, 2:]
    area = (high - low).prod(axis=1)
    shared = (np.minimum(high[:, None], high) - np.maximum(low[:, None], low)).clip(0).prod(axis=2)
    overlaps = shared / (area[:, None] + area - shared) > iou_threshold
    kept = []
    for box in np.argsort(-scores, kind="stable"):
        if scores[box] >= score_threshold and not overlaps[box, kept].any():
            kept.append(box)
    return kept[:limit]


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("count", [0, 1, 13, 300])
@pytest.mark.parametrize(
    "attrs", [{}, {"iou_threshold": 0.125}, {"iou_threshold": 1.0}, {"score_threshold": 10.0}, {"limit": 5}]
)
def test_non_max_suppression(library, dtype, count, attrs):
    rng = np.random.default_rng(count)
    corners = rng.integers(0, 40, (count, 2))
    boxes = np.hstack([corners, corners + rng.integers(5, 25, (count, 2))]).astype(dtype)
    scores = rng.integers(0, 30, count).astype(dtype)
    scores[scores == 3], scores[scores == 4] = np.nan, -np.inf
    assert library.non_max_suppression(boxes, scores, **attrs).tolist() == suppress(boxes, scores, **attrs)


def test_boxes_without_area_are_kept_once_each(library):
    assert library.non_max_suppression(np.ones((3, 4), np.float32), np.float32([1.0, 3, 2])).tolist() == [
        1,
        2,
        0,
    ]


def with_ties(shape, dtype):
    x = np.random.default_rng(0).integers(-20, 20, shape).astype(dtype)
    if dtype in FLOATS:
        x[x == 6], x[x == 7], x[x == 8], x[x == 9] = -0.0, np.nan, np.inf, -np.inf
    return x


@pytest.mark.parametrize("dtype", [*FLOATS, np.int32, np.int64])
@pytest.mark.parametrize("shape", [(0,), (1,), (2,), (64,), (65,), (2, 3, 17), (40, 1001), (0, 5)])
def test_sort_and_argsort_are_stable(library, dtype, shape):
    x = with_ties(shape, dtype)
    np.testing.assert_array_equal(library.argsort(x), np.argsort(x, kind="stable"), strict=True)
    np.testing.assert_array_equal(library.argsort(x, axis=0), np.argsort(x, 0, kind="stable"))
    assert library.sort(x).tobytes() == np.sort(x, kind="stable").tobytes()


@pytest.mark.parametrize("dtype", [*FLOATS, np.int64])
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [0, 1, 2, 31, 32, 500])
def test_searchsorted(library, dtype, side, length):
    row, values = np.sort(with_ties(length, dtype)), with_ties((3, 101), dtype)
    found = library.searchsorted(row, values, side=side)
    np.testing.assert_array_equal(found, np.searchsorted(row, values, side), strict=True)
