"""The passes from a program to its loop nests, in order."""

from collections.abc import Sequence, Set
from dataclasses import replace

from opkiln.ir import statements as ir
from opkiln.ir.checks import Guard
from opkiln.ir.construct import spelling
from opkiln.ir.edges import peel_edges
from opkiln.ir.guards import capacity_guard, counted_sizes, requirement_guard
from opkiln.ir.program import Program
from opkiln.ir.traverse import tensors_written
from opkiln.passes.pipeline import normalise
from opkiln.schedule.aliasing import may_share, shareable
from opkiln.schedule.bands import find_band, lower_band
from opkiln.schedule.buffers import Home
from opkiln.schedule.columns import join_column_sums, separate_column_sums
from opkiln.schedule.context import Context
from opkiln.schedule.effects import effects
from opkiln.schedule.flat import flatten_batch
from opkiln.schedule.fuse import fuse_inside, fuse_stages
from opkiln.schedule.grid import carve_grid
from opkiln.schedule.inline import Statement, inline_workspaces
from opkiln.schedule.lower import Lowering
from opkiln.schedule.nests import schedule_nests
from opkiln.schedule.panels import tiler_for
from opkiln.schedule.plan import Plan, Schedule
from opkiln.schedule.products import find_product, separate_products
from opkiln.schedule.shrink import shrink_workspaces
from opkiln.schedule.split import split_reductions, worth_splitting
from opkiln.schedule.steps import BATCH_RUN, Block
from opkiln.schedule.storage import Stage, assign_storage, initial_buffers
from opkiln.spec.diagnostics import Diagnostic, SpecError
from opkiln.targets.isa import InstructionSet


def schedule(program: Program, isa: InstructionSet) -> Schedule:
    """Two plans at most: a fused one, and one for calls whose few, long rows would leave threads idle."""
    program, forced = flatten_batch(normalise(program)), set[str]()
    fused, block = _plan(program, isa, forced, spread=False)
    while too_large := _materialised(program, fused) - forced:
        forced |= too_large
        fused, block = _plan(program, isa, forced, spread=False)
    _refuse_materialised(program, fused)

    plans, blocks = [fused], [block]
    if any(nest.may_starve for nest in fused.nests):
        spread, block = _plan(program, isa, forced, spread=True)
        if not _materialised(program, spread):
            plans.append(spread)
            blocks.append(block)
    sharing = shareable(
        program, lambda source, target: all(may_share(each, source, target) for each in blocks)
    )
    return Schedule(program, tuple(plans), sharing)


def schedule_guards(program: Program, isa: InstructionSet) -> Schedule:
    """Only the tests that must pass before a passthrough body runs."""
    tests = normalise(replace(program, statements=()))
    context = _context(tests)
    stages = _lower(checked_statements(tests), context)
    nests = schedule_nests(stages, isa, context, starving=set())
    return Schedule(program, (Plan(nests, context.buffers, context.derived),), {})


def _plan(program: Program, isa: InstructionSet, forced: Set[str], spread: bool) -> tuple[Plan, Block]:
    context = replace(_context(program), spreads=spread)
    statements = checked_statements(program)
    statements = inline_workspaces(statements, context, forced)
    statements = _separate(statements, context)
    statements, column_sums = (statements, {}) if spread else separate_column_sums(statements, context)
    stages = assign_storage(_lower(statements, context), context)
    fused = (
        [fuse_inside(s, context.buffers) for s in stages] if spread else fuse_stages(stages, context.buffers)
    )
    starving = set() if spread else _starving(statements, stages, fused, context)
    starving.update(column_sum.source for column_sum in column_sums.values())
    stages = shrink_workspaces(join_column_sums(fused, column_sums, context), context)
    nests = schedule_nests(stages, isa, context, starving)

    used = {name for nest in nests for name in effects(nest.block).buffers}
    buffers = {name: buffer for name, buffer in context.buffers.items() if name in used}
    return Plan(nests, buffers, context.derived), tuple(step for stage in stages for step in stage.block)


def _context(program: Program) -> Context:
    context = Context.of(program)
    return replace(context, facts=context.facts.with_symbols(BATCH_RUN))


def checked_statements(program: Program) -> list[Statement]:
    """The statements of a normal program, among the tests that they and its declarations need."""
    body: list[Statement] = [requirement_guard(r.condition, r.source.text) for r in program.requirements]
    for statement in program.computed:
        made = tensors_written(statement)
        body += (statement, *(capacity_guard(size) for size in counted_sizes(program) if size.name in made))
    return [*(program.guards or ()), *body]


def _separate(statements: Sequence[Statement], context: Context) -> list[Statement]:
    """Products and the parts of long reductions become statements of their own."""
    result: list[Statement] = []
    for statement in statements:
        if not isinstance(statement, ir.Define):
            result.append(statement)
            continue
        for define in separate_products(statement, context):
            result += split_reductions(define, context) if context.spreads or not define.indices else [define]
    return result


def _lower(statements: Sequence[Statement], context: Context) -> list[Stage]:
    initial_buffers(context)
    stages, position = [], 0
    while position < len(statements):
        band = [] if context.spreads else find_band(statements, position, context)
        stages.append(
            lower_band(band, statements, context) if band else _stage(statements[position], context)
        )
        position += len(band) or 1
    return stages


def _stage(statement: Statement, context: Context) -> Stage:
    sources = statement.sources if isinstance(statement, Guard) else (statement.source.text,)
    if isinstance(statement, ir.Define) and (product := find_product(statement, context)):
        block, shape = tiler_for(statement, product, context).nest()
        return Stage(block, sources, products=(shape,))
    peeled = peel_edges(statement, context.facts) if isinstance(statement, ir.Define) else statement
    block = Lowering(context.tensors, context.facts, context.fresh).statement(peeled)
    carried = statement.carried if isinstance(statement, ir.Loop) else ()
    return Stage(block, sources, carried, is_guard=isinstance(statement, Guard))


def _starving(
    statements: Sequence[Statement], apart: Sequence[Stage], fused: Sequence[Stage], context: Context
) -> set[str]:
    """The statements that have more parallelism when they are split, or not fused."""

    def depth(stage: Stage) -> int:
        return len(carve_grid(stage.block, context)[1])

    depths = {source: depth(stage) for stage in fused for source in stage.sources}
    defines = (
        statement for statement in statements if isinstance(statement, ir.Define) and statement.indices
    )
    split = {define.source.text for define in defines if worth_splitting(define, context)}
    split.update(source for stage in apart if stage.products[1:] for source in stage.sources)
    return split | {source for stage in apart for source in stage.sources if depth(stage) > depths[source]}


def _materialised(program: Program, plan: Plan) -> set[str]:
    """The values of `materialize: false` workspaces that the plan stores in full."""
    forbidden = {port.name for port in program.signature.workspaces if not port.materialize}
    stored = (name for name, buffer in plan.buffers.items() if buffer.home is Home.SHARED and buffer.shape)
    return {name for name in stored if spelling(name) in forbidden}


def _refuse_materialised(program: Program, plan: Plan) -> None:
    stored = {spelling(name) for name in _materialised(program, plan)}
    if stored:
        raise SpecError(
            Diagnostic(
                port.location,
                f"workspace `{port.name}` has `materialize: false`, but it must be stored in full: it is read"
                " in another order than it is written, and a loop, a recurrence or a checked index keeps it"
                " from being recomputed",
                "read it only at the position where it is written, or remove `materialize: false`",
            )
            for port in program.signature.workspaces
            if port.name in stored
        )
