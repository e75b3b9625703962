"""Activations, and products and convolutions with the steps around them."""

from collections.abc import Sequence
from typing import Any

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Tensor, constant
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.operators.axes import chosen
from opkiln.onnx.operators.convolution import convolve
from opkiln.onnx.operators.elementwise import apply
from opkiln.onnx.operators.linear import gemm, matmul
from opkiln.onnx.operators.microsoft.declarations import declares
from opkiln.onnx.operators.registry import MAPPINGS

# The standard operators that may follow a layer, and their attributes in ONNX Runtime's order.
_ACTIVATIONS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["Relu", "Sigmoid", "Tanh", "Softplus", "Softsign", "HardSwish"], ()),
    **dict.fromkeys(["LeakyRelu", "Elu", "ThresholdedRelu"], ("alpha",)),
    "HardSigmoid": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Clip": ("min", "max"),
}


def plus(g: Builder, x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else apply("Add", g, x, bias)


@declares("Gelu", "T -> T")
def gelu(g: Builder, x: Tensor) -> Tensor:
    return g.library("gelu", x=x)


@declares("BiasGelu", "T T -> T")
def bias_gelu(g: Builder, x: Tensor, bias: Tensor) -> Tensor:
    return g.library("bias_gelu", x=x, bias=bias)


@declares("FastGelu", "T T? -> T", widens=True)
def fast_gelu(g: Builder, x: Tensor, bias: Tensor | None) -> Tensor:
    return g.library("gelu", {"approximate": "tanh"}, x=plus(g, x, bias))


@declares("QuickGelu", "T -> T")
def quick_gelu(g: Builder, x: Tensor, *, alpha: float = 1.702) -> Tensor:
    return g.map("swish", "x * sigmoid(alpha * x)", {"x": x}, attrs={"alpha": alpha})


@declares("FusedMatMul", "T T -> T", widens=True)
def fused_matmul(
    g: Builder,
    a: Tensor,
    b: Tensor,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Tensor:
    y = matmul(g, _transposed(g, a, transA, transBatchA), _transposed(g, b, transB, transBatchB))
    return y if alpha == 1 else apply("Mul", g, y, constant(alpha, y.dtype))


def _transposed(g: Builder, x: Tensor, swaps_last_two: int, has_rows_first: int) -> Tensor:
    if x.rank < 2:
        return x
    axes = [*range(1, x.rank - 1), 0, x.rank - 1] if has_rows_first else list(range(x.rank))
    return g.transpose(x, [*axes[:-2], axes[-1], axes[-2]] if swaps_last_two else axes)


def _activated(g: Builder, x: Tensor, activation: str | None, values: Sequence[float | None]) -> Tensor:
    if activation is None:
        return x
    names = chosen("activation", activation, _ACTIVATIONS)
    attributes = {name: value for name, value in zip(names, values, strict=False) if value is not None}
    if len(attributes) < len(names):
        raise Unsupported(f"the activation {activation} needs its {' and '.join(names)}")
    y = MAPPINGS[activation].convert(g, x, **attributes)
    assert isinstance(y, Tensor)
    return y


@declares("FusedGemm", "T T T? -> T", widens=True, like="Gemm")
def fused_gemm(
    g: Builder,
    a: Tensor,
    b: Tensor,
    c: Tensor | None,
    *,
    activation: str | None = None,
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **product: Any,
) -> Tensor:
    if (y := gemm(g, a, b, c, **product)) is None:
        raise Unsupported("both operands must be matrices")
    second = activation_gamma if activation == "Selu" else activation_beta
    return _activated(g, y, activation, [activation_alpha, second])


@declares("FusedConv", "T T T? T? -> T", widens=True, like="Conv")
def fused_convolve(
    g: Builder,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    *,
    activation: str | None = None,
    activation_params: list[float] | None = None,
    **window: Any,
) -> Tensor:
    y = plus(g, convolve(g, x, weight, bias, **window), residual)
    return _activated(g, y, activation, activation_params or [])
