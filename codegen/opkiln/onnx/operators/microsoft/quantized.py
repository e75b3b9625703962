"""Operators on quantised tensors. Products are summed as integers, and the rest is worked out in float32."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Dequantization, Tensor, constant
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.narrow import kind_of
from opkiln.onnx.operators.axes import axis_of
from opkiln.onnx.operators.dequantized import joint_scale, rescaled
from opkiln.onnx.operators.elementwise import apply
from opkiln.onnx.operators.indexing import gather
from opkiln.onnx.operators.microsoft.attention import attend_to_projections
from opkiln.onnx.operators.microsoft.declarations import declares
from opkiln.onnx.operators.microsoft.fused import plus
from opkiln.onnx.operators.microsoft.normalization import embed_layer_norm
from opkiln.onnx.operators.pooling import average_pool, global_average_pool
from opkiln.onnx.operators.quantization import dequantize, integer_matmul, quantize
from opkiln.onnx.operators.reductions import reduced
from opkiln.onnx.operators.registry import MAPPINGS
from opkiln.onnx.operators.weights import (
    BlockRows,
    as_matrix,
    before_widening,
    block_rows,
    per_byte,
    unpacked_zeros,
)
from opkiln.onnx.sizes import Dim
from opkiln.spec.dtypes import DType


@declares("QuantizeLinear", "T T Integer? -> Integer")
def quantize_linear(g: Builder, x: Tensor, scale: Tensor, zero: Tensor | None, *, axis: int = 1) -> Tensor:
    return quantize(g, x, scale, zero, axis=axis)


@declares("DequantizeLinear", "Integer T Integer? -> T")
def dequantize_linear(g: Builder, x: Tensor, scale: Tensor, zero: Tensor | None, *, axis: int = 1) -> Tensor:
    return dequantize(g, x, scale, zero, axis=axis)


# ---- An operator on floats, between a dequantisation and a quantisation ----


def _through_floats(g: Builder, operator: Callable[..., Any], *inputs: Any) -> Tensor:
    """`inputs` are each operand with its scale and zero point, and then the result's scale and zero point."""
    *operands, scale, zero = inputs
    floats = [dequantize(g, *operands[start : start + 3]) for start in range(0, len(operands), 3)]
    return quantize(g, operator(*floats), scale, zero or constant(0, operands[0].dtype))


def _binary(
    operator: str,
    g: Builder,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor | None,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor | None,
    scale: Tensor,
    zero: Tensor | None,
) -> Tensor:
    return _through_floats(
        g, partial(apply, operator, g), a, a_scale, a_zero, b, b_scale, b_zero, scale, zero
    )


for _name in ("Add", "Mul"):
    declares(f"QLinear{_name}", "A float A? A float A? float A? -> A")(partial(_binary, _name))

_UNARY = "A float A? float A? -> A"


@declares("QLinearSigmoid", _UNARY)
def sigmoid(g: Builder, *inputs: Tensor | None) -> Tensor:
    return _through_floats(g, partial(apply, "Sigmoid", g), *inputs)


@declares("QLinearLeakyRelu", _UNARY)
def leaky_relu(g: Builder, *inputs: Tensor | None, alpha: float = 0.01) -> Tensor:
    return _through_floats(g, partial(MAPPINGS["LeakyRelu"].convert, g, alpha=alpha), *inputs)


@declares("QLinearSoftmax", _UNARY)
def softmax(g: Builder, *inputs: Tensor | None, opset: int, axis: int = -1) -> Tensor:
    return _through_floats(
        g, partial(MAPPINGS["Softmax"].convert, replace(g, version=opset), axis=axis), *inputs
    )


def _pooled(g: Builder, pool: Callable[..., Tensor], channels_last: int, x: Tensor) -> Tensor:
    if not channels_last:
        return pool(g, x)
    y = pool(g, g.transpose(x, [0, x.rank - 1, *range(1, x.rank - 1)]))
    return g.transpose(y, [0, *range(2, x.rank), 1])


@declares("QLinearGlobalAveragePool", _UNARY)
def global_pool(g: Builder, *inputs: Tensor | None, channels_last: int = 0) -> Tensor:
    return _through_floats(g, partial(_pooled, g, global_average_pool, channels_last), *inputs)


@declares("QLinearAveragePool", _UNARY, like="AveragePool")
def pool(g: Builder, *inputs: Tensor | None, channels_last: int = 0, **window: Any) -> Tensor:
    return _through_floats(g, partial(_pooled, g, partial(average_pool, **window), channels_last), *inputs)


@declares("QLinearWhere", "bool A float A A float A float A -> A")
def where(g: Builder, condition: Tensor, *inputs: Tensor) -> Tensor:
    return _through_floats(g, partial(apply, "Where", g, condition), *inputs)


@declares("QLinearConcat", "float A Any* -> A")
def concat(g: Builder, scale: Tensor, zero: Tensor, *parts: Tensor, axis: int) -> Tensor:
    return _through_floats(g, lambda *xs: g.concat(xs, axis_of(axis, xs[0].rank)), *parts, scale, zero)


@declares(
    "QEmbedLayerNormalization",
    "int32 int32? A A A? A A int32? float float float? float float A A A? A A -> float int32?",
)
def embed(
    g: Builder, ids: Tensor, segment_ids: Tensor | None, *inputs: Any, epsilon: float = 1e-12
) -> list[Tensor]:
    """`inputs` are three tables, gamma and beta; the mask; the scales of the five; and their zero points."""
    triples = zip(inputs[:5], inputs[6:11], inputs[11:], strict=True)
    words, places, segments, gamma, beta = (x and dequantize(g, x, scale, zero) for x, scale, zero in triples)
    return embed_layer_norm(
        g, ids, segment_ids, words, places, segments, gamma, beta, inputs[5], None, epsilon=epsilon
    )


# ---- Products of bytes ----


@declares("MatMulIntegerToFloat", "A B T T A? B? T? -> T", widens=True)
def matmul_to_float(
    g: Builder,
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None,
    b_zero: Tensor | None,
    bias: Tensor | None,
) -> Tensor:
    total = integer_matmul(g, a, b, a_zero, b_zero)
    return rescaled(g, total, joint_scale(g, a_scale, b_scale), bias)


@declares("DynamicQuantizeMatMul", "float B float B? float? -> float")
def dynamic_matmul(
    g: Builder, a: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor | None, bias: Tensor | None
) -> Tensor:
    ends = {kind: reduced(g, kind, a, range(a.rank)) for kind in ("min", "max")}
    formula = "(max(high, 0) - min(low, 0)) / 255 if high > 0 or low < 0 else 1"
    scale = g.map("byte_scale", formula, {"low": ends["min"], "high": ends["max"]})
    zero = g.map(
        "zero_point", "round(-min(low, 0) / scale)", {"low": ends["min"], "scale": scale}, DType.UINT8
    )
    return matmul_to_float(g, quantize(g, a, scale, zero), b, scale, b_scale, zero, b_zero, bias)


@declares("QGemm", "A float A B float B int32? float? C? -> Any")
def gemm(
    g: Builder,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    c: Tensor | None,
    scale: Tensor | None,
    zero: Tensor | None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = (g.transpose(x, (1, 0)) if is_transposed else x for x, is_transposed in ((a, transA), (b, transB)))
    total = plus(g, integer_matmul(g, a, b, a_zero, b_zero), c)
    a_scale = apply("Mul", g, a_scale, constant(alpha, DType.FLOAT32))
    y = rescaled(g, total, joint_scale(g, a_scale, b_scale), None)
    return quantize(g, y, scale, zero) if scale else y


@declares(
    "QAttention",
    "A B T T T int32? A? B? T? -> T T?",
    widens=True,
    only={"past_present_share_buffer": 0, "do_rotary": 0},
)
def attention(
    g: Builder,
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None,
    x_zero: Tensor | None,
    weight_zero: Tensor | None,
    past: Tensor | None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> list[Tensor]:
    packed = matmul_to_float(g, x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return attend_to_projections(
        g, packed, mask, past, None, num_heads, None, unidirectional, scale, mask_filter_value
    )


# ---- Weights of a few bits, in blocks ----


def _packed_rows(
    g: Builder, packed: Tensor, scales: Tensor, zeros: Tensor | None, bits: int, block_size: int, length: Dim
) -> BlockRows:
    """Zero points that are bytes are packed as the numbers are."""
    if zeros and zeros.dtype is DType.UINT8:
        zeros = unpacked_zeros(g, zeros, bits, scales.shape[-1])
    return BlockRows(packed, scales, zeros or 1 << bits - 1, bits, block_size, length)


@declares("MatMulNBits", "T uint8 T Any? -g_idx T? -> T", widens=True, only={"weight_prepacked": 0})
def matmul_of_few_bits(
    g: Builder,
    a: Tensor,
    b: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    bias: Tensor | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,  # the least that is allowed, and float32 is the most
) -> Tensor:
    def by_row(x: Tensor) -> Tensor:
        return as_matrix(g, before_widening(x), N)

    rows = _packed_rows(g, by_row(b), by_row(scales), zeros and by_row(zeros), bits, block_size, K)
    return plus(g, rows.times(g, a), bias)


@declares("GatherBlockQuantized", "Packed Index T Packed? -> T", knows_narrow=True, only={"gather_axis": 0})
def gather_of_few_bits(
    g: Builder,
    table: Tensor,
    indices: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    *,
    bits: int = 4,
    block_size: int = 128,
    quantize_axis: int = 1,
) -> Tensor:
    if table.rank < 2 or axis_of(quantize_axis, table.rank) != table.rank - 1:
        raise Unsupported("only blocks along the last of several axes are supported")
    if kind_of(table):
        rows = block_rows(g, Dequantization(table, scales, zeros, table.rank - 1, block_size))
        if rows is None:
            raise Unsupported("a table of int4 or uint4, and its zero points, must be constants")
    else:
        # A table that is also the last layer's weights is reshaped from those.
        table, scales = (as_matrix(g, x, x.shape[0]) if x.rank == 2 else x for x in (table, scales))
        rows = _packed_rows(g, table, scales, zeros, bits, block_size, table.shape[-1] * per_byte(bits))
    return rows.picked(partial(gather, g, indices=indices, axis=0)).dequantized(g, scales.dtype)
