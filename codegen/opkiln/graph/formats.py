"""Conversions between the formats of values."""

from dataclasses import replace

from opkiln.frontend.layouts import BLOCKED_FORMATS, Layout, relayout, reordered
from opkiln.graph.model import Call, Value
from opkiln.graph.synthetic import synthetic_call
from opkiln.ir.expressions import BATCH_SIZE, Expr
from opkiln.ir.program import Signature, Tensor
from opkiln.ir.statements import Source
from opkiln.spec.diagnostics import Diagnostic, Location, SpecError
from opkiln.spec.dtypes import DType

__all__ = ["BLOCKED_FORMATS", "axis_order", "conversion", "converted_formats", "nchw_shape", "stored_shape"]


def axis_order(format: str) -> str:
    """Where an `ND` value meets a blocked format, its axes count as NCHW."""
    return "NCHW" if format == "ND" else format


def stored_shape(logical: tuple[Expr, ...], format: str, dtype: DType) -> tuple[Expr, ...]:
    """`logical` is the NCHW shape."""
    return logical if format == "ND" else Layout(format, dtype, tuple(logical)).shape


def nchw_shape(value: Value) -> tuple[Expr, ...]:
    return value.logical_shape or reordered(value.tensor.shape, axis_order(value.format), "NCHW")


def conversion(
    value: Value, format: str, target: str, graph: Signature, location: Location
) -> tuple[Call, Value]:
    """The call that makes a value named `target`, which is `value` in `format`. Its ports are `x` and `y`."""
    _check_axes(value, format, location)
    tensor, logical = value.tensor, nchw_shape(value)
    old, new = (Layout(axis_order(each), tensor.dtype, logical) for each in (value.format, format))
    x, y = Tensor("x", tensor.dtype, tensor.shape), Tensor("y", tensor.dtype, new.shape)
    statement = relayout("x", old, y, new, new.index_names, Source(f"{value.format} to {format}", location))
    name = f"{value.format}_to_{format}".lower()
    call = synthetic_call(name, location, graph, {"x": tensor.name}, {"y": target}, (x, y), (statement,))
    result = Value(replace(y, name=target), format, logical if format in BLOCKED_FORMATS else None)
    return _with_formats(call, value.format, format), result


def converted_formats(call: Call) -> tuple[str, str]:
    """What a conversion reads, and what it writes."""
    signature = call.program.signature
    return signature.inputs[0].format, signature.outputs[0].format


def _with_formats(call: Call, source: str, target: str) -> Call:
    signature = call.program.signature
    x, y = replace(signature.inputs[0], format=source), replace(signature.outputs[0], format=target)
    program = replace(call.program, signature=replace(signature, inputs=(x,), outputs=(y,)))
    return replace(call, program=program)


def _check_axes(value: Value, format: str, location: Location) -> None:
    shape = value.logical_shape or value.tensor.shape
    named = len(shape) - (shape[:1] == (BATCH_SIZE,))
    keeps_first_axis = all(axis_order(each).startswith("N") for each in (value.format, format))
    if named >= (3 if keeps_first_axis else 4):
        return
    message = f"`{value.tensor.name}` cannot be converted from `{value.format}` to `{format}`"
    if named < len(shape):
        message += ", since `...` stands for an axis that would move"
        fix = "name all four axes, in place of `...`"
    else:
        message += f", since it has {named} {'axis' if named == 1 else 'axes'} and not 4"
        fix = "reshape it to four axes first, or leave `format` out"
    raise SpecError([Diagnostic(location, message, fix)])
