"""Normalisations against torch, run in float64."""

import numpy as np
import pytest

from library.dense import assert_close, draw, dtypes_of, wide

ROWS = [(1,), (3, 5, 67), (2, 1031)]


@pytest.mark.parametrize("shape", ROWS)
def test_layer_norm(library, F, shape):
    for dtype in dtypes_of(library, "layer_norm"):
        x, (gamma, beta) = draw(shape, dtype), draw((2, shape[-1]), dtype, seed=1)
        assert_close(library.layer_norm(x), F.layer_norm(wide(x), shape[-1:]), dtype)
        expected = F.layer_norm(wide(x), shape[-1:], wide(gamma), wide(beta), eps=0.1)
        assert_close(library.layer_norm(x, gamma, beta, eps=0.1), expected, dtype)


def test_layer_norm_survives_a_large_offset(library):
    y = library.layer_norm(np.array([40000, 40001, 40002, 40003], np.float32))
    np.testing.assert_allclose(y, [-1.3416, -0.4472, 0.4472, 1.3416], atol=1e-4)


def test_layer_norm_over_channels(library, F):
    x, gamma = draw((2, 19, 5, 7)), draw(19, seed=1)
    expected = F.layer_norm(wide(x).movedim(1, -1), (19,), wide(gamma)).movedim(-1, 1)
    assert_close(library.layer_norm(x, gamma, axis=1), expected, np.float32)


@pytest.mark.parametrize("shape", ROWS)
def test_add_layer_norm(library, F, shape):
    for dtype in dtypes_of(library, "add_layer_norm"):
        (x, residual), (gamma, beta) = draw((2, *shape), dtype), draw((2, shape[-1]), dtype, seed=1)
        expected = F.layer_norm(wide(x) + wide(residual), shape[-1:], wide(gamma), wide(beta), eps=0.1)
        assert_close(library.add_layer_norm(x, residual, gamma, beta, eps=0.1), expected, dtype)


@pytest.mark.parametrize("shape", ROWS)
def test_rms_norm(library, F, shape):
    for dtype in dtypes_of(library, "rms_norm"):
        x, gamma = draw(shape, dtype), draw(shape[-1], dtype, seed=1)
        assert_close(library.rms_norm(x), F.rms_norm(wide(x), shape[-1:], eps=1e-6), dtype)
        expected = F.rms_norm(wide(x), shape[-1:], wide(gamma), eps=0.1)
        assert_close(library.rms_norm(x, gamma, eps=0.1), expected, dtype)


def test_rms_norm_squares_float16_without_overflow(library):
    assert library.rms_norm(np.array([60000, -60000], np.float16)).tolist() == [1, -1]


@pytest.mark.parametrize("shape", [(1, 1, 1, 1), (2, 5, 7, 19), (3, 67, 1, 1)])
def test_batch_norm(library, F, shape):
    for dtype in dtypes_of(library, "batch_norm"):
        x, (mean, spread, gamma, beta) = draw(shape, dtype), draw((4, shape[1]), dtype, seed=1)
        inputs = x, mean, spread**2, gamma, beta
        assert_close(library.batch_norm(*inputs[:3]), F.batch_norm(*map(wide, inputs[:3])), dtype)
        assert_close(library.batch_norm(*inputs, eps=0.1), F.batch_norm(*map(wide, inputs), eps=0.1), dtype)


@pytest.mark.parametrize("size", [1, 2, 4, 5, 20])
@pytest.mark.parametrize("attrs", [{}, {"alpha": 0.7, "beta": 0.6, "k": 2.0}])
def test_local_response_norm(library, F, size, attrs):
    for dtype in dtypes_of(library, "local_response_norm"):
        x = draw((2, 7, 3, 19), dtype) * 9
        expected = F.local_response_norm(wide(x), size, **attrs)
        assert_close(library.local_response_norm(x, size=size, **attrs), expected, dtype)


@pytest.mark.parametrize("axis", [0, -1])
@pytest.mark.parametrize("attrs", [{}, {"eps": 3.0}])
def test_l2_normalize(library, F, axis, attrs):
    for dtype in dtypes_of(library, "l2_normalize"):
        x = draw((9, 67), dtype)
        x[2], x[:, 3], x[5, 5], x[6, 6] = 0, 0, np.nan, np.inf
        expected = F.normalize(wide(x), dim=axis, **attrs)
        assert_close(library.l2_normalize(x, axis=axis, **attrs), expected, dtype, 0)
