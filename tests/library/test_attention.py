"""Attention against torch, and rotary embedding against complex multiplication."""

import numpy as np
import pytest

from library.dense import assert_close, draw, dtypes_of, wide


@pytest.fixture
def reference(F):
    return F.scaled_dot_product_attention


def heads(queries, keys, depth, width, dtype=np.float32):
    """Three heads that share their keys and values."""
    shapes = (2, 3, queries, depth), (2, 1, keys, depth), (2, 1, keys, width)
    return [draw(shape, dtype, seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("sizes", [(1, 1, 1, 1), (1, 131, 16, 16), (37, 19, 5, 3), (67, 300, 33, 21)])
@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("scale", [None, 0.3])
def test_attention(library, reference, sizes, causal, scale):
    for dtype in dtypes_of(library, "attention"):
        inputs = heads(*sizes, dtype)
        expected = reference(*map(wide, inputs), is_causal=causal, scale=scale)
        assert_close(library.attention(*inputs, causal=causal, scale=scale), expected, dtype)


def test_a_mask_hides_keys_and_may_hide_all(library, reference):
    inputs, mask = heads(9, 21, 8, 5), draw((9, 21), seed=7)
    mask[mask < 0], mask[4] = -np.inf, -np.inf
    y = library.attention(*inputs, mask)
    assert_close(y, reference(*map(wide, inputs), wide(mask)), np.float32)
    assert not y[:, :, 4].any()


def test_a_mask_and_causal_combine(library, reference):
    inputs, mask = heads(9, 21, 8, 5), draw((9, 21), seed=7)
    both = np.where(np.tri(9, 21, dtype=bool), mask, -np.inf)
    y = library.attention(*inputs, mask, causal=True)
    assert_close(y, reference(*map(wide, inputs), wide(both)), np.float32)


def test_huge_scores_pick_one_value(library):
    query, key, value = (np.array(rows, np.float32) for rows in ([[1e6]], [[1], [3], [2]], [[4], [5], [6]]))
    assert library.attention(query, key, value).tolist() == [[5]]


def test_a_nan_query_spoils_its_own_row_alone(library):
    query, key, value = heads(9, 21, 8, 5)
    query[..., 3, 0] = np.nan
    assert (np.isnan(library.attention(query, key, value)) == (np.arange(9) == 3)[:, None]).all()


def test_no_keys_give_zeros(library):
    np.testing.assert_array_equal(library.attention(*heads(2, 0, 4, 5)), np.zeros((2, 3, 2, 5)))


@pytest.mark.parametrize(("length", "pairs"), [(1, 1), (7, 3), (37, 21)])
@pytest.mark.parametrize("pairing", ["halves", "adjacent"])
def test_rotary_embedding(library, length, pairs, pairing):
    real, imaginary = (np.s_[:pairs], np.s_[pairs:]) if pairing == "halves" else (np.s_[::2], np.s_[1::2])
    turn = np.exp(1j * np.outer(np.arange(length) + 5, 10000 ** (-np.arange(pairs) / pairs)))
    for dtype in dtypes_of(library, "rotary_embedding"):
        x = draw((2, 3, length, 2 * pairs), dtype)
        y = library.rotary_embedding(x, turn.real.astype(dtype), turn.imag.astype(dtype), pairing=pairing)
        expected = (x[..., real].astype(float) + 1j * x[..., imaginary].astype(float)) * turn
        assert_close(y[..., real], expected.real, dtype)
        assert_close(y[..., imaginary], expected.imag, dtype)


def test_rotary_embedding_refuses_an_odd_number_of_features(library):
    with pytest.raises(ValueError, match="Pairs"):
        library.rotary_embedding(draw((2, 5)), draw((2, 2)), draw((2, 2)))
