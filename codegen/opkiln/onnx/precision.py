"""Operators on 16-bit floats that become several steps, which must not round or overflow in between."""

from collections.abc import Sequence

from onnx import defs

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Placeholder, Tensor
from opkiln.spec.dtypes import DType


def can_widen(schema: defs.OpSchema, inputs: Sequence[Tensor | None]) -> bool:
    """Not where a subgraph declares dtypes, nor where the inputs' do not tell those of the outputs."""
    if any(each.type == defs.OpSchema.AttrType.GRAPH for each in schema.attributes.values()):
        return False
    bound = {type_at(schema.inputs, n) for n, x in enumerate(inputs) if x}
    return all(each.type_str in bound or "tensor(float16)" not in each.types for each in schema.outputs)


def widened(g: Builder, inputs: Sequence[Tensor | None]) -> list[Tensor | None]:
    return [g.cast(x, DType.FLOAT32) if x and _is_half(x) else x for x in inputs]


def narrowed(
    g: Builder, schema: defs.OpSchema, inputs: Sequence[Tensor | None], results: Sequence[Tensor | None]
) -> list[Tensor | None]:
    """The results of the widened inputs, in the dtypes that the schema gives them for `inputs`."""
    dtypes = {type_at(schema.inputs, n): x.dtype for n, x in enumerate(inputs) if x and _is_half(x)}
    wanted = (dtypes.get(type_at(schema.outputs, n)) for n in range(len(results)))
    return [g.cast(y, dtype) if y and dtype else y for y, dtype in zip(results, wanted, strict=True)]


def _is_half(x: Tensor) -> bool:
    return x.dtype.is_half and not isinstance(x, Placeholder)


def type_at(formals: Sequence[defs.OpSchema.FormalParameter], position: int) -> str:
    """The last formal may stand for any number of values."""
    return str(formals[min(position, len(formals) - 1)].type_str)
