import numpy as np
import pytest

from library.dense import FLOATS
from philox import uniform


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(), (13,), (3, 5, 7), (401, 501)])
def test_dropout(library, dtype, shape):
    x = np.random.default_rng(0).standard_normal(shape, dtype)
    kept = uniform(42, np.arange(x.size)).reshape(shape) >= 0.25
    y = library.dropout(x, p=0.25, seed=42)
    assert y.dtype == dtype
    np.testing.assert_allclose(y, kept * x / 0.75, rtol=2 * np.finfo(dtype).eps)


def test_dropout_drops_its_share_and_keeps_the_mean(library):
    y = library.dropout(np.ones(100_000, np.float32), p=0.3, seed=1)
    assert (y == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert y.mean() == pytest.approx(1, abs=0.01)


def test_dropout_of_nothing_and_of_everything(library):
    x = np.float32([1, -2, np.inf, np.nan])
    np.testing.assert_array_equal(library.dropout(x, p=0.0, seed=0), x)
    np.testing.assert_array_equal(library.dropout(x, p=1.0, seed=0), 0)
    with pytest.raises(ValueError, match="p <= 1"):
        library.dropout(x, p=1.5, seed=0)


def test_the_mask_follows_positions_and_not_memory(library):
    x = np.random.default_rng(0).standard_normal((19, 23), np.float32)
    y = library.dropout(x, seed=5)
    np.testing.assert_array_equal(library.dropout(np.asfortranarray(x), seed=5), y)
    np.testing.assert_array_equal(library.dropout(x[4:], seed=5, offset=4 * 23), y[4:])
    assert not np.array_equal(library.dropout(x, seed=6), y)
