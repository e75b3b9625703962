"""The passes from a program to its launches, in order."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from functools import reduce

from opkiln.ir import statements as ir
from opkiln.ir.checks import Guard
from opkiln.ir.construct import call, less
from opkiln.ir.expressions import FALSE, Expr
from opkiln.ir.program import Program
from opkiln.passes.pipeline import normalise
from opkiln.schedule.aliasing import may_share, shareable
from opkiln.schedule.context import Context
from opkiln.schedule.effects import effects
from opkiln.schedule.fuse import fuse_inside, fuse_stages
from opkiln.schedule.inline import Statement, inline_workspaces
from opkiln.schedule.lower import Lowering
from opkiln.schedule.pipeline import checked_statements
from opkiln.schedule.products import separate_products
from opkiln.schedule.shrink import shrink_workspaces
from opkiln.schedule.split import splittable
from opkiln.schedule.steps import loops_in
from opkiln.schedule.storage import Stage, assign_storage, initial_buffers
from opkiln.targets.gpu.schedule.atomics import with_atomics
from opkiln.targets.gpu.schedule.grid import find_grid
from opkiln.targets.gpu.schedule.launches import launch_of
from opkiln.targets.gpu.schedule.model import BATCH, HOST_SYMBOLS, Launch, Plan, Schedule, Threads
from opkiln.targets.gpu.schedule.scans import (
    Prefix,
    ScanStage,
    find_prefix,
    scan_launch,
    scan_stage,
    split_prefix,
)
from opkiln.targets.gpu.schedule.split import split_guard, split_reductions, totals_of
from opkiln.targets.gpu.schedule.stages import FixedStage, for_device, plain_batch, with_plain_batch
from opkiln.targets.gpu.schedule.tiles import TiledStage, tiled_launch, tiled_stage
from opkiln.targets.gpu.schedule.workspaces import materialised, refuse_materialised


def schedule(program: Program) -> Schedule:
    """Two plans at most: a fused one, and one for rows that are too few, or too long for registers."""
    program, forced = normalise(program), set[str]()
    fused = _plan(program, forced)
    while too_large := materialised(program, fused) - forced:
        forced |= too_large
        fused = _plan(program, forced)
    refuse_materialised(program, fused)

    plans = [fused]
    if fused.unfit != FALSE:
        plans.append(_plan(program, forced, spreads=True, may_hold_rows=False))
        if materialised(program, plans[1]):
            plans = [replace(_plan(program, forced, may_hold_rows=False), unfit=FALSE)]
    return Schedule(program, tuple(plans), _shareable(program, plans))


def schedule_guards(program: Program) -> Schedule:
    """Only the tests that must pass before a passthrough body runs."""
    outputs = tuple(replace(port, updates=None) for port in program.signature.outputs)
    tests = replace(program, statements=(), signature=replace(program.signature, outputs=outputs))
    return Schedule(program, (replace(_plan(normalise(tests), set(), may_hold_rows=False), unfit=FALSE),), {})


def _plan(program: Program, forced: Set[str], spreads: bool = False, may_hold_rows: bool = True) -> Plan:
    context, statements = _statements(program, spreads)
    guards = [s for s in statements if isinstance(s, Guard) and _is_hosts(s, context)]
    statements = inline_workspaces([s for s in statements if s not in guards], context, forced)
    separated = list(_separated(statements, context))
    initial_buffers(context)
    apart = assign_storage([_stage(statement, context) for statement in separated], context)
    apart = [with_atomics(stage, context) for stage in apart]
    fused = _fused(apart, context)
    starving = set() if spreads else _starving(separated, apart, fused, context)

    found = (_launch(stage, context, may_hold_rows) for stage in _joined(_shrunk(fused, context)))
    launches = tuple(filter(None, found))
    reasons = [launch.overflows for launch in launches]
    reasons += (launch.starves for launch in launches if starving.intersection(launch.sources))
    unfit = _any_of(reasons)
    return Plan(tuple(guards), launches, context.buffers, context.facts.symbols, context.derived, unfit)


def _statements(program: Program, spreads: bool) -> tuple[Context, list[Statement]]:
    context = replace(Context.of(program), spreads=spreads)
    statements = [with_plain_batch(statement) for statement in checked_statements(program)]
    context.facts = context.facts.with_symbols(*HOST_SYMBOLS).assuming(less(-1, BATCH))
    for name, tensor in program.tensors.items():
        context.tensors[name] = replace(tensor, shape=tuple(map(plain_batch, tensor.shape)))
    return context, statements


def _is_hosts(guard: Guard, context: Context) -> bool:
    return not guard.ranges and all(map(context.facts.is_symbolic, (guard.condition, *guard.failure.values)))


def _separated(statements: Sequence[Statement], context: Context) -> Iterator[Statement | Prefix]:
    """Products, and the parts of long reductions and scans, become statements of their own."""
    for statement in statements:
        if isinstance(statement, Guard) and context.spreads:
            yield from split_guard(statement, context)
        elif not isinstance(statement, ir.Define):
            yield statement
        elif prefix := find_prefix(statement, context):
            yield from split_prefix(prefix, context) if context.spreads else [prefix]
        else:
            for define in separate_products(statement, context):
                is_split = context.spreads and not tiled_stage(define, context)
                yield from split_reductions(define, context) if is_split else [define]


def _stage(statement: Statement | Prefix, context: Context) -> Stage:
    if isinstance(statement, Prefix):
        return scan_stage(statement, context)
    if isinstance(statement, ir.Define) and (tiled := tiled_stage(statement, context)):
        return tiled
    block = for_device(Lowering(context.tensors, context.facts, context.fresh).statement(statement), context)
    if isinstance(statement, Guard):
        return Stage(block, statement.sources, is_guard=True)
    return Stage(block, (statement.source.text,), statement.carried if isinstance(statement, ir.Loop) else ())


def _depth(stage: Stage, context: Context) -> int:
    return 0 if isinstance(stage, ScanStage | TiledStage) else len(find_grid(stage.block, context)[0])


def _fused(stages: Sequence[Stage], context: Context) -> list[Stage]:
    """The plan that spreads fuses only neighbours, and only if that costs neither of them a grid axis."""
    if not context.spreads:
        return fuse_stages(stages, context.buffers)
    done: list[Stage] = []
    for stage in stages:
        pair = [*done[-1:], stage]
        merged = fuse_stages(pair, context.buffers)
        if len(merged) == 1 and all(_depth(merged[0], context) >= _depth(own, context) for own in pair):
            done[-1:] = merged
        else:
            done.append(fuse_inside(stage, context.buffers))
    return done


def _starving(
    statements: Sequence[Statement | Prefix], apart: Sequence[Stage], fused: Sequence[Stage], context: Context
) -> set[str]:
    """The statements that have more parallelism when they are split, or not fused."""
    depths = {source: _depth(stage, context) for stage in fused for source in stage.sources}
    found = {source for stage in apart for source in stage.sources if _depth(stage, context) > depths[source]}
    # Beside a loop that is as serial as it ever was, they would gain nothing.
    serial = {statement.source.text for statement in statements if isinstance(statement, ir.Loop)} - found
    found -= {source for stage in fused if serial.intersection(stage.sources) for source in stage.sources}
    for statement in statements:
        if isinstance(statement, Guard):
            found.update(statement.sources if totals_of(statement, context) else ())
        elif isinstance(statement, Prefix) or (
            isinstance(statement, ir.Define) and splittable(statement, context)
        ):
            found.add(statement.source.text)
    return found


def _shrunk(stages: Sequence[Stage], context: Context) -> list[Stage]:
    # Given twice, the fixed stages seem to share all their buffers, which therefore keep their shapes.
    fixed = [stage for stage in stages if isinstance(stage, FixedStage)]
    shrunk = shrink_workspaces([*stages, *fixed], context)
    return [old if isinstance(old, FixedStage) else new for old, new in zip(stages, shrunk, strict=False)]


def _joined(stages: Sequence[Stage]) -> list[Stage]:
    """Neighbours with no loops need only one launch between them."""
    joined: list[Stage] = []
    for stage in stages:
        pair = [*joined[-1:], stage]
        if joined and not any(isinstance(own, FixedStage) or loops_in(own.block) for own in pair):
            joined[-1] = Stage(pair[0].block + stage.block, pair[0].sources + stage.sources)
        else:
            joined.append(stage)
    return joined


def _launch(stage: Stage, context: Context, may_hold_rows: bool) -> Launch | None:
    if isinstance(stage, ScanStage):
        return scan_launch(stage, context)
    if isinstance(stage, TiledStage):
        return tiled_launch(stage, context)
    return launch_of(stage, context, may_hold_rows)


def _any_of(conditions: Sequence[Expr]) -> Expr:
    kept = [condition for condition in dict.fromkeys(conditions) if condition != FALSE]
    return reduce(lambda a, b: call("or", a, b), kept) if kept else FALSE


def _shareable(program: Program, plans: Sequence[Plan]) -> dict[str, frozenset[str]]:
    def is_safe(plan: Plan, source: str, target: str) -> bool:
        # Only within one thread do reads and writes keep their order.
        together = (launch for launch in plan.launches if not isinstance(launch.form, Threads))
        if any({source, target} <= effects(launch.block).buffers for launch in together):
            return False
        return may_share(tuple(step for launch in plan.launches for step in launch.block), source, target)

    return shareable(program, lambda source, target: all(is_safe(plan, source, target) for plan in plans))
