"""Tensor declarations: `T[..., N, D]`, `updates`, `default` and `format`."""

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass

from opkiln.frontend.functions import DTYPES
from opkiln.frontend.layouts import BLOCKED_FORMATS
from opkiln.frontend.mistakes import Abandoned, Reporter, counted
from opkiln.frontend.syntax import Expression, is_ellipsis, parse_expression, subscripts
from opkiln.ir.conversion import fits
from opkiln.ir.program import Port
from opkiln.spec.dtypes import DType, foreign_dtype_fix
from opkiln.spec.limits import MAX_CORE_RANK
from opkiln.spec.model import OpSpec, TensorSpec, Text
from opkiln.spec.suggest import spelling_fix

NO_FORMAT = "a complex tensor has no `format`", "remove it"
_EXAMPLE = "write a dtype and a shape, such as `float32[N, D]`, `T[..., D]` or `T[]`"


@dataclass(frozen=True)
class TensorType:
    """A tensor's type as written."""

    dtype: Text
    batched: bool
    axes: tuple[Expression, ...]

    def same_as(self, other: "TensorType") -> bool:
        spellings = [[ast.dump(axis.node) for axis in each.axes] for each in (self, other)]
        return (self.dtype, self.batched, spellings[0]) == (other.dtype, other.batched, spellings[1])


def parse_type(text: Text, reporter: Reporter) -> TensorType:
    if rank_0 := re.fullmatch(r"(\w+)\s*\[\s*\]\s*", text.value):
        return TensorType(Text(rank_0[1], text.locate(1, 0, len(rank_0[1]))), False, ())
    expression = parse_expression(text, reporter)
    snippet, node = expression.snippet, expression.node
    if isinstance(node, ast.Name):
        fix = f"write `{node.id}[N]`, `{node.id}[...]` for any shape, or `{node.id}[]` for a scalar"
        reporter.fail(text.location, f"`{node.id}` needs a shape", fix)
    if not isinstance(node, ast.Subscript) or not isinstance(node.value, ast.Name):
        reporter.fail(text.location, "this is not a tensor type", _EXAMPLE)

    axes = subscripts(node)
    if misplaced := [axis for axis in axes[1:] if is_ellipsis(axis)]:
        fix = "put it first; where one axis follows it, callers can pick that axis with `axis=`"
        reporter.fail(snippet.locate(misplaced[0]), "`...` can only stand first in a shape", fix)
    batched = any(map(is_ellipsis, axes))
    if len(axes) - batched > MAX_CORE_RANK:
        message = f"this shape has {len(axes) - batched} axes, and the limit is {MAX_CORE_RANK}"
        reporter.fail(text.location, message, "let `...` stand for the leading ones")
    dtype = Text(node.value.id, snippet.locate(node.value))
    return TensorType(dtype, batched, tuple(Expression(snippet, axis) for axis in axes[batched:]))


def spelling(axis: Expression) -> str:
    return " ".join(axis.snippet.spell(axis.node).split())


def resolve_dtype(name: Text, spec: OpSpec, reporter: Reporter) -> DType | str:
    variables = {variable.name.value: variable for variable in spec.types}
    if name.value in DTYPES:
        return DTYPES[name.value]
    if name.value not in variables and "types" not in spec.unreadable:
        advice = f"use a dtype such as `float32`, or declare `{name}: [float32, float64]` under `types`"
        fix = foreign_dtype_fix(name.value) or spelling_fix(name.value, [*DTYPES, *variables], advice)
        reporter.fail_once(name.location, f"unknown type `{name}`", fix)
    if name.value not in variables or not variables[name.value].dtypes:
        raise Abandoned
    return name.value


def updated_input(output: TensorSpec, spec: OpSpec, reporter: Reporter) -> TensorSpec:
    name = output.updates
    assert name is not None
    inputs = {tensor.name.value: tensor for tensor in spec.inputs}
    if name.value not in inputs:
        if "inputs" in spec.unreadable:
            raise Abandoned
        fix = spelling_fix(name.value, inputs, "name the input whose memory this output is written into")
        reporter.fail(name.location, f"`{name}` is not an input", fix)
    if inputs[name.value].default is not None:
        fix = f"remove the `default` of `{name}`, or give `{output.name}` a type of its own"
        reporter.fail(name.location, f"`{name}` is optional, so there may be nothing to update", fix)
    first = next(other for other in spec.outputs if other.updates == name)
    if first is not output:
        message = f"`{name}` is already updated by `{first.name}`"
        reporter.fail(name.location, message, "write both changes to one output, one after the other")
    return inputs[name.value]


def check_port(
    port: Port, spec: TensorSpec, types: Mapping[str, tuple[DType, ...]], reporter: Reporter
) -> None:
    dtypes = (port.dtype,) if isinstance(port.dtype, DType) else types[port.dtype]
    if spec.default and (misfits := [dtype for dtype in dtypes if not fits(spec.default.value, dtype)]):
        message = f"the default of `{port.name}` does not fit {misfits[0]}"
        reporter.report(spec.default.location, message, "use a value that every dtype of this input holds")
    if any(dtype.is_complex for dtype in dtypes):
        _check_complex_port(port, spec, reporter)
    if spec.format is None or port.format == "ND":
        return
    # `...` can supply any axes that a format leaves as they are.
    fewest = {"NC1HWC0": 3, "FRACTAL_Z": 4}.get(port.format, 0) if port.batched else 4
    if not fewest <= len(port.shape) <= 4:
        message = (
            f"`{port.format}` has 4 axes, but `{port.name}` has {counted(len(port.shape), 'axis', 'axes')}"
        )
        reporter.report(spec.format.location, message, "correct the shape, or leave `format` out")
        if port.format in BLOCKED_FORMATS:
            raise Abandoned


def _check_complex_port(port: Port, spec: TensorSpec, reporter: Reporter) -> None:
    if len(port.shape) == MAX_CORE_RANK:
        message = f"`{port.name}` has {MAX_CORE_RANK} axes, and the limit of a complex tensor is one less"
        reporter.fail(port.location, message, "let `...` stand for the leading ones")
    if spec.default and port.default != 0:
        message = f"`{port.name}` can be complex, so its default can only be 0"
        reporter.report(
            spec.default.location, message, "make it a required input, or add the value in `compute`"
        )
    if spec.format and port.format != "ND":
        reporter.fail(spec.format.location, *NO_FORMAT)
