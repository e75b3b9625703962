"""Weights that stay as small as the model stores them: what reads them widens them, one term at a time.

    w = DequantizeLinear(q, scale); y = MatMul(x, w)
becomes
    y[..., n] = sum(x[..., k] * ((packed[n, k] - 128) * scale[n, k // 32]) for k in range(K))

A node that only widened them would be worked out by the build, which would then store float32.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

import numpy as np

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Array, Dequantization, Tensor, constant
from opkiln.onnx.narrow import NarrowType, constant_elements, is_constant, kind_of, packed_rows, unpacked_rows
from opkiln.onnx.operators.axes import chosen
from opkiln.onnx.sizes import Dim, ceil_div, product
from opkiln.spec.dtypes import DType


@dataclass(frozen=True)
class BlockRows:
    """Rows of `length` unsigned numbers, low bits first. Each block has a scale and a zero point."""

    packed: Tensor
    scale: Tensor
    zero: Tensor | int
    bits: int
    block_size: int
    length: Dim

    def picked(self, pick: Callable[[Tensor], Tensor]) -> "BlockRows":
        zero = self.zero if isinstance(self.zero, int) else pick(self.zero)
        return replace(self, packed=pick(self.packed), scale=pick(self.scale), zero=zero)

    def dequantized(self, g: Builder, dtype: DType) -> Tensor:
        doc = f"Each {self.block_size} numbers of {self.bits} bits have a scale and a zero point."
        body = f"y[..., k] = {self._element('...')}"
        result = {"y": (dtype, f"..., {g.fixed(self.length, 'the length of a row')}")}
        return g.generate(f"dequantize_{self.bits}_bits", doc, self._ports(g, "..."), result, body)[0]

    def times(self, g: Builder, x: Tensor) -> Tensor:
        """`x @ rows.T`"""
        g.same(x.shape[-1], self.length)
        return g.generate(
            f"matmul_{self.bits}_bits",
            f"A product with weights of {self.bits} bits, in blocks of {self.block_size}.",
            {"x": (x, "..., K"), **self._ports(g, "N")},
            {"y": (x.dtype, "..., N")},
            f"y[..., n] = sum(x[..., k] * ({self._element('n')}) for k in range(K))",
        )[0]

    def _ports(self, g: Builder, rows: str) -> dict[str, tuple[Tensor | None, str]]:
        g.same(self.scale.shape[-1], ceil_div(self.length, self.block_size))
        g.same(self.length, g.limited(self.length, self.packed.shape[-1] * per_byte(self.bits)))
        return {
            "packed": (self.packed, f"{rows}, Bytes"),
            "scale": (self.scale, f"{rows}, Blocks"),
            "zero": (None if isinstance(self.zero, int) else self.zero, f"{rows}, Blocks"),
        }

    def _element(self, row: str) -> str:
        bits, count, block = self.bits, per_byte(self.bits), f"[{row}, k // {self.block_size}]"
        number = f"(packed[{row}, k // {count}] >> uint8({bits} * (k % {count}))) & {2**bits - 1}"
        number = number if count > 1 else f"packed[{row}, k]"
        zero = self.zero if isinstance(self.zero, int) else f"zero{block}"
        return f"(int32({number}) - {zero}) * scale{block}"


def per_byte(bits: int) -> int:
    return chosen("bits", bits, {2: 4, 4: 2, 8: 1})


# ---- Rearranging constants at import ----


def _derived(g: Builder, x: Tensor, how: Hashable, compute: Callable[[], Array], dtype: DType) -> Tensor:
    """Made once, so that a weight that several nodes read is stored once."""
    if (x, how) not in g.draft.derived:
        g.draft.derived[x, how] = constant(compute(), dtype, x.name)
    return g.draft.derived[x, how]


def _source(x: Tensor, *ops: str) -> Tensor | None:
    """The operand of the node that makes `x`, if that is one of the views or library `ops`."""
    return x.node.operands[0] if x.node and x.node.op in ops and not x.node.callee else None


def as_matrix(g: Builder, x: Tensor, rows: Dim) -> Tensor:
    whole, shape = _source(x, "reshape") or x, (rows, product(x.shape) // rows)
    if (data := whole.data) is None or whole.shape == shape:
        return g.reshape(whole, shape)
    return _derived(g, whole, shape, lambda: data.reshape(g.fixed(rows, "a weight"), -1), x.dtype)


def unpacked_zeros(g: Builder, packed: Tensor, bits: int, blocks: Dim) -> Tensor:
    """One zero point in each byte."""
    count = per_byte(bits)
    g.same(packed.shape[-1], ceil_div(blocks, count))
    if count == 1:
        return packed
    if (data := packed.data) is not None:
        return _derived(g, packed, bits, lambda: unpacked_rows(data, bits)[..., :blocks], DType.UINT8)
    (whole,) = g.generate(
        f"unpack_{bits}_bits",
        f"The numbers of {bits} bits in each row's bytes, from the low bits up.",
        {"x": (packed, "..., Bytes")},
        {"y": (DType.UINT8, f"..., {count} * Bytes")},
        f"y[..., k] = x[..., k // {count}] >> k % {count} * {bits} & {2**bits - 1}",
    )
    return g.slice(whole, whole.rank - 1, 0, blocks)


def block_rows(g: Builder, given: Dequantization) -> BlockRows | None:
    """With the blocks' axis last, if the integers are constants of at most 8 bits."""
    x, scale, zero, axis = given.x, given.scale, given.zero, given.axis
    if x.dtype.bits != 8 or any(each and not is_constant(each) for each in (x, zero)):
        return None
    kind = kind_of(x) or NarrowType(x.dtype, 8)

    def unsigned(values: Tensor) -> Array:
        return np.moveaxis(constant_elements(values), axis, -1).view(np.uint8) + np.uint8(-kind.least)

    packed = _derived(g, x, ("packed", axis), lambda: packed_rows(unsigned(x), kind.bits), DType.UINT8)
    if axis != x.rank - 1:
        order = [*range(axis), *range(axis + 1, x.rank), axis]
        if (data := scale.data) is None:
            scale = g.transpose(scale, order)
        else:
            scale = _derived(g, scale, ("moved", axis), lambda: data.transpose(order), scale.dtype)
    point: Tensor | int = -kind.least
    if zero:
        levels = unsigned(zero)
        point = int(levels.max(initial=0))
        if (levels != point).any():
            point = _derived(g, zero, ("unsigned", axis), lambda: levels, DType.UINT8)
    return BlockRows(packed, scale, point, kind.bits, given.block_size, x.shape[axis])


# ---- What reads them ----


def before_widening(x: Tensor) -> Tensor:
    """The 16-bit floats that `x` was cast from, or else `x`."""
    source = _source(x, "cast", "to_float64")
    return source if source and source.dtype.is_half and x.dtype.bits > 16 else x


def _matrix(weight: Tensor) -> tuple[Tensor, int]:
    """What it is a cast or a transpose of, and the axis of that which is its first."""
    axis = 0
    while source := _source(weight := before_widening(weight), "transpose"):
        weight, axis = source, 1 - axis
    return weight, axis


def narrow_product(g: Builder, x: Tensor, weight: Tensor) -> Tensor | None:
    """`x @ weight`, if that is a matrix of constants that were widened. It has the dtype of `x`."""
    if weight.rank != 2:
        return None
    stored, axis = _matrix(weight)
    given = g.draft.dequantizations.get(stored)
    if given and given.axis == axis and (rows := block_rows(g, given)):
        return rows.times(g, x)
    if stored.data is None or stored.dtype is weight.dtype:
        return None
    ports = {"x": (x, "..., K"), "w": (g.transpose(stored, (axis, 1 - axis)), "K, N")}
    body = "y[..., n] = sum(x[..., k] * w[k, n] for k in range(K))"
    doc = f"A product with {stored.dtype} weights."
    return g.generate(f"matmul_{stored.dtype}", doc, ports, {"y": (x.dtype, "..., N")}, body)[0]


def narrow_rows(g: Builder, table: Tensor, axis: int, pick: Callable[[Tensor], Tensor]) -> Tensor | None:
    """What `pick` takes along `axis`, if the table is of constants that were widened."""
    stored = before_widening(table)
    given = g.draft.dequantizations.get(stored)
    if given and axis < given.axis == table.rank - 1 and (rows := block_rows(g, given)):
        return g.cast(rows.picked(pick).dequantized(g, stored.dtype), table.dtype)
    return g.cast(pick(stored), table.dtype) if stored.data is not None and stored is not table else None
