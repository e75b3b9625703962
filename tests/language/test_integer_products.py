"""Products of bytes, which are multiplied in pairs, against NumPy's in 64 bits."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

pytestmark = pytest.mark.usefixtures("quick_cc")

SPEC = """
op: linear
inputs: {x: "uint8[..., K]", zero: "int8[]", w: "int8[N, K]"}
outputs: {y: "int64[..., N]"}
compute: |
  y[..., j] = sum((x[..., k] - zero) * w[j, k] for k in range(K))
---
op: convolve
inputs: {x: "uint8[C, W]", w: "int8[M, C, 3]"}
outputs: {y: "int32[M, W]"}
compute: |
  y[m, j] = sum(x[c, j + q - 1] * w[m, c, q] for c in range(C) for q in range(3) if 0 <= j + q - 1 < W)
"""


@pytest.fixture(scope="module", params=["cpu", "opencl"])
def kernels(load_spec, request):
    return load_spec(SPEC, devices=request.param)


def any_of(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8).view(dtype)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 7, 40), (70, 601, 67), (13, 1, 5), (9, 0, 33)])
def test_a_product_is_exact(kernels, rows, depth, columns):
    x, w = any_of(np.uint8, rows, depth), any_of(np.int8, columns, depth)
    np.testing.assert_array_equal(kernels.linear(x, np.int8(-100), w), (np.int64(x) + 100) @ w.T)


@pytest.mark.parametrize("depth", [43_000, 43_900])
def test_a_sum_on_either_side_of_32_bits_is_exact(kernels, depth):
    x, w = np.full((8, depth), 255, np.uint8), np.full((17, depth), -128, np.int8)
    np.testing.assert_array_equal(kernels.linear(x, np.int8(-128), w), np.full((8, 17), -383 * 128 * depth))


def test_a_convolution_over_an_odd_number_of_channels(kernels):
    x, w = any_of(np.uint8, 5, 90), any_of(np.int8, 19, 5, 3)
    windows = sliding_window_view(np.pad(np.int64(x), ((0, 0), (1, 1))), 3, axis=1)
    np.testing.assert_array_equal(kernels.convolve(x, w), np.einsum("cjq,mcq->mj", windows, w))
