"""Products of bytes, which go two or four to a word, against NumPy's in 64 bits."""

from contextlib import closing
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from opkiln.frontend import read_ops
from support import require_tool
from targets.emulated import Harness, build_for_neon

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
---
op: centred
inputs: {x: "int8[C, W]", zero: "int8[]", w: "uint8[M, C, 3]", zeros: "uint8[M]"}
outputs: {y: "int32[M, W // 2]"}
compute: |
  y[m, j] = sum(
      (x[c, 2 * j + q - 1] - zero) * ((w[m, c, q] >> uint8(1)) - zeros[m])
      for c in range(C) for q in range(3) if 0 <= 2 * j + q - 1 < W
  )
"""


@pytest.fixture(scope="module")
def neon_program(tmp_path_factory):
    folder = tmp_path_factory.mktemp("neon")
    (folder / "ops.yaml").write_text(SPEC)
    ops = read_ops([folder / "ops.yaml"])
    return build_for_neon(ops, folder, "-O1"), ops


@pytest.fixture(scope="module", params=["cpu", "opencl", "cortex-a53", "neoverse-n1"])
def kernels(load_spec, request):
    """Of the two Arm CPUs, only the second has the dot product."""
    if request.param in ("cpu", "opencl"):
        yield load_spec(SPEC, devices=request.param)
        return
    program, ops = request.getfixturevalue("neon_program")
    with closing(Harness([require_tool("qemu-aarch64"), "-cpu", request.param, program], ops)) as harness:

        def function(op, *arrays):
            names = (port.name for port in op.signature.inputs)
            return harness.call(op.programs[0], **dict(zip(names, map(np.asarray, arrays), strict=True)))

        yield SimpleNamespace(**{op.signature.name: partial(function, op) for op in ops})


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


@pytest.mark.parametrize(("channels", "width"), [(14, 301), (3, 9)])
def test_padding_adds_nothing_beside_zero_points(kernels, channels, width):
    x, w, zeros = any_of(np.int8, channels, width), any_of(np.uint8, 19, channels, 3), any_of(np.uint8, 19)
    windows = sliding_window_view(np.pad(np.int64(x) - 77, ((0, 0), (1, 1))), 3, axis=1)[:, : width - 1 : 2]
    expected = np.einsum("cjq,mcq->mj", windows, np.int64(w >> 1) - zeros[:, None, None])
    np.testing.assert_array_equal(kernels.centred(x, np.int8(77), w, zeros), expected)
