"""Chooses whether a thread or a team takes each point of an ordinary stage, and vectorises it.

    parallel for r in range(R):
        parallel for d in range(D):
            y[r, d] = 2 * x[r, d]
becomes
    thread for r, d in product(range(R), range(0, D, 4)):
        y[r, d : d + 4] = 2 * x[r, d : d + 4]
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from opkiln.backends.gpu.schedule.access import (
    Access,
    Lanes,
    accesses,
    can_vectorise,
    chunk_width,
    coalescing_order,
    thread_space,
)
from opkiln.backends.gpu.schedule.grid import find_grid
from opkiln.backends.gpu.schedule.model import (
    LIVE,
    MAX_TEAM,
    AllReduce,
    Axis,
    Barrier,
    Distributed,
    Launch,
    Phase,
    SerialLoop,
    Space,
    Teams,
    Threads,
    Uniform,
)
from opkiln.backends.gpu.schedule.reductions import (
    exchange,
    lower_reduction,
    lower_reductions,
    updated,
    used_by,
)
from opkiln.backends.gpu.schedule.registers import hold_rows
from opkiln.backends.gpu.schedule.speculation import record_loop, speculated
from opkiln.backends.gpu.schedule.teams import distributed_loops, find_phases, is_column_wise, with_barriers
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import (
    all_of,
    call,
    floor_divide,
    integer,
    less,
    maximum,
    minimum,
    minus,
    plus,
    product,
)
from opkiln.ir.expressions import ENDLESS, FALSE, TRUE, ZERO, Apply, Expr, Var
from opkiln.loops.buffers import Home
from opkiln.loops.context import PlanContext, Variant
from opkiln.loops.dead import remove_dead_steps
from opkiln.loops.effects import effects
from opkiln.loops.reasons import why_one_thread
from opkiln.loops.stage import Stage
from opkiln.loops.steps import Assign, Begin, Block, If, Loop, nested

_PASSES = 4  # over its row, that a member should have to make a team's joins worthwhile

# Too few tasks: fewer threads, or teams, than the first number, each with more steps than the second.
_FEW_THREADS, _LONG_LOOP = 2**15, 512
_FEW_TEAMS, _LONG_ROW = 256, 4096
_FEW_RECORD_LOOPS = 2**13
_FEW_STEPPING_TEAMS, _LONG_STEP = 128, 8192
_MIN_BLOCK = 256  # threads; USUAL_BLOCK in job.c
_REUSING_LANES = 8
_RAGGED_LENGTH = 32


def launch_of(stage: Stage, context: PlanContext, may_hold_rows: bool) -> Launch | None:
    block = remove_dead_steps(stage.block)
    if not block:
        return None
    order, rest = find_grid(block, context)
    order = _without_repeats(order, rest)
    axes = coalescing_order(order, rest)
    phases = find_phases(rest, context)
    name = stage.sources[0].name if stage.sources else ""
    if phases and context.wants("teams", name, not is_column_wise(axes, phases)):
        return _with_teams(
            Launch(Space(order), Threads(rest), block, stage.sources, order), phases, context, may_hold_rows
        )
    if (
        context.variant is Variant.SPLIT
        and (loop := record_loop(rest, context))
        and context.wants("speculate", name)
    ):
        return Launch(Space(order), speculated(rest, loop, context), block, stage.sources, order)
    grid = thread_space(axes, rest, context.buffers)
    too_few_tasks = all_of([less(grid.chunks, _FEW_THREADS), less(_LONG_LOOP, _serial_trips(rest, context))])
    if record_loop(rest, context):
        too_few_tasks = all_of([less(grid.chunks, _FEW_RECORD_LOOPS), too_few_tasks])
    form, serial = (
        Threads(lower_reductions(rest, context.fresh)),
        None if axes else why_one_thread(block, context),
    )
    return Launch(grid, form, block, stage.sources, order, too_few_tasks=too_few_tasks, serial_loop=serial)


def team_bits(points: Expr, chunks: Expr, passes: int, is_coalesced: Expr, context: PlanContext) -> Var:
    return context.derive(
        "team_bits", call("team_bits", points, chunks, integer(passes), is_coalesced, MAX_TEAM)
    )


def has_too_few_teams(points: Expr, chunks: Expr) -> Expr:
    return all_of([less(points, _FEW_TEAMS), less(_LONG_ROW, chunks)])


def _without_repeats(axes: tuple[Axis, ...], block: Block) -> tuple[Axis, ...]:
    """A test that is the same all along an axis is made once, unless the axis is empty."""
    inside = effects(block)
    if inside.stores:
        return axes
    return tuple(a if a.var in inside.reads else replace(a, extent=minimum(a.extent, 1)) for a in axes)


def _with_teams(
    launch: Launch, phases: tuple[Phase, ...], context: PlanContext, may_hold_rows: bool
) -> Launch:
    points = launch.grid.chunks
    rows = [
        access
        for distributed in distributed_loops(phases)
        for access in _row_accesses(distributed, launch.grid)
    ]
    phases = tuple(_vectorised(phases, _width(phases, context), context))
    held: tuple[str, ...] = ()
    if may_hold_rows and context.wants("hold-rows", launch.sources[0].name if launch.sources else ""):
        phases, held = hold_rows(phases, launch.grid.variables, context)

    loops = distributed_loops(phases)
    chunks: Expr = ZERO
    for length in dict.fromkeys(_usual_chunks(distributed, points, context) for distributed in loops):
        chunks = length if chunks == ZERO else maximum(chunks, length)
    row_pass = next((distributed for distributed in loops if distributed.passes), None)
    is_coalesced = TRUE if row_pass else _is_coalesced(rows, context)
    passes = row_pass.passes if row_pass and row_pass.passes else _PASSES
    bits = team_bits(points, chunks, passes, is_coalesced, context)

    too_few_tasks = has_too_few_teams(points, chunks)
    if any(isinstance(phase, SerialLoop) for phase in phases):
        work = reduce(
            maximum,
            (
                product([_usual_chunks(each, points, context), _serial_trips(each.block, context)])
                for each in loops
            ),
        )
        too_few_tasks = all_of([less(points, _FEW_STEPPING_TEAMS), less(_LONG_STEP, work)])

    can_fail = effects(launch.block).can_fail
    phases = tuple(_lower_phases(tuple(with_barriers(phases)), context, can_fail))
    per_thread = {
        name for distributed in loops for name in (*distributed.private, *effects(distributed.block).private)
    }
    return replace(
        launch,
        form=Teams(phases, bits, held),
        per_thread=frozenset(per_thread),
        too_few_tasks=too_few_tasks,
        spills=_spills(row_pass.space.chunks, passes) if row_pass else FALSE,
    )


def _spills(chunks: Expr, passes: int) -> Expr:
    fits_any_device = less(passes * _MIN_BLOCK, chunks) == FALSE
    return FALSE if fits_any_device else less(product([passes, MAX_TEAM]), chunks)


def _row_accesses(distributed: Distributed, grid: Space) -> list[Access]:
    """Those in which neighbouring members take neighbouring elements."""
    found = [
        access for access in accesses(distributed.block) if access.runs_along(distributed.space.axes[-1].var)
    ]
    return sorted(found, key=lambda access: not access.variables & grid.variables)


def _is_coalesced(rows: list[Access], context: PlanContext) -> Expr:
    """`axis=` or a transposed array can make a row's elements distant, and those of adjacent rows near."""
    if not rows:
        return FALSE
    buffer = context.buffers[rows[0].buffer]
    if not buffer.is_strided:
        return TRUE
    stride = buffer.port_strides[-1]
    context.facts = context.facts.with_symbols(stride)
    return less(call("abs", stride), 2)


def _width(phases: Sequence[Phase], context: PlanContext) -> int:
    """One for all the loops, so that an element stays with the same member from one to the next."""
    loops = distributed_loops(phases)
    if any(distributed.private or not can_vectorise(distributed.block) for distributed in loops):
        return 1
    found = [
        a
        for distributed in loops
        for a in Lanes(distributed.space.axes[-1].var, distributed.block).contiguous()
    ]
    if not found and all(_shares_inner_loop(distributed) for distributed in loops):
        return _REUSING_LANES
    return chunk_width(found, context.buffers)


def _shares_inner_loop(distributed: Distributed) -> bool:
    """Then what that loop reads for the point is read once for all the lanes."""
    lanes = Lanes(distributed.space.axes[-1].var, distributed.block)
    return any(isinstance(step, Loop) and not lanes.repeats(step) for step in distributed.block)


def _vectorised(phases: Sequence[Phase], width: int, context: PlanContext) -> Iterator[Phase]:
    for phase in phases:
        if isinstance(phase, SerialLoop):
            yield replace(phase, phases=tuple(_vectorised(phase.phases, width, context)))
        elif isinstance(phase, Distributed) and _known_extent(phase.space.axes[-1].extent, context):
            yield replace(phase, space=replace(phase.space, width=width))
        else:
            yield phase


def _known_extent(extent: Expr, context: PlanContext) -> Expr | None:
    """Of the ways in which `max(min(a, b) - start, 0)` can come out, one that sizes decide."""
    if context.facts.is_symbolic(extent):
        return extent
    match extent:
        case Apply("max", (inner, zero)) if zero == ZERO:
            return _known_extent(inner, context)
    for atom in Polynomial.of(extent).atoms:
        if isinstance(atom, Apply) and atom.function == "min":
            ways = (Polynomial.of(extent).replace({atom: Polynomial.of(way)}).expr for way in atom.operands)
            return next(filter(context.facts.is_symbolic, ways), None)
    return None


def _usual_chunks(distributed: Distributed, points: Expr, context: PlanContext) -> Expr:
    first, *others = distributed.space.axes
    extent = _known_extent(first.extent, context)
    if extent is None:
        # Ragged rows mostly share one array between them.
        flat = (a for a in accesses(distributed.block) if a.indices == (first.var,))
        sizes = [
            context.buffers[a.buffer].shape[0] for a in flat if context.buffers[a.buffer].home is Home.PORT
        ]
        extent = floor_divide(sizes[0], maximum(points, 1)) if sizes else integer(_RAGGED_LENGTH)
    return replace(distributed.space, axes=(Axis(first.var, ZERO, extent), *others)).chunks


def _serial_trips(block: Block, context: PlanContext) -> Expr:
    longest: Expr = integer(1)
    for step in block:
        if isinstance(step, If):
            longest = maximum(longest, _serial_trips(step.then + step.otherwise, context))
        elif isinstance(step, Loop) and step.stop == ENDLESS:
            continue
        elif isinstance(step, Loop) and context.facts.is_symbolic(length := minus(step.stop, step.start)):
            longest = maximum(longest, product([length, _serial_trips(step.body, context)]))
    return longest


def _lower_phases(phases: Sequence[Phase], context: PlanContext, can_fail: bool) -> Iterator[Phase]:
    """Reductions become assignments and joins. When a member fails, its team stops at the next join."""
    fresh = context.fresh
    begun: list[Begin] = []

    def broadcast_failure() -> Block:
        other = fresh.var("other_live", LIVE.dtype)
        return (exchange(other, LIVE), Assign(LIVE, call("and", LIVE, other))) if can_fail else ()

    for phase in phases:
        match phase:
            case Uniform((Begin() as begin,)):
                begun.append(begin)
            case Uniform((step,)):
                yield replace(phase, block=lower_reductions((*used_by(step, begun), step), fresh))
            case Distributed(space, block, passes):
                ranges = ((axis.var, axis.start, plus(axis.start, axis.extent)) for axis in space.axes)
                (loop,) = nested(ranges, block)
                own = [
                    lower_reduction(begin, loop, fresh, is_short=bool(passes))
                    for begin in used_by(loop, begun)
                ]
                yield Uniform(tuple(step for reduction in own for step in reduction.start))
                yield replace(phase, block=lower_reductions(updated(block, own), fresh))
                if own:
                    yield AllReduce(
                        (*(step for reduction in own for step in reduction.join), *broadcast_failure())
                    )
                    yield Uniform(tuple(step for reduction in own for step in reduction.finish))
            case SerialLoop(_, inner):
                yield replace(phase, phases=tuple(_lower_phases(inner, context, can_fail)))
            case Barrier():
                yield from (phase, AllReduce(broadcast_failure())) if can_fail else (phase,)
