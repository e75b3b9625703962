"""Loop unswitching: a window that lies inside its tensor runs without its tests.

    for c, 8 lanes: y[i, c] = sum(x[i + p - 1, c] for p in range(3) if 0 <= i + p - 1 < H)
becomes
    if 1 <= i < H - 1: for c, 8 lanes: y[i, c] = sum(x[i + p - 1, c] for p in range(3))
    else: the same as before

These are the tests that all lanes share, as with channels last. `interior` takes those that differ.
"""

from dataclasses import replace

from opkiln.backends.cpu.schedule.borders import decided
from opkiln.backends.cpu.schedule.counts import Counts
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import all_of, conjuncts, less, minus
from opkiln.ir.expressions import FALSE, ONE, Apply, Expr
from opkiln.ir.facts import slacks
from opkiln.ir.traverse import loads
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects
from opkiln.loops.steps import Block, If, Loop, Step, known_length, loops_in, transform_block, walk_block

_WIDEST_WINDOW = 11


def unswitch_windows(block: Block, context: PlanContext) -> Block:
    counts = Counts.of(block, context)

    def visit(step: Step) -> list[Step]:
        if not (isinstance(step, Loop) and step.vector):
            return [step]
        tests = (
            part
            for each in walk_block(step.body)
            if isinstance(each, If)
            for part in conjuncts(each.condition)
        )
        found = {test: always for test in tests if (always := _at_every_tap(test, step, counts))}
        if not found or (is_inside := all_of(found.values())) == FALSE:
            return [step]
        return [If(is_inside, (replace(step, body=decided(step.body, dict.fromkeys(found, True))),), (step,))]

    return transform_block(block, visit)


def _at_every_tap(test: Expr, loop: Loop, counts: Counts) -> Expr | None:
    """When an inequality holds for all of the window that it slides along, if `loop` does not change that."""
    if (
        not isinstance(test, Apply)
        or len(slacks(test)) != 1
        or any(loads(test))
        or not all(map(counts.is_modest, test.operands))
    ):
        return None
    (slack,) = (whole,) = slacks(test)
    for tap in loops_in(loop.body):
        parts, length = slack.linear_in(tap.var), known_length(tap)
        if parts and (step := parts[0].constant) and length and length <= _WIDEST_WINDOW and tap.step == ONE:
            slack = slack.replace({tap.var: Polynomial.of(tap.start if step > 0 else minus(tap.stop, 1))})
    return None if slack == whole or effects([loop]).changes(slack.expr) else less(-1, slack)
