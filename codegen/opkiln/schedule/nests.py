"""Turns fused stages into nests for one instruction set."""

from collections.abc import Sequence, Set
from dataclasses import replace
from functools import reduce

from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import call, constant, negation, plus
from opkiln.ir.expressions import Cast, Expr, Var
from opkiln.schedule import cost
from opkiln.schedule.accumulate import spell_out_reductions
from opkiln.schedule.borders import peel_borders
from opkiln.schedule.context import Context
from opkiln.schedule.dead import remove_dead_steps
from opkiln.schedule.effects import effects
from opkiln.schedule.grid import GridAxis, carve_grid, fit_grid, footprints
from opkiln.schedule.hoist import hoist_invariants
from opkiln.schedule.interior import find_interiors
from opkiln.schedule.narrow import for_small_attrs, narrow_integers
from opkiln.schedule.owners import find_scatter, share_by_owner
from opkiln.schedule.partials import add_partials
from opkiln.schedule.phases import split_phases
from opkiln.schedule.plan import Nest
from opkiln.schedule.recurrences import forward_previous, interleave_chains
from opkiln.schedule.registers import give_lanes_buffers, shape_vector_loops
from opkiln.schedule.short_rows import find_short_rows, with_own_buffers
from opkiln.schedule.speculate import speculate_sums
from opkiln.schedule.steps import Block, If, Loop, loops_in
from opkiln.schedule.storage import Stage
from opkiln.schedule.streams import delay_stores, prefetch_next_rows
from opkiln.schedule.vectorize import choose_vector_loops
from opkiln.schedule.windows import mark_long_sums
from opkiln.spec.dtypes import DType
from opkiln.targets.isa import InstructionSet


def schedule_nests(
    stages: Sequence[Stage], isa: InstructionSet, context: Context, starving: Set[str]
) -> tuple[Nest, ...]:
    """`starving` are the statements that another plan would share out better."""
    return tuple(_nest(stage, isa, context, starving) for stage in _join_straight_lines(stages))


def _join_straight_lines(stages: Sequence[Stage]) -> list[Stage]:
    joined: list[Stage] = []
    for stage in stages:
        if joined and not loops_in(joined[-1].block + stage.block):
            joined[-1] = Stage(joined[-1].block + stage.block, joined[-1].sources + stage.sources)
        else:
            joined.append(stage)
    return joined


def _nest(stage: Stage, isa: InstructionSet, context: Context, starving: Set[str]) -> Nest:
    whole = mark_long_sums(narrow_integers(remove_dead_steps(stage.block)), context)
    plain, axes = _share_out(whole, context)
    scalar = split_phases(forward_previous(plain, context), context)
    general = scalar
    small = None if effects(scalar).private else for_small_attrs(scalar, context.facts.attrs)
    scalar = small.block if small else scalar
    chosen = choose_vector_loops(scalar, isa.vector_bytes, _grid_trips(axes, context))
    narrow = None if stage.products or context.spreads else _narrow_form(scalar, chosen, axes, isa, context)

    block = shape_vector_loops(chosen, isa, context)
    block = interleave_chains(block)
    block = prefetch_next_rows(block, context)
    block = delay_stores(block, context)
    block = speculate_sums(block, context.fresh)
    block = _finish(block, axes, context)
    grid = fit_grid(axes, block)
    choice = replace(narrow, otherwise=block) if narrow else None
    body = (choice,) if choice else block
    if small:
        wide = choose_vector_loops(general, isa.vector_bytes, _grid_trips(axes, context))
        wide = _finish(give_lanes_buffers(wide, context), axes, context)
        body = (If(small.condition, body), If(negation(small.condition), wide, is_rare=True))
    return Nest(
        body,
        grid,
        _work(stage, whole if axes and axes[0].rescans else plain, block, axes, isa, context),
        footprints(plain, block, grid, context),
        stage.sources,
        stage.products,
        may_starve=not starving.isdisjoint(stage.sources),
        short_form=choice,
    )


def _narrow_form(
    scalar: Block, chosen: Block, axes: list[GridAxis], isa: InstructionSet, context: Context
) -> If | None:
    if not (short := find_short_rows(chosen, axes, context)):
        return None
    block = choose_vector_loops(scalar, isa.vector_bytes, _grid_trips(axes, context) | short.trips)
    if block == chosen:
        return None
    block = give_lanes_buffers(with_own_buffers(block, short, context), context)
    return If(short.condition, _finish(block, axes, context))


def _finish(block: Block, axes: list[GridAxis], context: Context) -> Block:
    block = add_partials(block, context.fresh)
    block = spell_out_reductions(block, context.fresh)
    block = hoist_invariants(block, {axis.var for axis in axes}, context.fresh)
    block = remove_dead_steps(block)
    block = find_interiors(block, context)
    return peel_borders(block, context)


def _share_out(block: Block, context: Context) -> tuple[Block, list[GridAxis]]:
    carved, axes = carve_grid(block, context)
    is_outermost = any(isinstance(step, Loop) and step.var == axis.var for step in block for axis in axes)
    scatter = None if is_outermost else find_scatter(block, context)
    return ((share_by_owner(scatter, context),), [scatter.owners]) if scatter else (carved, axes)


def _grid_trips(axes: list[GridAxis], context: Context) -> dict[Var, float]:
    # A reduction is cut into parts only when it has few results.
    has_parts = any(axis.extent in context.part_counts for axis in axes)
    guess = cost.SHORT_TRIP if has_parts else None
    known = {axis.var: trips for axis in axes if (trips := Polynomial.of(axis.extent).constant or guess)}
    return known | dict.fromkeys(context.short_loops, cost.SHORT_TRIP)


def _work(
    stage: Stage, plain: Block, block: Block, axes: list[GridAxis], isa: InstructionSet, context: Context
) -> Expr:
    if stage.products:
        terms = Cast(reduce(plus, (shape.terms_in_task for shape in stage.products)), DType.FLOAT64)
        return call("mul", terms, constant(stage.products[0].dtype.bytes / isa.vector_bytes, DType.FLOAT64))
    lanes = [loop.vector.lanes for loop in loops_in(block) if loop.vector]
    work = cost.work(plain, context.facts, {axis.var for axis in axes}, speedup=min(lanes, default=1))
    return call("div", work, Cast(axes[0].extent, DType.FLOAT64)) if axes and axes[0].rescans else work
