"""Integers of 4 and 2 bits. Ports and nodes hold one in each byte, and weights stay packed in their file."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from onnx import TensorProto, defs

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import SHAPE_ELEMENTS, Array, Placeholder, Tensor, constant, dtype_of
from opkiln.onnx.precision import type_at
from opkiln.spec.dtypes import DType


@dataclass(frozen=True)
class NarrowType:
    byte: DType
    bits: int

    @property
    def name(self) -> str:
        return f"{self.byte.value.removesuffix('8')}{self.bits}"

    @property
    def least(self) -> int:
        return 0 if self.byte.is_unsigned else -(1 << self.bits - 1)

    @property
    def greatest(self) -> int:
        return self.least + (1 << self.bits) - 1

    def low_bits(self, integer: str) -> str:
        """A formula for the value of an integer's lowest bits."""
        mask, sign = (1 << self.bits) - 1, -self.least
        return f"({integer} & {mask} ^ {sign}) - {sign}" if sign else f"{integer} & {mask}"


_TYPES = [NarrowType(byte, bits) for byte in (DType.INT8, DType.UINT8) for bits in (4, 2)]
# Older versions of onnx lack some.
NARROW_TYPES = {n: t for name, n in TensorProto.DataType.items() for t in _TYPES if t.name == name.lower()}


@dataclass(frozen=True, eq=False, kw_only=True)
class Narrow(Placeholder):
    """`stored` has its shape, or else `is_packed`, with the first of each byte's elements in its low bits."""

    what: ClassVar[str] = "integers of under 8 bits"
    kind: NarrowType
    stored: Tensor
    is_packed: bool = False


def stored_dtype(element_type: int) -> DType:
    return NARROW_TYPES[element_type].byte if element_type in NARROW_TYPES else dtype_of(element_type)


def narrow(x: Tensor, kind: NarrowType | None) -> Tensor:
    return Narrow(x.dtype, x.shape, name=x.name, sources=x.sources, kind=kind, stored=x) if kind else x


def kind_of(x: Tensor | None) -> NarrowType | None:
    return x.kind if isinstance(x, Narrow) else None


def narrow_constant(array: Array, kind: NarrowType, name: str) -> Tensor:
    if array.size <= SHAPE_ELEMENTS:
        return narrow(constant(array, kind.byte, name), kind)
    fills_bytes = array.shape[-1] * kind.bits % 8 == 0
    packed = packed_rows(array.view(np.uint8) if fills_bytes else array.view(np.uint8).ravel(), kind.bits)
    stored = constant(packed, DType.UINT8, name)
    return Narrow(kind.byte, array.shape, name=name, kind=kind, stored=stored, is_packed=True)


def packed_rows(values: Array, bits: int) -> Array:
    """The low bits of each uint8, from each byte's low bits up. Zeros fill the last byte of a row."""
    per_byte = 8 // bits
    packed = np.zeros((*values.shape[:-1], math.ceil(values.shape[-1] / per_byte)), np.uint8)
    for position in range(per_byte):
        fields = values[..., position::per_byte] & (1 << bits) - 1
        packed[..., : fields.shape[-1]] |= fields << position * bits
    return packed


def unpacked_rows(packed: Array, bits: int) -> Array:
    fields = [packed >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return np.stack(fields, axis=-1).reshape(*packed.shape[:-1], packed.shape[-1] * len(fields))


def is_constant(x: Tensor) -> bool:
    return (x.stored if isinstance(x, Narrow) else x).data is not None


def constant_elements(x: Tensor) -> Array:
    """With one in each byte."""
    data = (x.stored if isinstance(x, Narrow) else x).data
    assert data is not None
    if not (isinstance(x, Narrow) and x.is_packed):
        return data
    shape, sign = [size for size in x.shape if isinstance(size, int)], -x.kind.least
    fields = unpacked_rows(data, x.kind.bits).ravel()[: math.prod(shape)].reshape(shape)
    return np.asarray((fields.view(x.dtype.value) ^ sign) - sign)


def in_bytes(g: Builder, x: Tensor) -> Tensor:
    """With one element in each."""
    if not isinstance(x, Narrow):
        return x
    if not x.is_packed:
        return x.stored
    bits, per_byte = x.kind.bits, 8 // x.kind.bits
    (whole,) = g.generate(
        f"unpack_{x.kind.name}",
        f"The {per_byte} integers in each byte, from its lowest bits up.",
        {"x": (x.stored, "..., N")},
        {"y": (x.dtype, f"..., {per_byte} * N")},
        f"y[..., i] = {x.kind.low_bits(f'x[..., i // {per_byte}] >> i % {per_byte} * {bits}')}",
    )
    if whole.shape == x.shape:
        return whole
    return g.reshape(g.slice(whole, 0, 0, math.prod(g.fixed(size, "a weight") for size in x.shape)), x.shape)


def operands_in_bytes(
    g: Builder, schema: defs.OpSchema, inputs: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """Subgraphs take their values as they are."""
    has_subgraphs = any(each.type == defs.OpSchema.AttrType.GRAPH for each in schema.attributes.values())
    return [in_bytes(g, x) if x and not has_subgraphs else x for x in inputs]


def results_narrowed(
    schema: defs.OpSchema, inputs: Sequence[Tensor | None], results: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """Those that the schema gives the type of a narrow input. Such operators only move elements."""
    homogeneous = {formal.type_str for formal in schema.inputs if formal.is_homogeneous}
    kinds = {type_at(schema.inputs, n): kind_of(x) for n, x in enumerate(inputs) if x}
    types = (type_at(schema.outputs, n) for n in range(len(results)))
    return [
        narrow(y, kinds.get(t)) if y and t in homogeneous else y for y, t in zip(results, types, strict=True)
    ]
