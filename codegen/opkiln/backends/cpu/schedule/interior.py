"""Index-set splitting: finds the part of a vector loop in which its tests on indices need no masks.

    for j in range(W), 8 lanes: y[j] = x[j - 1] if j > 0 else 0
becomes
    for j in range(W), 8 lanes, unmasked in range(1, W): y[j] = x[j - 1] if j > 0 else 0
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

from opkiln.backends.cpu.schedule.counts import MODEST, Counts
from opkiln.backends.cpu.schedule.lanes import Lanes
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import (
    all_of,
    canonical,
    ceil_divide,
    floor_divide,
    less,
    maximum,
    minimum,
    minus,
    plus,
)
from opkiln.ir.expressions import Apply, Expr, Select, Var
from opkiln.ir.facts import ATTR_LIMIT, Facts, slacks
from opkiln.ir.traverse import children, free_vars, loads, substitute, walk
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects
from opkiln.loops.steps import Block, Check, If, Loop, Step, loops_in, transform_block, walk_block


def find_interiors(block: Block, context: PlanContext) -> Block:
    counts = Counts.of(block, context)

    def visit(step: Step) -> list[Step]:
        if isinstance(step, Loop) and step.vector:
            return [_with_interior(step, context.facts, counts)]
        return [step]

    return transform_block(block, visit)


def _with_interior(loop: Loop, facts: Facts, counts: Counts) -> Loop:
    assert loop.vector
    lows, highs = [loop.start], [loop.stop]
    assumed: dict[Expr, bool] = {}
    unlimited: dict[Expr, None] = {}
    for comparison in _index_tests(loop):
        slack, outcome = _usual_side(comparison, loop)
        parts = _least(slack, loop, facts, counts)
        if parts is None or any(abs(n) > ATTR_LIMIT for part in parts for _, n in part.terms):
            continue
        factor, rest = parts
        if facts.proves(factor - 1):
            lows.append(ceil_divide(-rest, factor))
        elif facts.proves(-factor - 1):
            highs.append(plus(floor_divide(rest, -factor), 1))
        else:
            continue
        assumed[comparison] = outcome
        unlimited |= {atom: None for atom in factor.atoms + rest.atoms if atom not in counts}
    modest = frozenset(test for test in assumed if all(map(counts.is_modest, children(test))))
    if not assumed:
        return loop
    low, high = reduce(maximum, dict.fromkeys(lows)), reduce(minimum, dict.fromkeys(highs))
    # With a huge attr or element, such as `sys.maxsize` for "no limit", these bounds would wrap around.
    is_exact = all_of(test for atom in unlimited for test in (less(-MODEST, atom), less(atom, MODEST)))
    interior = low, Select(is_exact, high, minimum(loop.start, loop.stop)) if unlimited else high
    return replace(
        loop, vector=replace(loop.vector, interior=interior, assumed=tuple(assumed.items()), modest=modest)
    )


def _index_tests(loop: Loop) -> Iterator[Apply]:
    lanes = Lanes(loop)
    for step in walk_block(loop.body):
        for node in walk(step.condition) if isinstance(step, If | Check) else ():
            if (
                isinstance(node, Apply)
                and lanes.compares_indices(node)
                and lanes.varies(node)
                and not any(loads(node))
            ):
                yield node


def _usual_side(comparison: Apply, loop: Loop) -> tuple[Polynomial, bool]:
    """A polynomial that is at least 0 for most of the loop, and what the comparison gives there."""
    slack = slacks(
        Apply("le" if comparison.function in ("eq", "ne") else comparison.function, comparison.operands)
    )[0]
    factor, rest = slack.linear_in(loop.var) or (Polynomial(), slack)
    rises = (factor.constant or 1) > 0
    is_near_start = rest.constant is not None
    if comparison.function in ("eq", "ne"):
        return (slack if rises == is_near_start else -slack) - 1, comparison.function == "ne"
    return (-slack - 1, False) if is_near_start and not rises and abs(rest.offset) < 8 else (slack, True)


def _least(
    slack: Polynomial, loop: Loop, facts: Facts, counts: Counts
) -> tuple[Polynomial, Polynomial] | None:
    """`(factor, rest)` of the loop's index, with each inner index at its worst."""
    for inner in reversed(loops_in(loop.body)):
        if inner.var not in slack.variables:
            continue
        if _never_falls(slack, inner.var, facts, counts):
            worst = inner.start
        elif _never_falls(-slack, inner.var, facts, counts):
            worst = minus(inner.stop, 1)
        else:
            return None
        slack = Polynomial.of(canonical(substitute(slack.expr, {inner.var: worst})))
    parts = slack.linear_in(loop.var)
    inside = effects([loop])
    if parts is None or any(inside.changes(part.expr) or any(loads(part.expr)) for part in parts):
        return None
    return parts


def _never_falls(value: Polynomial, var: Var, facts: Facts, counts: Counts) -> bool:
    """As `var` grows."""
    for atom in (atom for atom in value.atoms if var in free_vars(atom)):
        parts = value.split(atom)
        if parts is None or var in parts[0].variables:
            return False
        match atom:
            case Var():
                holds = facts.proves(parts[0])
            case Apply("floordiv", (dividend, divisor)) if atom in counts and parts[0].constant:
                signed = Polynomial.of(dividend) * (1 if parts[0].constant > 0 else -1)
                is_plain = var not in free_vars(divisor) and facts.proves(Polynomial.of(divisor) - 1)
                holds = is_plain and _never_falls(signed, var, facts, counts)
            case _:
                holds = False
        if not holds:
            return False
    return True
