"""A product of two dequantised tensors is the product of their integers, scaled once."""

from collections.abc import Callable

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Tensor
from opkiln.onnx.sizes import Dim, at_most, product
from opkiln.spec.dtypes import DType

_MOST_TERMS = int(DType.INT32.highest) // 255**2  # whose sum an int32 always holds


def integer_product(
    g: Builder, x: Tensor, weight: Tensor, axis: int, terms: Dim, multiply: Callable[[Tensor, Tensor], Tensor]
) -> tuple[Tensor, Tensor] | None:
    """The int32 product and its scales, one or one for each column. The weight's columns are along `axis`."""
    left, right = _operands(x), _operands(weight)
    if not (left and right and at_most(terms, _MOST_TERMS)) or left["scale"].rank:
        return None
    scale = right["scale"]
    lengths = [1] * (weight.rank - scale.rank) + list(scale.shape)
    if product(lengths) != lengths[axis]:
        return None
    levels = (centred(g, side["x"], side.get("zero")) for side in (left, right))
    return multiply(*levels), joint_scale(g, left["scale"], g.reshape(scale, [lengths[axis]]))


def joint_scale(g: Builder, *scales: Tensor) -> Tensor:
    a, b = (g.reshape(each, ()) if product(each.shape) == 1 else each for each in scales)
    return g.map("scales", "a * b", {"a": a, "b": b})


def centred(g: Builder, x: Tensor, zero: Tensor | None) -> Tensor:
    if zero is None:
        return g.cast(x, DType.INT32)
    return g.map("centre", "x - zero", {"x": x, "zero": zero}, DType.INT32)


def rescaled(g: Builder, total: Tensor, scales: Tensor, bias: Tensor | None, axis: int = -1) -> Tensor:
    """`scales` and `bias` lie along the `axis` of `total`."""
    ones = [1] * (total.rank - 1 - axis % total.rank)
    given = {"scale": scales, "bias": bias}
    inputs = {port: g.reshape(each, (*each.shape, *ones)) for port, each in given.items() if each}
    return g.map(
        "rescale", "total * scale" + " + bias" * bool(bias), {"total": total, **inputs}, scales.dtype
    )


def _operands(x: Tensor) -> dict[str, Tensor] | None:
    if x.node is None or x.node.op != "dequantize" or x.node.callee:
        return None
    found = dict(zip(x.node.inputs, x.node.operands, strict=True))
    is_float = x.dtype is found["scale"].dtype is DType.FLOAT32
    return found if is_float and found["x"].dtype in (DType.INT8, DType.UINT8) else None
