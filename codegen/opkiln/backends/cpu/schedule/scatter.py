"""Owner-computes scatter: each thread reads all the indices, and applies those in its own range of rows.

    for n: for d: table[index[n], d] += x[n, d]
becomes
    for n where begin <= index[n] < end: for d: table[index[n], d] += x[n, d]

Every row then gets its updates in the loop's order, so the result is that of one thread.
"""

from collections.abc import Iterator

from opkiln.ir.construct import integer, less, minimum, minus, plus
from opkiln.ir.expressions import ZERO, Cast, Expr, Load, Var
from opkiln.ir.traverse import substitute
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects
from opkiln.loops.scatter import Scatter
from opkiln.loops.steps import (
    Assign,
    Declare,
    Loop,
    Prefetch,
    Store,
    transform_block,
)
from opkiln.spec.dtypes import DType

_CHUNK = 1024
_AHEAD = 12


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
