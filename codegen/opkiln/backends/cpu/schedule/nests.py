"""The passes over each fused stage, in order, which make it a nest for one instruction set."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from functools import reduce

from opkiln.backends.cpu.choose import cost
from opkiln.backends.cpu.choose.short_rows import find_short_rows, with_own_buffers, with_scalar_short_sums
from opkiln.backends.cpu.choose.vectors import worth_vectorising
from opkiln.backends.cpu.choose.windows import mark_long_sums
from opkiln.backends.cpu.schedule.borders import peel_borders
from opkiln.backends.cpu.schedule.chains import cut_chains
from opkiln.backends.cpu.schedule.collapse import collapse_channels
from opkiln.backends.cpu.schedule.grid import carve_grid, fit_grid, footprints
from opkiln.backends.cpu.schedule.interior import find_interiors
from opkiln.backends.cpu.schedule.narrow import for_small_attrs, narrow_integers
from opkiln.backends.cpu.schedule.own_rows import with_own_rows
from opkiln.backends.cpu.schedule.pairs import unroll_pairs
from opkiln.backends.cpu.schedule.partials import add_partials
from opkiln.backends.cpu.schedule.plan import Nest
from opkiln.backends.cpu.schedule.recurrences import forward_previous, interleave_chains
from opkiln.backends.cpu.schedule.registers import give_lanes_buffers, shape_vector_loops
from opkiln.backends.cpu.schedule.scatter import share_by_owner
from opkiln.backends.cpu.schedule.speculate import speculate_sums
from opkiln.backends.cpu.schedule.streams import prefetch_next_rows
from opkiln.backends.cpu.schedule.strided import split_phases
from opkiln.backends.cpu.schedule.tiles import ProductShape, TiledStage
from opkiln.backends.cpu.schedule.unswitch import unswitch_windows
from opkiln.backends.cpu.schedule.vectorise import vectorise
from opkiln.backends.cpu.schedule.wavefront import skew_recurrences
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import call, constant, negation, plus
from opkiln.ir.expressions import FALSE, Cast, Expr, Var
from opkiln.loops.accumulate import spell_out_reductions
from opkiln.loops.context import PlanContext, Variant
from opkiln.loops.dead import remove_dead_steps
from opkiln.loops.effects import effects
from opkiln.loops.hoist import hoist_invariants
from opkiln.loops.reasons import note_dependences, why_one_thread
from opkiln.loops.scatter import GridAxis, find_scatter
from opkiln.loops.stage import Stage
from opkiln.loops.steps import Block, If, Loop, loops_in
from opkiln.spec.dtypes import DType
from opkiln.target.isa import InstructionSet


def schedule_nest(stage: Stage, isa: InstructionSet, context: PlanContext, too_few_tasks: Set[str]) -> Nest:
    """`too_few_tasks` are the statements that another plan would parallelise better."""
    observe, products = context.observe, stage.products if isinstance(stage, TiledStage) else ()
    observe("narrow", whole := mark_long_sums(narrow_integers(remove_dead_steps(stage.block)), context))
    note_dependences(whole, context)
    plain, axes = _parallelise(whole, context)

    trips = {**cost.hinted_trips(whole, context), **_grid_trips(axes, context)}

    def wanted(block: Block, more: Mapping[Var, float]) -> set[Var]:
        return worth_vectorising(block, isa.vector_bytes, {**trips, **more}, context.buffers)

    def vectorised(block: Block, more: Mapping[Var, float]) -> Block:
        return vectorise(block, isa.vector_bytes, wanted(block, more), context)

    def finished(block: Block) -> Block:
        return _finish(give_lanes_buffers(block, context), axes, context)

    observe("parallelise", plain)
    general, own = plain, None if products else with_own_rows(plain, axes, context)
    if own and context.wants("own-rows", axes[0].var.name, axes[0].var in wanted(own, {})):
        observe("own_rows", general := own)
    observe("skew", general := skew_recurrences(general, context))
    observe("forward_previous", general := forward_previous(general, context))
    observe("split_phases", general := split_phases(general, context))
    observe("collapse_channels", general := collapse_channels(general, context))
    observe("unroll_pairs", general := unroll_pairs(general, context))
    small = None if effects(general).private else for_small_attrs(general, context.facts.attrs)
    scalar = small.block if small else general
    observe("vectorise", chosen := vectorised(scalar, {}))
    short_form = None
    short = (
        find_short_rows(chosen, axes, context)
        if context.variant is Variant.FUSED and not isinstance(stage, TiledStage)
        else None
    )
    if short and (across := vectorised(scalar, short.trips)) != chosen:
        short_form = If(short.condition, finished(with_own_buffers(across, short, context)))

    observe(
        "register_tiles", block := shape_vector_loops(with_scalar_short_sums(chosen, context), isa, context)
    )
    observe("interleave_chains", block := interleave_chains(block))
    observe("prefetch", block := prefetch_next_rows(block, context))
    observe("cut_chains", block := cut_chains(block, context))
    observe("speculate", block := speculate_sums(block, context.fresh))
    block = _finish(block, axes, context)
    grid, choice = fit_grid(axes, block), short_form and replace(short_form, otherwise=block)
    body = (choice,) if choice else block
    if small:
        wide = finished(vectorised(general, {}))
        body = (If(small.condition, body), If(negation(small.condition), wide, is_rare=True))
    return Nest(
        body,
        grid,
        _work(products, whole if axes and axes[0].rescans else plain, block, axes, isa, context),
        footprints(plain, block, grid, context),
        stage.sources,
        products,
        may_have_too_few_tasks=any(source.name in too_few_tasks for source in stage.sources),
        is_wasteful=stage.is_wasteful if isinstance(stage, TiledStage) else FALSE,
        short_form=choice,
        serial_loop=None if axes else why_one_thread(whole, context),
    )


def schedule_skeleton(stage: Stage, work: Expr, context: PlanContext) -> Nest:
    """Its loops only repeat calls, whose `work` it has."""
    block = remove_dead_steps(spell_out_reductions(add_partials(stage.block, context.fresh), context.fresh))
    return Nest(block, (), work, footprints(block, block, (), context), stage.sources)


def _finish(block: Block, axes: list[GridAxis], context: PlanContext) -> Block:
    observe, fresh = context.observe, context.fresh
    observe("add_partials", block := add_partials(block, fresh))
    observe("spell_out_reductions", block := spell_out_reductions(block, fresh))
    observe("hoist_invariants", block := hoist_invariants(block, {axis.var for axis in axes}, fresh))
    observe("remove_dead_steps", block := remove_dead_steps(block))
    observe("find_interiors", block := find_interiors(block, context))
    observe("peel_borders", block := peel_borders(block, context))
    observe("unswitch_windows", block := unswitch_windows(block, context))
    return block


def _parallelise(block: Block, context: PlanContext) -> tuple[Block, list[GridAxis]]:
    carved, axes = carve_grid(block, context)
    is_outermost = any(isinstance(step, Loop) and step.var == axis.var for step in block for axis in axes)
    scatter = None if is_outermost else find_scatter(block, context)
    return ((share_by_owner(scatter, context),), [scatter.owners]) if scatter else (carved, axes)


def _grid_trips(axes: list[GridAxis], context: PlanContext) -> dict[Var, float]:
    # A reduction is cut into parts only when it has few results.
    has_parts = any(axis.extent in context.part_counts for axis in axes)
    guess = cost.SHORT_TRIP if has_parts else None
    known = {axis.var: trips for axis in axes if (trips := Polynomial.of(axis.extent).constant or guess)}
    return known | dict.fromkeys(context.short_loops, cost.SHORT_TRIP)


def _work(
    products: Sequence[ProductShape],
    plain: Block,
    block: Block,
    axes: list[GridAxis],
    isa: InstructionSet,
    context: PlanContext,
) -> Expr:
    if products:
        terms = Cast(reduce(plus, (shape.terms_in_task for shape in products)), DType.FLOAT64)
        return call("mul", terms, constant(products[0].dtype.bytes / isa.vector_bytes, DType.FLOAT64))
    lanes = [loop.vector.lanes for loop in loops_in(block) if loop.vector]
    work = cost.work(plain, context, {axis.var for axis in axes}, speedup=min(lanes, default=1))
    return call("div", work, Cast(axes[0].extent, DType.FLOAT64)) if axes and axes[0].rescans else work
