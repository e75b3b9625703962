"""Shares a scatter of rows among threads: each reads all the indices, and applies those in its own range.

Every row then gets its updates in the loop's order, so the result is that of one thread.
"""

from dataclasses import replace

from opkiln.ir.construct import all_of, less, maximum, minimum, minus, negation
from opkiln.ir.expressions import ZERO, Cast, Expr, Load, Var
from opkiln.ir.traverse import loads
from opkiln.schedule.context import Context
from opkiln.schedule.effects import Effects, breaks, effects
from opkiln.schedule.grid import GridAxis
from opkiln.schedule.steps import (
    Block,
    Declare,
    If,
    Loop,
    Prefetch,
    Step,
    loops_in,
    transform_block,
    walk_block,
)


def share_by_owner(block: Block, context: Context) -> tuple[Block, GridAxis] | None:
    """Only for a body with loops in it: a single element is not worth the test of who owns it."""
    match block:
        case (Loop() as loop,) if loops_in(loop.body) and not breaks(loop.body):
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

    def is_own(index: Expr) -> Expr:
        nearest = maximum(minimum(index, minus(shape[0], 1)), 0)
        return all_of([negation(less(nearest, axis.begin)), less(nearest, axis.end)])

    # The row that comes later need not have this one's owner, so it is asked for at every index.
    def is_early(step: Step) -> bool:
        if not isinstance(step, Prefetch) or step.buffer not in inside.stores:
            return False
        own = effects([step])
        return own.reads & inside.written == {loop.var} and own.loads.keys() == {
            load.tensor for load in loads(row)
        }

    early = dict.fromkeys(s for s in walk_block(loop.body) if isinstance(s, Prefetch) and is_early(s))
    body = transform_block(loop.body, lambda step: [] if is_early(step) else [step])
    steps = (*(If(is_own(prefetch.indices[0]), (prefetch,)) for prefetch in early), If(is_own(row), body))
    return (replace(loop, body=steps),), axis


def _is_index_of(row: Expr, loop: Loop, inside: Effects, context: Context) -> bool:
    """Whether `row` is `indices[n]`, which is safe to read wherever the loop over `n` gets to."""
    load = row.value if isinstance(row, Cast) else row
    if not isinstance(load, Load) or load.indices != (loop.var,) or load.tensor in inside.stores:
        return False
    is_reassigned = any(
        isinstance(s, Declare) and s.value == row and s.var in inside.assigned for s in walk_block(loop.body)
    )
    return (loop.start, (loop.stop,)) == (ZERO, context.buffers[load.tensor].shape) and not is_reassigned
