"""Caches a row in its team's registers, so that several loops over it read memory once.

    for d in range(member, D, team): total += x[r, d]
    for d in range(member, D, team): y[r, d] = x[r, d] / total
becomes
    for d in range(member, D, team): x_row[d // team] = x[r, d]
    for d in range(member, D, team): total += x_row[d // team]
    for d in range(member, D, team): y[r, d] = x_row[d // team] / total
"""

from collections import Counter
from collections.abc import Iterator, Sequence

from opkiln.backends.gpu.schedule.model import Distributed, Phase, Space
from opkiln.backends.gpu.schedule.teams import steps_of
from opkiln.ir.expressions import Expr, Load, Var
from opkiln.ir.traverse import free_vars, loads, transform
from opkiln.loops.buffers import Home
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects
from opkiln.loops.steps import Store, loops_in, map_expressions, own_loads

_MAX_ELEMENTS = 16  # of one row, in one thread
_MAX_PASSES = 4
_MAX_ROWS = 4


def hold_rows(
    phases: tuple[Phase, ...], grid: set[Var], context: PlanContext
) -> tuple[tuple[Phase, ...], tuple[str, ...]]:
    """The phases, and the buffers that are now in registers."""
    spaces = Counter(
        phase.space for phase in phases if _is_row_pass(phase, context) and isinstance(phase, Distributed)
    )
    if not spaces or max(spaces.values()) < 2:
        return phases, ()
    [(space, _)] = spaces.most_common(1)
    row_passes = [
        p for p in phases if _is_row_pass(p, context) and isinstance(p, Distributed) and p.space == space
    ]
    held = _private_rows(phases, row_passes, context)
    reads = Counter(load for row_pass in row_passes for load in _row_reads(row_pass, phases, grid, context))
    if len(held) > _MAX_ROWS or not (held or max(reads.values(), default=0) > 1):
        return phases, ()

    own = tuple(axis.var for axis in space.axes)
    shape = tuple(axis.extent for axis in space.axes)
    copies: dict[Expr, Load] = {
        load: Load(context.new_private(f"{load.tensor}_row", load.dtype, shape).name, own, load.dtype)
        for load, _ in reads.most_common(_MAX_ROWS - len(held))
    }
    rewritten = tuple(_rewritten(phases, row_passes, copies, space, grid, context))
    return rewritten, (*held, *(copy.tensor for copy in copies.values()))


def _rewritten(
    phases: Sequence[Phase],
    row_passes: list[Distributed],
    copies: dict[Expr, Load],
    space: Space,
    grid: set[Var],
    context: PlanContext,
) -> Iterator[Phase]:
    """A pass of nothing but loads comes first, so that they are all in flight together."""
    passes = min(_MAX_ELEMENTS // space.width, _MAX_PASSES)
    loaded: dict[Expr, Expr] = {}
    for phase in phases:
        if not isinstance(phase, Distributed) or phase not in row_passes:
            yield phase
            continue
        wanted = _row_reads(phase, phases, grid, context)
        new = {load: copies[load] for load in wanted if load in copies and load not in loaded}
        if new:
            yield Distributed(
                space, tuple(Store(c.tensor, c.indices, load) for load, c in new.items()), passes
            )
        loaded.update(new.items())
        block = map_expressions(phase.block, lambda e: transform(e, lambda node: loaded.get(node, node)))
        yield Distributed(space, block, passes)


def _is_row_pass(phase: Phase, context: PlanContext) -> bool:
    return (
        isinstance(phase, Distributed)
        and context.facts.is_symbolic(phase.space.chunks)
        and not loops_in(phase.block)
    )


def _private_rows(phases: Sequence[Phase], row_passes: list[Distributed], context: PlanContext) -> list[str]:
    """The private buffers of which every pass touches only the element at its own position."""
    inside = effects(step for row_pass in row_passes for step in row_pass.block)
    elsewhere = effects(step for phase in phases if phase not in row_passes for step in steps_of(phase))
    own = {tuple(axis.var for axis in row_passes[0].space.axes)}
    return [
        name
        for name in sorted(inside.buffers - elsewhere.buffers)
        if context.buffers[name].home is Home.PRIVATE and set(inside.accesses(name)) == own
    ]


def _row_reads(
    row_pass: Distributed, phases: Sequence[Phase], grid: set[Var], context: PlanContext
) -> list[Load]:
    """What the pass always reads, of its own point's row. What every point reads stays in the cache."""
    written = effects(step for phase in phases for step in steps_of(phase)).stores
    known = context.facts.symbols | grid | row_pass.space.variables
    found: dict[Load, None] = {}
    for step in row_pass.block:
        for load in own_loads(step):
            used = free_vars(load)
            is_row = row_pass.space.variables <= used <= known and (not grid or bool(used & grid))
            if is_row and load.tensor not in written and len(list(loads(load))) == 1:
                found[load] = None
        if effects([step]).can_fail:
            break
    return list(found)
