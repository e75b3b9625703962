"""Subscripts."""

from __future__ import annotations

import ast
from dataclasses import replace
from itertools import chain, repeat
from typing import TYPE_CHECKING

from opkiln.frontend.mistakes import Abandoned, attempt, counted, each
from opkiln.frontend.promotion import Value
from opkiln.frontend.scope import TensorName
from opkiln.frontend.syntax import is_ellipsis, number, subscripts
from opkiln.ir.expressions import Expr, Load, Var

if TYPE_CHECKING:
    from opkiln.frontend.lowering import Lowerer


def lower_element(lowerer: Lowerer, node: ast.Subscript) -> Value:
    if isinstance(node.value, ast.Attribute) and node.value.attr == "shape":
        if type(axis := number(node.slice)) is not int:
            lowerer.fail(
                node.slice, "`shape` takes the number of an axis", "write `x.shape[0]` or `x.shape[-1]`"
            )
        return lower_length(lowerer, node.value.value, axis)
    name = tensor_name(lowerer, node)
    binding = attempt(lowerer.resolve, name)
    if binding is not None and not isinstance(binding, TensorName):
        lowerer.fail(name, f"`{name.id}` is not a tensor", "remove the subscript")
    indices = lower_indices(lowerer, node, binding)
    assert binding is not None
    tensor = binding.tensor
    return Value(Load(tensor.name, indices, tensor.dtype, lowerer.snippet.locate(node)), binding.weak)


def lower_length(lowerer: Lowerer, node: ast.expr, axis: int) -> Value:
    binding = lowerer.resolve(node) if isinstance(node, ast.Name) else None
    if not isinstance(binding, TensorName):
        lowerer.fail(
            node, f"{lowerer.snippet.quote(node)} is not a tensor, so it has no length", "name a tensor"
        )
    tensor, rank = binding.tensor, len(binding.axes)
    if not -rank <= axis < (0 if tensor.batched else rank):
        message = f"`{tensor.name}` has the shape `{binding.declaration}`, so it has no known axis {axis}"
        lowerer.fail(node, message, f"count its declared axes from the end: `{ast.unparse(node)}.shape[-1]`")
    size = tensor.shape[axis]
    # An `at_most` size means what the body has made it so far.
    match lowerer.session.scope.get(size.name) if isinstance(size, Var) else None:
        case TensorName(count):
            return Value(Load(count.name, (), count.dtype, lowerer.snippet.locate(node)), weak=True)
        case Value() as known:
            return known
    return Value(size, weak=True)


def tensor_name(lowerer: Lowerer, node: ast.Subscript) -> ast.Name:
    if isinstance(node.value, ast.Subscript):
        lowerer.fail(node, "subscripts cannot be chained", "put them in one bracket: `x[i, j]`")
    if isinstance(node.value, ast.Attribute):
        lowerer.value(node.value)
    if not isinstance(node.value, ast.Name):
        lowerer.fail(node.value, "only a tensor can be subscripted", "subscript each tensor by itself")
    return node.value


def lower_indices(lowerer: Lowerer, node: ast.Subscript, tensor: TensorName | None) -> tuple[Expr, ...]:
    """Without a tensor, this still reports the mistakes inside the subscripts before it gives up."""
    nodes = subscripts(node)
    sizes = chain(tensor.axes if tensor else (), repeat("..."))
    places = zip((index for index in nodes if not is_ellipsis(index)), sizes, strict=False)
    values = attempt(lambda: each(lambda place: _index(lowerer, *place), places))
    if tensor is not None:
        check_axes(lowerer, node, tensor)
    if tensor is None or values is None:
        raise Abandoned
    return (lowerer.batch_index(node), *values) if tensor.tensor.batched else tuple(values)


def check_axes(lowerer: Lowerer, node: ast.Subscript, tensor: TensorName) -> None:
    nodes = subscripts(node)
    fix = f"write it like `{tensor.element}`"
    if misplaced := [index for index in nodes[1:] if is_ellipsis(index)]:
        lowerer.fail(misplaced[0], "`...` can only be the first subscript", fix)

    has_batch = any(map(is_ellipsis, nodes))
    declared = f"`{tensor.tensor.name}` has the shape `{tensor.declaration}`"
    if has_batch != tensor.tensor.batched:
        need = "it takes no `...`" if has_batch else "its subscripts start with `...`"
        lowerer.fail(node, f"{declared}, so {need}", fix)
    if len(nodes) - has_batch != len(tensor.axes):
        expected = counted(len(tensor.axes), "subscript") + (" after `...`" if has_batch else "")
        lowerer.fail(node, f"{declared}, so it takes {expected}, not {len(nodes) - has_batch}", fix)


def _index(lowerer: Lowerer, node: ast.expr, size: str) -> Expr:
    index = replace(lowerer, axis=size).position(node, "a subscript")
    if (number(node) or 0) < 0:
        lowerer.fail(node, "a negative subscript does not wrap around", "count from the axis's size: `N - 1`")
    return index
