"""The element-wise ops against NumPy."""

import ml_dtypes
import numpy as np
import pytest

from library.dense import SPECIAL, TOLERANCE, draw, dtypes_of

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")  # NumPy's, on special values

ARITHMETIC = ["add", "subtract", "multiply", "divide", "floor_divide", "remainder", "maximum", "minimum"]
COMPARISONS = ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]


def samples(dtype):
    if dtype.kind == "b":
        return np.arange(37) % 3 == 0
    edges = [np.iinfo(dtype).min, np.iinfo(dtype).max, -7, -1, 0, 1, 2] if dtype.kind == "i" else SPECIAL
    return np.concatenate([np.array(edges, dtype), draw(26, dtype), draw(4, dtype, seed=1) * 9])


def assert_same(actual, expected):
    np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("name", ARITHMETIC + COMPARISONS)
def test_every_pair_of_samples_gives_numpys_value(library, name):
    for dtype in dtypes_of(library, name):
        x = samples(dtype)
        assert_same(getattr(library, name)(x[:, None], x), getattr(np, name)(x[:, None], x))


@pytest.mark.parametrize("name", ["negative", "absolute", "sqrt", "floor", "ceil"])
def test_exact_functions_give_numpys_value_and_sign(library, name):
    for dtype in dtypes_of(library, name):
        x = samples(dtype)
        actual, expected = getattr(library, name)(x), getattr(np, name)(x)
        assert_same(actual, expected)
        assert_same(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize(("name", "arity"), [("exp", 1), ("log", 1), ("power", 2)])
def test_rounded_functions(library, name, arity):
    for dtype in dtypes_of(library, name):
        inputs = (samples(dtype)[:, None], samples(dtype))[-arity:]
        expected = getattr(np, name)(*(x.astype(np.float64) for x in inputs)).astype(dtype)
        tolerances = {"rtol": TOLERANCE[dtype.name] / 10, "atol": float(ml_dtypes.finfo(dtype).tiny)}
        np.testing.assert_allclose(getattr(library, name)(*inputs), expected, **tolerances, strict=True)


def test_logic(library):
    a, b = draw((5, 67)) > 0, draw(67, seed=1) > 0
    assert_same(library.logical_and(a, b), a & b)
    assert_same(library.logical_or(a, b), a | b)
    assert_same(library.logical_not(a), ~a)


def test_where_broadcasts_all_three(library):
    for dtype in dtypes_of(library, "where"):
        a = samples(dtype)
        condition, b = draw((3, 1, a.size)) > 0, a[:5, None]
        assert_same(library.where(condition, a, b), np.where(condition, a, b))


def test_clip_with_special_and_crossed_limits(library):
    for dtype in dtypes_of(library, "clip"):
        x = samples(dtype)
        low, high = x[:, None], x[:, None, None]
        assert_same(library.clip(x, low, high), np.minimum(np.maximum(x, low), high))
        assert_same(library.clip(x, -1, 2), np.clip(x, -1, 2).astype(dtype))
        assert_same(library.clip(x, low=0), np.clip(x, 0, None).astype(dtype))
        assert_same(library.clip(x, high=0), np.clip(x, None, 0).astype(dtype))


def test_cast_between_every_pair(library):
    for source in dtypes_of(library, "cast", "From"):
        for target in dtypes_of(library, "cast", "To"):
            x = samples(source)
            if target.kind == "i":
                x = x[np.isfinite(x)]
            assert_same(library.cast(x, To=target), x.astype(target))


def test_cast_to_an_integer_saturates(library):
    x = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30], np.float32)
    assert library.cast(x, To="int64").tolist() == [0, 2**63 - 1, -(2**63), 2**63 - 1, -(2**63)]
