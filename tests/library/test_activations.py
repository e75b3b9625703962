"""Activations against torch, run in float64."""

import numpy as np
import pytest

from library.dense import SPECIAL, assert_close, draw, dtypes_of, wide


@pytest.mark.parametrize(
    ("name", "attrs"),
    [
        ("relu", {}),
        ("leaky_relu", {}),
        ("leaky_relu", {"negative_slope": 1.5}),
        ("elu", {}),
        ("elu", {"alpha": 0.3}),
        ("silu", {}),
        ("sigmoid", {}),
        ("tanh", {}),
        ("softplus", {}),
        ("softplus", {"beta": 2.0}),
        ("hard_swish", {}),
    ],
)
def test_element_wise_with_relative_accuracy(library, F, name, attrs):
    renamed = {"hard_swish": F.hardswish, "softplus": lambda x, beta=1.0: F.softplus(x, beta, threshold=500)}
    reference = renamed.get(name) or getattr(F, name)
    for dtype in dtypes_of(library, name):
        x = np.concatenate([SPECIAL, np.linspace(-20, 20, 1002)]).astype(dtype)
        underflow = 1e-4 if dtype == np.float16 else 1e-30
        assert_close(getattr(library, name)(x, **attrs), reference(wide(x), **attrs), dtype, underflow)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu(library, F, approximate):
    for dtype in dtypes_of(library, "gelu"):
        x = np.concatenate([SPECIAL, np.linspace(-9, 9, 1002)]).astype(dtype)
        expected = F.gelu(wide(x), approximate=approximate)
        assert_close(library.gelu(x, approximate=approximate), expected, dtype, 0.2)


def test_bias_gelu(library, F):
    for dtype in dtypes_of(library, "bias_gelu"):
        x, bias = draw((3, 5, 67), dtype), draw(67, dtype, seed=1)
        assert_close(library.bias_gelu(x, bias), F.gelu(wide(x) + wide(bias)), dtype, 0.2)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(("shape", "axis"), [((1,), 0), ((3, 5, 67), -1), ((3, 5, 67), 1), ((2, 1031), 1)])
def test_softmax(library, F, name, shape, axis):
    for dtype in dtypes_of(library, name):
        x = draw(shape, dtype)
        assert_close(getattr(library, name)(x, axis=axis), getattr(F, name)(wide(x), axis), dtype, 0.02)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_of_extreme_rows(library, F, name):
    rows = [[1e10, 0], [1e10, 1e10], [-np.inf, 0], [-np.inf, -np.inf], [np.inf, 0], [0, np.nan], [0, -200]]
    x = np.array(rows, np.float32)
    assert_close(getattr(library, name)(x), getattr(F, name)(wide(x), -1), np.float32, 0.02)


def test_softplus_refuses_a_beta_that_is_not_positive(library):
    with pytest.raises(ValueError, match="beta > 0"):
        library.softplus([1.0], beta=0.0)
