"""A second form of a nest, for calls whose rows turn out too short to fill a vector."""

from dataclasses import dataclass, replace

from opkiln.backends.cpu.choose.cost import SHORT_TRIP
from opkiln.backends.cpu.schedule.lanes import Lanes, Pattern
from opkiln.ir.construct import all_of, conjuncts, integer, less, minus
from opkiln.ir.expressions import Apply, Expr, Var
from opkiln.ir.traverse import free_vars, loads, substitute
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects, is_independent
from opkiln.loops.scatter import GridAxis
from opkiln.loops.steps import (
    Block,
    Check,
    Declare,
    If,
    Loop,
    Step,
    loops_in,
    rename_buffers,
    transform_block,
    walk_block,
)

# Below these lengths, a masked vector and a reduction across its lanes cost more than lanes across rows.
_SHORT_REDUCTION = 12
_SHORT_WIDE_REDUCTION = 24  # on more than 8 lanes
_SHORT_LONE_REDUCTION = 40  # of one operand: across rows, each further one is another gather
_SHORT_GATHER = 32
_SHORT_MAP = 5


@dataclass(frozen=True)
class ShortRows:
    """`trips` are the loops along a row, with a guess at their length where `condition` holds."""

    length: Expr
    limit: int
    trips: dict[Var, float]

    @property
    def condition(self) -> Expr:
        return less(self.length, self.limit)


def find_short_rows(vectorised: Block, axes: list[GridAxis], context: PlanContext) -> ShortRows | None:
    extents = {axis.var: axis.extent for axis in axes}
    lengths = {loop.var: extents.get(loop.var, minus(loop.stop, loop.start)) for loop in loops_in(vectorised)}
    rows = [loop for loop in loops_in(vectorised) if loop.vector]
    if not rows or any(loops_in(loop.body) for loop in rows):
        return None
    length = lengths[rows[-1].var]
    is_open = context.facts.is_symbolic(length) and free_vars(length)
    if not is_open or all(axis.extent == length for axis in axes):
        return None
    limit = _SHORT_MAP
    if effects(rows).accumulated:
        is_wide = any(loop.vector and loop.vector.lanes > 8 for loop in rows)
        limit = _SHORT_WIDE_REDUCTION if is_wide else _SHORT_REDUCTION
        if len(rows) == 1 and sum(map(len, effects(rows).loads.values())) == 1:
            limit = _SHORT_LONE_REDUCTION
    return ShortRows(length, limit, {var: SHORT_TRIP for var in lengths if lengths[var] == length})


def with_own_buffers(block: Block, short: ShortRows, context: PlanContext) -> Block:
    """Vectorising reshapes private buffers, so the two forms cannot share them."""
    buffers = [context.buffers[name] for name in sorted(effects(block).private)]
    names = {}
    for old in buffers:
        shape = tuple(integer(short.limit) if size == short.length else size for size in old.shape)
        names[old.name] = context.new_private(old.name, old.dtype, shape).name

    def rename(step: Step) -> list[Step]:
        return [
            replace(step, private=tuple(map(names.__getitem__, step.private)))
            if isinstance(step, Loop)
            else step
        ]

    return transform_block(rename_buffers(block, names), rename)


def with_scalar_short_sums(block: Block, context: PlanContext) -> Block:
    """A reduction whose length data decides tests it each time, as a sparse matrix's rows need."""

    def visit(step: Step) -> list[Step]:
        if not (isinstance(step, Loop) and step.vector and not loops_in(step.body)) or is_independent(step):
            return [step]
        length = minus(step.stop, step.start)
        is_from_data = any(loads(length)) or not free_vars(length).isdisjoint(data)
        if not is_from_data or not context.wants("scalar-when-short", step.var.name):
            return [step]
        lanes, inside = Lanes(step), effects(step.body)
        patterns = (lanes.access(name, at).pattern for name in inside.loads for at in inside.loads[name])
        limit = _SHORT_GATHER if Pattern.SCATTERED in patterns else _SHORT_REDUCTION
        ranged = [check for check in step.body if isinstance(check, Check) and _tests_range(check, step)]
        ends = (step.start, minus(step.stop, 1))
        tests = (substitute(check.condition, {step.var: end}) for check in ranged for end in ends)
        body = tuple(kept for kept in step.body if kept not in ranged)
        short = replace(step, body=body, vector=None, is_short=True)
        return [If(all_of(dict.fromkeys([less(length, limit + 1), *tests])), (short,), (step,))]

    data = {step.var for step in walk_block(block) if isinstance(step, Declare) and any(loads(step.value))}
    return transform_block(block, visit)


def _tests_range(check: Check, loop: Loop) -> bool:
    """Whether it only holds the loop's index between fixed bounds, so that the loop's ends decide it."""
    inside = effects([loop])
    return not any(loads(check.condition)) and all(
        isinstance(part, Apply)
        and part.function in ("lt", "le")
        and all(side == loop.var or not inside.changes(side) for side in part.operands)
        for part in conjuncts(check.condition)
    )
