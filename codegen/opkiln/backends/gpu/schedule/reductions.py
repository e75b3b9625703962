"""Lowers reductions to assignments within a thread, and to a butterfly all-reduce across a team.

    top = max(x[d] for d in range(D))
becomes
    top = -inf
    for d in range(member, D, team):
        top = max(top, x[d])
    for round in range(log2(team)):
        top = max(top, exchange(top, round))
"""

from collections.abc import Sequence
from dataclasses import dataclass

from opkiln.backends.gpu.schedule.model import ROUND
from opkiln.ir.construct import COMBINERS, call, constant, integer, less, minus, negation, plus
from opkiln.ir.expressions import Expr, Reducer, Select, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.traverse import substitute
from opkiln.loops.accumulate import combined
from opkiln.loops.effects import effects
from opkiln.loops.steps import (
    Accumulate,
    Assign,
    Begin,
    Block,
    Declare,
    Loop,
    Step,
    known_length,
    loops_in,
    map_blocks,
    transform_block,
    walk_block,
)

_SHORT_SUM = 16  # terms; a sum of so few needs no compensation


@dataclass(frozen=True)
class LoweredReduction:
    """A reduction in four parts. `update` stands in place of its `Accumulate`."""

    var: Var
    start: Block
    update: Block
    join: Block
    finish: Block = ()


def lower_reductions(block: Block, fresh: NameSupply) -> Block:
    """For a thread that runs all of `block` by itself."""
    begun: list[Begin] = []
    steps: list[Step] = []
    for step in block:
        if isinstance(step, Begin):
            begun.append(step)
            continue
        own = [
            lower_reduction(begin, step, fresh, is_short=begin.is_contraction)
            for begin in used_by(step, begun)
        ]
        steps += (part for reduction in own for part in reduction.start)
        steps += (map_blocks(s, lambda inner: lower_reductions(inner, fresh)) for s in updated((step,), own))
        steps += (part for reduction in own for part in reduction.finish)
    return tuple(steps)


def used_by(step: Step, begun: Sequence[Begin]) -> list[Begin]:
    accumulated = effects([step]).accumulated if begun else set()
    return [begin for begin in begun if begin.var in accumulated]


def updated(block: Block, reductions: Sequence[LoweredReduction]) -> Block:
    updates = {reduction.var: reduction.update for reduction in reductions}

    def rewrite(step: Step) -> Block:
        return updates.get(step.var, (step,)) if isinstance(step, Accumulate) else (step,)

    return transform_block(block, rewrite) if updates else block


def lower_reduction(begin: Begin, loop: Step, fresh: NameSupply, is_short: bool) -> LoweredReduction:
    """A float sum is compensated, unless it `is_short` or need be no more accurate than a contraction."""
    assert isinstance(loop, Loop)
    own = next(s for s in walk_block([loop]) if isinstance(s, Accumulate) and s.var == begin.var)
    if begin.reducer.finds_index:
        return _search(begin, own, loop, fresh)
    total, other = begin.var, fresh.var("other", begin.var.dtype)
    join = exchange(other, total), Assign(total, call(COMBINERS[begin.reducer], total, other))
    start = Declare(total, begin.term)
    if begin.reducer is not Reducer.SUM or not total.dtype.is_float or is_short or _is_short(loop):
        return LoweredReduction(total, (start,), (combined(begin.reducer, total, own.value),), join)

    lost, term, new = (fresh.var(hint, total.dtype) for hint in ("lost", "term", "new_sum"))
    update = (
        Declare(term, call("sub", own.value, lost)),
        Declare(new, call("add", total, term)),
        Assign(lost, call("excess", new, total, term)),
        Assign(total, new),
    )
    return LoweredReduction(total, (start, Declare(lost, constant(0, total.dtype))), update, join)


def exchange(other: Var, own: Var) -> Declare:
    return Declare(other, call("exchange", own, ROUND))


def _is_short(loop: Loop) -> bool:
    terms = 1
    for inner in loops_in([loop]):
        length = known_length(inner)
        terms *= _SHORT_SUM + 1 if length is None else length
    return terms <= _SHORT_SUM


def _search(begin: Begin, own: Accumulate, loop: Loop, fresh: NameSupply) -> LoweredReduction:
    """`found` counts iterations up to the best one, so that the first wins a tie whatever the range is."""
    assert own.position
    best, term, other = (fresh.var(hint, begin.term.dtype) for hint in ("best", "term", "other"))
    found, other_found = fresh.var("found"), fresh.var("other_found")

    def beats(a: Var, b: Var) -> Expr:
        """NaN beats any number, and an equal term does not beat another."""
        better, no_better = ("gt", "le") if begin.reducer is Reducer.ARGMAX else ("lt", "ge")
        if not a.dtype.is_float:
            return call(better, a, b)
        return call("and", negation(call(no_better, a, b)), negation(call("isnan", b)))

    def take(value: Var, place: Expr, condition: Expr) -> Block:
        wins = fresh.var("wins", condition.dtype)
        chosen = Assign(best, Select(wins, value, best)), Assign(found, Select(wins, place, found))
        return Declare(wins, condition), *chosen

    is_empty = less(found, 0)
    update = take(term, minus(loop.var, loop.start), call("or", is_empty, beats(term, best)))
    ties_earlier = call("and", negation(beats(best, other)), less(other_found, found))
    is_better = call("or", is_empty, call("or", beats(other, best), ties_earlier))
    join = take(other, other_found, call("and", less(-1, other_found), is_better))
    position = substitute(own.position, {loop.var: plus(found, loop.start)})
    return LoweredReduction(
        begin.var,
        (Declare(best, begin.term), Declare(found, integer(-1))),
        (Declare(term, own.value), *update),
        (exchange(other, best), exchange(other_found, found), *join),
        (Declare(begin.var, Select(is_empty, integer(-1), position)),),
    )
