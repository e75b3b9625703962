"""Splits long reductions with few results into parts, so that they fill the device.

    y[r] = sum(x[r, k] for k in range(K))
becomes
    partial[r, p] = sum(x[r, k] for k in range(p * length, min((p + 1) * length, K)))
    y[r] = sum(partial[r, p] for p in range(parts))

The parts depend on sizes alone, so a call gives the same bits every time.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opkiln.ir.checks import Guard
from opkiln.ir.construct import (
    ceil_divide,
    floor_divide,
    maximum,
    minimum,
    minus,
    product,
)
from opkiln.ir.expressions import Expr, Reduce, Var
from opkiln.ir.statements import Define, Source
from opkiln.ir.traverse import free_vars, loads, replace_all, unconditional
from opkiln.loops.context import PlanContext
from opkiln.passes.split import Cut, split, split_reductions, splittable

# Rows are taken by teams, and columns by threads: how many of either are wanted, and the least work of each.
_TEAMS, _TEAM_TERMS = 2048, 4096
_COLUMNS, _COLUMN_TERMS = 2**20, 64
_MAX_PARTS = 2**14
_ALIGNMENT = 8  # elements; a part of a row then starts on a whole chunk


def split_define(define: Define, context: PlanContext) -> Iterator[Define]:
    return split_reductions(define, context, lambda *_: True, lambda each, own: _cut_of(each, own, context))


def split_guard(guard: Guard, context: PlanContext) -> Iterator[Define | Guard]:
    """As `split_define`, for a requirement on a total."""
    for define in totals_of(guard, context):
        assert isinstance(define.value, Reduce)
        partial, combined = split(define.value, define, _cut_of(define.value, define, context), context)
        yield partial
        values = tuple(replace_all(value, define.value, combined) for value in guard.failure.values)
        condition = replace_all(guard.condition, define.value, combined)
        guard = replace(guard, condition=condition, failure=replace(guard.failure, values=values))
    yield guard


def totals_of(guard: Guard, context: PlanContext) -> list[Define]:
    """The reductions of a requirement that can be split, each as a statement."""
    found = dict.fromkeys(node for node in unconditional(guard.condition) if isinstance(node, Reduce))
    source = Source("\n".join(guard.sources), context.program.signature.location)
    defines = (
        Define(context.new_tensor("total", reduction.dtype, ()).name, (), reduction, source)
        for reduction in ([] if guard.ranges else found)
    )
    return [define for define in defines if splittable(define, context)]


def cut(
    length: Expr, inner: Sequence[Expr], results: Sequence[Expr], is_row: bool, context: PlanContext
) -> tuple[Var, Var]:
    """How many parts `length` is cut into, and the length of each. `inner` are the axes summed within it."""
    wanted, least = (_TEAMS, _TEAM_TERMS) if is_row else (_COLUMNS, _COLUMN_TERMS)
    useful = minimum(floor_divide(product([length, *inner]), least), _MAX_PARTS)
    parts = maximum(minimum(floor_divide(wanted, maximum(product(results), 1)), useful), 1)
    unit = 1 if inner else _ALIGNMENT
    span = context.derive(
        "part_length", product([maximum(ceil_divide(length, product([parts, unit])), 1), unit])
    )
    return context.derive("parts", maximum(ceil_divide(length, span), 1)), span


def _cut_of(reduction: Reduce, define: Define, context: PlanContext) -> Cut:
    shape = context.tensors[define.target].shape
    first, *others = reduction.ranges
    lengths = (minus(span.stop, span.start) for span in others)
    inner = [maximum(length, 0) for length in lengths if context.facts.is_symbolic(length)]
    length = maximum(minus(first.stop, first.start), 0)
    parts, span = cut(length, inner, shape, not _reduces_columns(reduction, define), context)
    return Cut(parts, span, len(shape))


def _reduces_columns(reduction: Reduce, define: Define) -> bool:
    summed = {span.var for span in reduction.ranges}
    moving = (load for load in loads(reduction.value) if free_vars(load) & summed)
    return any(free_vars(load.indices[-1]) & set(define.indices) for load in moving)
