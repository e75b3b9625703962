"""Shares a scatter of rows among threads: each reads all the indices, and applies those in its own range.

Every row then gets its updates in the loop's order, so the result is that of one thread.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from opkiln.ir.construct import all_of, integer, less, maximum, minimum, minus, plus
from opkiln.ir.expressions import ZERO, Cast, Expr, Load, Select, Var
from opkiln.ir.traverse import substitute
from opkiln.loops.context import PlanContext
from opkiln.schedule.effects import Effects, breaks, effects
from opkiln.schedule.grid import GridAxis
from opkiln.schedule.steps import (
    Assign,
    Block,
    Declare,
    Loop,
    Prefetch,
    Store,
    loops_in,
    transform_block,
    walk_block,
)
from opkiln.spec.dtypes import DType

_CHUNK = 1024
_AHEAD = 12


@dataclass(frozen=True)
class Scatter:
    """Each iteration of `loop` touches only its `row`. `owners` is the axis of the rows."""

    loop: Loop
    row: Expr
    owners: GridAxis

    def owned_as(self, iteration: Var) -> Expr:
        """Indices that are out of range all count as row 0, whose owner then reports the first of them."""
        row = substitute(self.row, {self.loop.var: iteration})
        return Select(all_of([less(-1, row), less(row, self.owners.extent)]), row, ZERO)


def find_scatter(block: Block, context: PlanContext) -> Scatter | None:
    """Only for a body with loops in it: a single element is not worth the test of who owns it."""
    match block:
        case (Loop() as loop,) if loops_in(loop.body) and not breaks(loop.body) and not loop.private:
            inside = effects(block)
        case _:
            return None
    values = {step.var: step.value for step in walk_block(block) if isinstance(step, Declare)}
    found = {
        (
            values.get(indices[0]) if indices and isinstance(indices[0], Var) else None,
            context.buffers[name].shape[:1],
        )
        for name in inside.stores
        for indices in inside.accesses(name)
    }
    if len(found) != 1 or (inside.assigned | inside.accumulated) - inside.declared:
        return None
    ((row, shape),) = found
    if row is None or not _is_index_of(row, loop, inside, context):
        return None
    # There is one share even without rows, to report the first index.
    axis = GridAxis(
        context.fresh.var("owner"), ZERO, maximum(shape[0], 1), Var("begin.0"), Var("end.0"), rescans=True
    )
    return Scatter(loop, row, axis)


def share_by_owner(scatter: Scatter, context: PlanContext) -> Loop:
    """A thread first lists its own iterations, without a branch, which would go either way at random."""
    loop, owners = scatter.loop, scatter.owners
    own = context.new_private("own", DType.INT64, (integer(_CHUNK),)).name
    first, seen, row, count, turn, later = map(
        context.fresh.var, ("chunk", "seen", "row", "count", "turn", "later")
    )
    is_before_end, is_before_begin = (Cast(less(row, at), DType.INT64) for at in (owners.end, owners.begin))
    listing = (
        Declare(row, scatter.owned_as(seen)),
        Store(own, (count,), seen),
        Assign(count, plus(count, minus(is_before_end, is_before_begin))),
    )
    updated = effects(loop.body).stores
    applying = (
        Declare(later, Load(own, (minimum(plus(turn, _AHEAD), minus(count, 1)),), DType.INT64)),
        *_rows_of(loop, scatter.row, later, context),
        Declare(loop.var, Load(own, (turn,), DType.INT64)),
        *transform_block(loop.body, lambda s: [] if isinstance(s, Prefetch) and s.buffer in updated else [s]),
    )
    chunk = (
        Declare(count, ZERO),
        Loop(seen, first, minimum(plus(first, _CHUNK), loop.stop), listing),
        Loop(turn, ZERO, count, applying),
    )
    return Loop(first, ZERO, loop.stop, chunk, step=integer(_CHUNK), private=(own,))


def _rows_of(loop: Loop, row: Expr, later: Var, context: PlanContext) -> Iterator[Prefetch]:
    """Asks for the rows that a later iteration updates, and for those of its own that it reads."""
    inside = effects(loop.body)
    for name in sorted(inside.buffers):
        shape = context.buffers[name].shape
        if len(shape) == 2 and name in inside.stores:
            yield Prefetch(name, (substitute(row, {loop.var: later}), ZERO), shape[1])
        elif len(shape) == 2 and all(indices[0] == loop.var for indices in inside.accesses(name)):
            yield Prefetch(name, (later, ZERO), shape[1])


def _is_index_of(row: Expr, loop: Loop, inside: Effects, context: PlanContext) -> bool:
    """Whether `row` is `indices[n]`, which is safe to read wherever the loop over `n` gets to."""
    load = row.value if isinstance(row, Cast) else row
    if not isinstance(load, Load) or load.indices != (loop.var,) or load.tensor in inside.stores:
        return False
    is_reassigned = any(
        isinstance(s, Declare) and s.value == row and s.var in inside.assigned for s in walk_block(loop.body)
    )
    return (loop.start, (loop.stop,)) == (ZERO, context.buffers[load.tensor].shape) and not is_reassigned
