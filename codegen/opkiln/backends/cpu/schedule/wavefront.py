"""Skewing: rows of a recurrence in two dimensions advance side by side, each a little behind the one above.

    for i: for j: a[i, j] = f(a[i - 1, j + 1], a[i, j - 1])
becomes
    for four rows at a time: for t: for r in range(4): j = t - 2 * r; a[i + r, j] = ...

One row waits on each of its own steps. Four keep the CPU busy.
"""

from dataclasses import replace

from opkiln.backends.cpu.choose import unrolling
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import all_of, integer, less, minus, negation, plus, product
from opkiln.ir.expressions import BATCH_INDEX, ONE, ZERO, Const, Expr, Range, Var
from opkiln.ir.intervals import Interval, Intervals
from opkiln.ir.traverse import free_vars
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import breaks, effects, is_independent
from opkiln.loops.steps import (
    Block,
    If,
    Loop,
    Step,
    known_length,
    loops_in,
    map_expressions,
    substitute_in,
    transform_block,
)
from opkiln.passes.folding import fold_decided

_MOST_SKEW = 16


def skew_recurrences(block: Block, context: PlanContext) -> Block:
    def visit(step: Step) -> list[Step]:
        match step:
            case Loop(body=(Loop() as inner,)) if (skew := _skew(step, inner)) and context.wants(
                "skew", step.var.name
            ):
                return [_skewed(step, inner, skew, context)]
        return [step]

    return transform_block(block, visit)


def _skew(outer: Loop, inner: Loop) -> int | None:
    """How far each row must stay behind the one above, if both loops carry only near neighbours."""
    inside, taps = effects([outer]), loops_in(inner.body)
    is_plain = outer.step == inner.step == ONE and outer.var != BATCH_INDEX and not breaks(inner.body)
    is_closed = not (inside.assigned | inside.accumulated) - effects(inner.body).declared
    if not (is_plain and is_closed) or inside.can_fail or inside.private or not all(map(known_length, taps)):
        return None
    if is_independent(outer) or is_independent(inner) or any(map(inside.changes, (inner.start, inner.stop))):
        return None
    ends = {tap.var: Polynomial.of(tap.start).constant for tap in taps}
    offsets = Intervals(
        {
            t.var: Interval(low, low + (known_length(t) or 0) - 1)
            for t in taps
            if (low := ends[t.var]) is not None
        }
    )

    def reach(accesses: list[tuple[Expr, ...]], var: Var) -> int | None:
        """The greatest distance between two of them, on an axis that only `var` and the taps move along."""
        for indices in zip(*accesses, strict=False):
            shifts = [minus(index, var) for index in indices]
            if all(free_vars(shift) <= offsets.known.keys() for shift in shifts):
                return max(offsets(shift).high for shift in shifts) - min(
                    offsets(shift).low for shift in shifts
                )
        return None

    found = [reach(inside.accesses(name), inner.var) for name in inside.stores]
    skew = 1 + max((_MOST_SKEW if distance is None else distance for distance in found), default=_MOST_SKEW)
    return skew if skew <= _MOST_SKEW else None


def _skewed(outer: Loop, inner: Loop, skew: int, context: PlanContext) -> Loop:
    rows = unrolling.WAVEFRONT_ROWS
    first, time, row = (context.fresh.var(hint) for hint in (outer.var.name, inner.var.name, "row"))
    i, j = plus(first, row), minus(time, product([row, skew]))
    is_inside = all_of([less(i, outer.stop), less(minus(inner.start, 1), j), less(j, inner.stop)])
    is_far_inside = all_of(
        [
            less(outer.start, first),
            less(first, minus(outer.stop, rows)),
            less(plus(inner.start, skew * (rows - 1)), time),
            less(time, minus(inner.stop, 1)),
        ]
    )

    def each_row(body: Block) -> Block:
        return (Loop(row, ZERO, integer(rows), substitute_in(body, {outer.var: i, inner.var: j})),)

    steady, guarded = (
        each_row(_away_from_edges(outer, inner, context)),
        each_row((If(is_inside, inner.body),)),
    )
    body = (If(is_far_inside, steady), If(negation(is_far_inside), guarded, is_rare=True))
    steps = replace(inner, var=time, stop=plus(inner.stop, skew * (rows - 1)), body=body)
    context.reasons |= {time: context.reasons.get(inner.var, ""), first: context.reasons.get(outer.var, "")}
    return replace(outer, var=first, step=integer(rows), body=(steps,))


def _away_from_edges(outer: Loop, inner: Loop, context: PlanContext) -> Block:
    """The body without the tests for a first or last row or column."""
    spans = (Range(loop.var, plus(loop.start, 1), minus(loop.stop, 1), ONE) for loop in (outer, inner))
    facts = context.facts.within(*spans)

    def taken(step: Step) -> Block:
        if isinstance(step, If) and isinstance(step.condition, Const):
            return step.then if step.condition.value else step.otherwise
        return (step,)

    return transform_block(map_expressions(inner.body, lambda expr: fold_decided(expr, facts)), taken)
