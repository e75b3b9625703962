"""Finds the part of a vector loop in which its tests on indices all come out one way, and need no masks."""

from collections.abc import Iterator, Set
from dataclasses import replace
from functools import reduce

from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import all_of, call, ceil_divide, floor_divide, less, maximum, minimum, plus
from opkiln.ir.expressions import ONE, ZERO, Apply, Expr, Select, Var
from opkiln.ir.facts import ATTR_LIMIT, Facts, slacks
from opkiln.ir.traverse import children, free_vars, loads, walk
from opkiln.schedule.effects import effects
from opkiln.schedule.lanes import Lanes
from opkiln.schedule.steps import Block, Check, If, Loop, Step, loops_in, transform_block, walk_block

_MODEST = 2**30


def find_interiors(block: Block, facts: Facts, limited_attrs: Set[Var]) -> Block:
    unlimited_attrs = facts.attrs - limited_attrs
    indices = {
        loop.var
        for loop in loops_in(block)
        if loop.start == ZERO or not free_vars(loop.start) & unlimited_attrs
    }
    counts: set[Expr] = {*(facts.symbols - unlimited_attrs), *indices}

    def visit(step: Step) -> list[Step]:
        return [_with_interior(step, facts, counts) if isinstance(step, Loop) and step.vector else step]

    return transform_block(block, visit)


def _with_interior(loop: Loop, facts: Facts, counts: Set[Expr]) -> Loop:
    assert loop.vector
    lows, highs = [loop.start], [loop.stop]
    assumed: dict[Expr, bool] = {}
    unlimited: dict[Expr, None] = {}
    for comparison in _index_tests(loop):
        slack, outcome = _usual_side(comparison, loop)
        parts = _least(slack, loop)
        if parts is None or any(abs(n) > ATTR_LIMIT for part in parts for _, n in part.terms):
            continue
        factor, rest = parts
        if facts.proves(factor - 1):
            lows.append(_unless_one(factor, ceil_divide(-rest, factor), (-rest).expr))
        elif facts.proves(-factor - 1):
            highs.append(plus(_unless_one(-factor, floor_divide(rest, -factor), rest.expr), 1))
        else:
            continue
        assumed[comparison] = outcome
        unlimited |= {atom: None for atom in factor.atoms + rest.atoms if atom not in counts}
    modest = frozenset(test for test in assumed if all(_is_modest(side, counts) for side in children(test)))
    if not assumed:
        return loop
    low, high = reduce(maximum, dict.fromkeys(lows)), reduce(minimum, dict.fromkeys(highs))
    # With a huge attr or element, such as `sys.maxsize` for "no limit", these bounds would wrap around.
    is_exact = all_of(test for atom in unlimited for test in (less(-_MODEST, atom), less(atom, _MODEST)))
    interior = low, Select(is_exact, high, loop.start) if unlimited else high
    return replace(
        loop, vector=replace(loop.vector, interior=interior, assumed=tuple(assumed.items()), modest=modest)
    )


def _is_modest(value: Expr, counts: Set[Expr]) -> bool:
    polynomial = Polynomial.of(value)
    is_small = all(abs(factor) < _MODEST and len(atoms) <= 2 for atoms, factor in polynomial.terms)
    return is_small and set(polynomial.atoms) <= counts


def _unless_one(divisor: Polynomial, quotient: Expr, dividend: Expr) -> Expr:
    """A stride is usually 1, and a division would cost as much as a short row."""
    return quotient if divisor.constant else Select(call("eq", divisor.expr, ONE), dividend, quotient)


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


def _least(slack: Polynomial, loop: Loop) -> tuple[Polynomial, Polynomial] | None:
    """`(factor, rest)` of the loop's index, with each inner index at its worst."""
    for inner in reversed(loops_in(loop.body)):
        parts = slack.linear_in(inner.var)
        if parts is None or parts[0].constant is None:
            return None
        slack = parts[1] + parts[0] * (
            inner.start if parts[0].constant > 0 else Polynomial.of(inner.stop) - 1
        )
    parts = slack.linear_in(loop.var)
    inside = effects([loop])
    if parts is None or any(inside.changes(part.expr) or any(loads(part.expr)) for part in parts):
        return None
    return parts
