"""Strip-mining by a period: a loop that divides its index by a short one becomes a loop for each remainder.

    for i: y[i] = x[i // 2]
becomes
    for phase in range(2): for k: y[2 * k + phase] = x[k]

Upsampling, transposed convolutions and the gradients of strided windows all divide so.
"""

import math
from dataclasses import dataclass

from opkiln.backends.cpu.schedule.counts import Counts
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import call, ceil_divide, integer, less, minimum, minus, plus
from opkiln.ir.expressions import BATCH_INDEX, ONE, TRUE, ZERO, Apply, Expr
from opkiln.ir.traverse import free_vars, transform, walk
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects, is_independent
from opkiln.loops.steps import (
    Block,
    If,
    Loop,
    Step,
    map_expressions,
    own_loads,
    substitute_in,
    transform_block,
    walk_block,
)

_SHARE = 128  # iterations: a thread's share of the loop must leave whole vectors for each remainder
_SHORT_PERIOD = 4
_SHORT_ROW = 16


@dataclass(frozen=True)
class _Division:
    """Of `factor * i + shift`, which cannot wrap around."""

    factor: int
    shift: Polynomial
    divisor: Expr
    quotient: Expr
    remainder: Expr

    @staticmethod
    def of(node: Expr, loop: Loop, counts: Counts) -> "_Division | None":
        match node:
            case Apply("floordiv" | "mod", (dividend, divisor)) if counts.is_modest(dividend):
                parts = Polynomial.of(dividend).linear_in(loop.var)
                if parts and (factor := parts[0].constant):
                    quotient, remainder = (call(name, dividend, divisor) for name in ("floordiv", "mod"))
                    return _Division(factor, parts[1], divisor, quotient, remainder)
        return None

    def step_for(self, period: Expr) -> int | None:
        """How much the quotient grows in each period, if the remainder then comes back."""
        if self.divisor == period:
            return self.factor
        length, divisor = Polynomial.of(period).constant, Polynomial.of(self.divisor).constant
        if length and divisor and length * self.factor % divisor == 0:
            return length * self.factor // divisor
        return None


def split_phases(block: Block, context: PlanContext) -> Block:
    counts = Counts.of(block, context)

    def visit(step: Step) -> list[Step]:
        if isinstance(step, Loop) and (period := _period(step, counts, context)) and _fills_a_row(step):
            return [_split(step, period, counts, context)]
        return [step]

    return transform_block(block, visit)


def _period(loop: Loop, counts: Counts, context: PlanContext) -> Expr | None:
    steps = list(walk_block(loop.body))
    subscripts = [node for step in steps for load in own_loads(step) for node in walk(load)]
    tested = [node for step in steps if isinstance(step, If) for node in walk(step.condition)]
    for node in (*tested, *subscripts):
        if not (division := _Division.of(node, loop, counts)):
            continue
        if (divisor := Polynomial.of(division.divisor).constant) is not None:
            period = divisor // math.gcd(divisor, division.factor)
            if 1 < period <= _SHORT_PERIOD and less(minus(loop.stop, loop.start), _SHORT_ROW) != TRUE:
                return integer(period)
        # An attr that picks the terms and their places is a stride. Any other may be as long as the loop.
        elif division.divisor in context.program.limited_attrs and division.quotient in subscripts:
            is_positive = context.facts.proves(Polynomial.of(division.divisor) - 1)
            if is_positive and division.remainder in tested:
                return division.divisor
    return None


def _fills_a_row(loop: Loop) -> bool:
    inside = effects([loop])
    stores = [indices for accesses in inside.stores.values() for indices in accesses]
    is_along_rows = bool(stores) and all(at and loop.var in free_vars(at[-1]) for at in stores)
    is_plain = loop.step == ONE and loop.var != BATCH_INDEX and not inside.private
    # A test that fails must name the first bad element, so the order of iterations would matter.
    return is_along_rows and is_plain and not inside.can_fail and is_independent(loop)


def _split(loop: Loop, period: Expr, counts: Counts, context: PlanContext) -> Loop:
    phase, turn = context.fresh.var("phase"), context.fresh.var(loop.var.name)
    context.short_loops.add(phase)

    def divided(node: Expr) -> Expr:
        division = _Division.of(node, loop, counts)
        if not division or (step := division.step_for(period)) is None:
            return node
        first = integer(division.shift + Polynomial.of(phase) * division.factor)
        if node == division.remainder:
            return call("mod", first, division.divisor)
        return plus(Polynomial.of(turn) * step, call("floordiv", first, division.divisor))

    body = map_expressions(loop.body, lambda expr: transform(expr, divided))
    body = substitute_in(body, {loop.var: plus(Polynomial.of(period) * turn, phase)})
    turns = Loop(turn, ZERO, ceil_divide(minus(loop.stop, phase), period), body, is_known_independent=True)
    return Loop(phase, loop.start, minimum(plus(loop.start, period), loop.stop), (turns,), granule=_SHARE)
