"""Stores each layer's result with its columns last, and keeps that order through the statements after it.

For a convolution the columns are the channels: they then fill vectors at any image size, and a window of the
next layer is a few runs of memory.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy

from opkiln.graph.inline import copy_statement
from opkiln.graph.planning.layers import find_layer
from opkiln.graph.planning.region import Region, Statement
from opkiln.ir.expressions import Expr, Load, Var
from opkiln.ir.renaming import Renaming
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import free_vars, loads, tensors_read, transform


def put_columns_last(region: Region) -> None:
    loops = (statement for statement in region.statements if isinstance(statement, Loop))
    fixed = region.kept | {each.initial for loop in loops for each in loop.carried if each.initial}
    moves: dict[str, int] = {}  # the axis of each tensor that goes last
    statements: list[Statement] = []
    for statement in region.statements:
        index = _wanted_last(statement, moves, region) if isinstance(statement, Define) else None
        if not isinstance(statement, Define) or index is None or index == statement.indices[-1]:
            statements.append(statement)
        elif statement.target not in fixed:
            moves[statement.target] = statement.indices.index(index)
            statements.append(_with_weights_along(statement, index, region))
        elif find_layer(statement, region):
            target = region.tensors[statement.target]
            inner = region.new_tensor("sums", target.dtype, target.shape, serving=target.name)
            region.notes[inner.name] = region.notes.pop(target.name, ())
            moves[inner.name] = statement.indices.index(index)
            copy = copy_statement(target, inner.name, region.context.fresh, statement.source)
            statements += [replace(statement, target=inner.name), copy]
        else:
            statements.append(statement)

    region.statements = (
        [_Mover(moves).statement(statement) for statement in statements] if moves else statements
    )
    for name, axis in moves.items():
        region.tensors[name] = replace(
            region.tensors[name], shape=moved_last(region.tensors[name].shape, axis)
        )
        region.note(name, "the result is stored with its channels last")


def moved_last(items: Sequence[Expr], axis: int) -> tuple[Expr, ...]:
    return (*items[:axis], *items[axis + 1 :], items[axis])


def _wanted_last(define: Define, moves: dict[str, int], region: Region) -> Var | None:
    if layer := find_layer(define, region):
        return layer.column
    if define.target in tensors_read(define):
        return None
    moved = (load.indices[moves[load.tensor]] for load in loads(define.value) if load.tensor in moves)
    movable = define.indices[region.tensors[define.target].batched :]
    along = (used for index in moved if len(used := free_vars(index).intersection(define.indices)) == 1)
    return next((index for (index,) in along if index in movable), None)


def _with_weights_along(define: Define, index: Var, region: Region) -> Define:
    """Constants such as a depthwise filter get the same last axis. A layer's are packed later."""

    def transposed(expr: Expr) -> Expr:
        if not (isinstance(expr, Load) and expr.tensor in region.constants and index in expr.indices[:-1]):
            return expr
        axis = expr.indices.index(index)
        array = numpy.moveaxis(region.constants[expr.tensor], axis, -1)
        return Load(
            region.new_constant("weight", expr.dtype, array).name, moved_last(expr.indices, axis), expr.dtype
        )

    return (
        define if find_layer(define, region) else replace(define, value=transform(define.value, transposed))
    )


class _Mover(Renaming):
    def __init__(self, moves: dict[str, int]) -> None:
        self.moves = moves

    def subscripts(self, tensor: str, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        kept = super().subscripts(tensor, indices)
        return moved_last(kept, self.moves[tensor]) if tensor in self.moves else kept
