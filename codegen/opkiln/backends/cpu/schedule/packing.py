"""Operand packing: copies what a vector loop reads many times into a strip where its lanes lie side by side.

    for i: for j, 8 lanes: for k: ... b[j, k]
becomes
    for strip of j:
        for k: for j: packed[k, j - strip] = b[j, k]
        for i: for j, 8 lanes: for k: ... packed[k, j - strip]
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from opkiln.ir.construct import all_of, integer, less, maximum, minimum, minus, plus
from opkiln.ir.expressions import Expr, Load, Var
from opkiln.ir.names import spelling
from opkiln.ir.traverse import free_vars, loads, replace_all
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import breaks, effects
from opkiln.loops.steps import (
    Block,
    If,
    Loop,
    Step,
    Store,
    Vector,
    map_expressions,
    nested,
    own_loads,
    substitute_in,
    transform_block,
)


@dataclass(frozen=True)
class Reuse:
    """A load that `moves` with some loops inside the vector loop, while others only `repeat` it.

    It stands directly in the loop over `host`. The same load elsewhere may run when this one does not.
    """

    load: Load
    host: Var
    moves: tuple[Loop, ...]
    repeats: tuple[Loop, ...]


def reused_loads(loop: Loop, around: tuple[Loop, ...]) -> list[Reuse]:
    inside = effects([loop])
    if inside.can_fail:
        return []  # a copy would be made before the test that makes it safe
    found: dict[tuple[Load, Var], Reuse] = {}
    for load, loops in _unconditional_loads(loop.body, ()):
        used = free_vars(load)
        moves = tuple(inner for inner in loops if inner.var in used)
        repeats = tuple(other for other in (*around, *loops) if other.var not in used)
        is_plain = used & inside.written == {loop.var, *(inner.var for inner in moves)}
        is_fixed = not any(inside.changes(inner.start) or inside.changes(inner.stop) for inner in loops)
        is_constant = all(read.tensor not in inside.stores for read in loads(load))
        if moves and repeats and is_plain and is_fixed and is_constant:
            found.setdefault((load, loops[-1].var), Reuse(load, loops[-1].var, moves, repeats))
    return list(found.values())


def _unconditional_loads(block: Block, loops: tuple[Loop, ...]) -> Iterator[tuple[Load, tuple[Loop, ...]]]:
    if breaks(block):
        return
    for step in block:
        yield from ((load, loops) for load in own_loads(step))
        if isinstance(step, Loop):
            yield from _unconditional_loads(step.body, (*loops, step))


def can_pack(use: Reuse, context: PlanContext) -> bool:
    """The strip's size must be known before the call, and no test may be needed to fill it."""
    bounds = [bound for inner in use.moves for bound in (inner.start, inner.stop)]
    return all(map(context.facts.is_symbolic, bounds)) and len(list(loads(use.load))) == 1


def pack_strips(loop: Loop, outer: list[Loop], uses: list[Reuse], width: int, context: PlanContext) -> Loop:
    """`for strip: pack; for outer: for loop`, where the `outer` loops share the packed operands."""
    assert loop.vector
    strip = context.fresh.var(f"{spelling(loop.var.name)}_strip")
    end = minimum(plus(strip, width), loop.stop)
    fills: list[If] = []
    private = []
    body = loop.body
    for use in uses:
        lengths = (maximum(minus(inner.stop, inner.start), 0) for inner in use.moves)
        # One more vector to a row, so that rows fall into different cache sets.
        buffer = context.new_private(
            f"{spelling(use.load.tensor)}_strip", use.load.dtype, (*lengths, plus(width, loop.vector.lanes))
        )
        place = (*(minus(inner.var, inner.start) for inner in use.moves), minus(loop.var, strip))
        packed = Load(buffer.name, place, use.load.dtype)
        body = transform_block(body, partial(_reading_packed, use, packed))
        fills.append(_fill(use, packed, replace(loop, start=strip, stop=end), context))
        private.append(buffer.name)
    nest: Block = (replace(loop, start=strip, stop=end, body=body),)
    for other in reversed(outer):
        nest = (replace(other, body=nest),)
    return Loop(strip, loop.start, loop.stop, (*fills, *nest), step=integer(width), private=tuple(private))


def _reading_packed(use: Reuse, packed: Load, step: Step) -> list[Step]:
    if not (isinstance(step, Loop) and step.var == use.host):
        return [step]
    return [replace(step, body=map_expressions(step.body, partial(replace_all, old=use.load, new=packed)))]


def _fill(use: Reuse, packed: Load, loop: Loop, context: PlanContext) -> If:
    assert loop.vector
    names: dict[Var, Expr] = {inner.var: context.fresh.var(inner.var.name) for inner in (*use.moves, loop)}
    *variables, lane = (var for var in names.values() if isinstance(var, Var))
    copy = substitute_in((Store(packed.tensor, packed.indices, use.load),), names)
    along = Loop(lane, loop.start, loop.stop, copy, vector=Vector(loop.vector.lanes))
    rows = [(var, inner.start, inner.stop) for var, inner in zip(variables, use.moves, strict=True)]
    # Where the loops around the load never run, nothing says that its elements exist.
    return If(all_of(less(other.start, other.stop) for other in use.repeats), nested(rows, (along,)))
