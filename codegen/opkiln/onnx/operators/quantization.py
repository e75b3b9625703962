"""Linear quantisation to integers, and the products of quantised tensors."""

from typing import Any

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Dequantization, Tensor, dtype_of
from opkiln.onnx.narrow import NARROW_TYPES, in_bytes, kind_of, narrow, stored_dtype
from opkiln.onnx.operators.axes import axis_of
from opkiln.onnx.operators.convolution import convolve
from opkiln.onnx.operators.dequantized import centred
from opkiln.onnx.operators.linear import matmul
from opkiln.onnx.operators.registry import maps
from opkiln.onnx.sizes import ceil_div, product
from opkiln.spec.dtypes import DType


def _aligned(g: Builder, factor: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point, in a shape that broadcasts against `x`."""
    if product(factor.shape) == 1:
        return g.reshape(factor, ())
    axis = axis_of(axis, x.rank)
    if not block_size:
        return g.reshape(factor, (*factor.shape, *[1] * (x.rank - axis - 1))) if factor.rank == 1 else factor
    before, blocks, after = factor.shape[:axis], factor.shape[axis], factor.shape[axis + 1 :]
    copies = g.broadcast(
        g.reshape(factor, (*before, blocks, 1, *after)), (*before, blocks, block_size, *after)
    )
    length = g.same(x.shape[axis], g.limited(x.shape[axis], blocks * block_size))
    return g.slice(g.reshape(copies, (*before, blocks * block_size, *after)), axis, 0, length)


def _centred(g: Builder, x: Tensor, zero: Tensor | None, axis: int) -> Tensor:
    return centred(g, x, zero and _aligned(g, zero, x, axis))


# A float is clamped where it is stored in an integer, which is ONNX's saturation.
@maps("QuantizeLinear", knows_narrow=True)
def quantize(
    g: Builder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,  # only for 8-bit floats
) -> Tensor:
    dtype = zero.dtype if zero else stored_dtype(output_dtype) if output_dtype else DType.UINT8
    kind = kind_of(zero) if zero else NARROW_TYPES.get(output_dtype)
    working = dtype_of(precision) if precision else scale.dtype if scale.dtype.is_float else DType.FLOAT32
    given = {"scale": g.cast(scale, working), "zero": zero and in_bytes(g, zero)}
    inputs = {port: _aligned(g, each, x, axis, block_size) for port, each in given.items() if each}
    quotient = f"{working}(x / scale)" if working.is_half else "x / scale"
    formula = f"round({quotient})" + " + zero" * bool(zero)
    formula = f"min(max({formula}, {kind.least}), {kind.greatest})" if kind else formula
    return narrow(g.map("quantize", formula, {"x": g.cast(x, working), **inputs}, dtype), kind)


@maps("DequantizeLinear", knows_narrow=True)
def dequantize(
    g: Builder,
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    given = {"scale": scale, "zero": zero and in_bytes(g, zero)}
    inputs = {port: _aligned(g, each, x, axis, block_size) for port, each in given.items() if each}
    formula = "(x - zero) * scale" if zero else "x * scale"
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    y = g.map("dequantize", formula, {"x": in_bytes(g, x), **inputs}, dtype)
    if block_size and product(scale.shape) != 1:
        axis = axis_of(axis, x.rank)
        blocks = (*x.shape[:axis], ceil_div(x.shape[axis], block_size), *x.shape[axis + 1 :])
        if all(each.shape == blocks for each in (scale, zero) if each):
            g.draft.dequantizations[y] = Dequantization(x, scale, zero, axis, block_size)
    return y


@maps("MatMulInteger")
def integer_matmul(
    g: Builder, a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    return matmul(g, _centred(g, a, a_zero, -2), _centred(g, b, b_zero, -1))


@maps("ConvInteger")
def integer_convolve(
    g: Builder,
    x: Tensor,
    weight: Tensor,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    **window: Any,
) -> Tensor:
    return convolve(g, _centred(g, x, x_zero, 1), _centred(g, weight, weight_zero, 0), **window)


def _requantized(
    g: Builder, total: Tensor, a_scale: Tensor, b_scale: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    inputs = {"total": total, "a_scale": a_scale, "b_scale": b_scale, "scale": scale, "zero": zero}
    return g.map("requantize", "round(total * (a_scale * b_scale / scale)) + zero", inputs, zero.dtype)


@maps("QLinearMatMul")
def quantized_matmul(g: Builder, *inputs: Tensor) -> Tensor:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    total = integer_matmul(g, a, b, a_zero, b_zero)
    scale, zero = _aligned(g, scale, total, -2), _aligned(g, zero, total, -2)
    return _requantized(g, total, _aligned(g, a_scale, a, -2), _aligned(g, b_scale, b, -1), scale, zero)


@maps("QLinearConv")
def quantized_convolve(g: Builder, *inputs: Tensor, **window: Any) -> Tensor:
    x, x_scale, x_zero, weight, weight_scale, weight_zero, scale, zero, *bias = inputs
    total = convolve(g, _centred(g, x, x_zero, 1), _centred(g, weight, weight_zero, 0), *bias, **window)
    return _requantized(
        g, total, *(_aligned(g, each, total, 1) for each in (x_scale, weight_scale, scale, zero))
    )
