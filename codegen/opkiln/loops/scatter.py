"""Recognises a scatter of rows, whose threads can each own a range of the rows."""

from dataclasses import dataclass

from opkiln.ir.construct import all_of, less, maximum
from opkiln.ir.expressions import ZERO, Cast, Expr, Load, Select, Var
from opkiln.ir.traverse import substitute
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import Effects, breaks, effects
from opkiln.loops.steps import Block, Declare, Loop, loops_in, walk_block


@dataclass(frozen=True)
class GridAxis:
    """A task runs the loop from `start + begin` to `start + end`. Shares are multiples of `granule`."""

    var: Var
    start: Expr
    extent: Expr
    begin: Var
    end: Var
    granule: int = 1
    rescans: bool = False  # every share runs the whole loop, so there should be no more than threads
    shares_work: bool = False  # the rows of a granule do, in a strip or in a run of column sums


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


def _is_index_of(row: Expr, loop: Loop, inside: Effects, context: PlanContext) -> bool:
    """Whether `row` is `indices[n]`, which is safe to read wherever the loop over `n` gets to."""
    load = row.value if isinstance(row, Cast) else row
    if not isinstance(load, Load) or load.indices != (loop.var,) or load.tensor in inside.stores:
        return False
    is_reassigned = any(
        isinstance(s, Declare) and s.value == row and s.var in inside.assigned for s in walk_block(loop.body)
    )
    return (loop.start, (loop.stop,)) == (ZERO, context.buffers[load.tensor].shape) and not is_reassigned
