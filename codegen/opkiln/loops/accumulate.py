"""Spells reductions out as assignments.

    total = empty_sum(); for k: accumulate(total, a[k] * b[k])
becomes
    total = 0.0; for k: total = mul_add(a[k], b[k], total)
"""

from collections.abc import Callable
from dataclasses import dataclass

from opkiln.ir.checks import Error, Failure
from opkiln.ir.construct import COMBINERS, all_of, call, integer, less, negation
from opkiln.ir.expressions import FALSE, TRUE, Apply, Cast, Expr, Reducer, Select, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.traverse import substitute
from opkiln.loops.effects import effects
from opkiln.loops.steps import (
    Accumulate,
    Assign,
    Begin,
    Block,
    Check,
    Declare,
    Loop,
    Step,
    loops_in,
    map_blocks,
    transform_block,
    walk_block,
)
from opkiln.spec.dtypes import DType

LANE_INDEX = DType.INT32  # positions in lanes: half the width of int64 gives twice the lanes
LANE_INDEX_LIMIT = int(LANE_INDEX.highest)


def spell_out_reductions(block: Block, fresh: NameSupply, in_lanes: bool = False) -> Block:
    steps = list(block)
    for begin in (step for step in block if isinstance(step, Begin)):
        steps.remove(begin)
        user = next(n for n, step in enumerate(steps) if begin.var in effects([step]).accumulated)
        steps[user : user + 1] = _reduction(begin, steps[user], fresh, in_lanes)

    def inside(step: Step) -> Step:
        is_vector = isinstance(step, Loop) and step.vector is not None
        return map_blocks(step, lambda inner: spell_out_reductions(inner, fresh, in_lanes or is_vector))

    return tuple(map(inside, steps))


def combined(reducer: Reducer, total: Var, term: Expr) -> Assign:
    if reducer is Reducer.SUM and term.dtype.is_float and isinstance(term, Apply) and term.function == "mul":
        return Assign(total, call("mul_add", *term.operands, total))
    return Assign(total, call(COMBINERS[reducer], total, term))


def redirected(block: Block, var: Var, update: Callable[[Accumulate], list[Step]]) -> Block:
    return transform_block(block, lambda s: update(s) if isinstance(s, Accumulate) and s.var == var else [s])


@dataclass(frozen=True)
class Search:
    """The state of an `argmax` or `argmin`. Where `is_first` holds, any term wins."""

    reducer: Reducer
    best: Var
    index: Var
    is_first: Expr
    is_chain: bool = False  # nothing else hides the wait for `best`, so it must not wait for `wins`

    def update(self, value: Expr, position: Expr, fresh: NameSupply) -> list[Step]:
        term, wins = fresh.var("term", self.best.dtype), fresh.var("wins", DType.BOOL)
        beats, extreme = self._beats(term), call(COMBINERS[self.reducer], self.best, term)
        return [
            Declare(term, value),
            Declare(wins, beats if self.is_first == FALSE else call("or", beats, self.is_first)),
            Assign(self.best, extreme if self.is_chain else Select(wins, term, self.best)),
            Assign(self.index, Select(wins, position, self.index)),
        ]

    def _beats(self, term: Var) -> Expr:
        """The first NaN beats everything, and an equal term does not."""
        better, no_better = ("gt", "le") if self.reducer is Reducer.ARGMAX else ("lt", "ge")
        if not term.dtype.is_float:
            return call(better, term, self.best)
        return call("and", negation(call(no_better, term, self.best)), call("eq", self.best, self.best))


def _reduction(begin: Begin, user: Step, fresh: NameSupply, in_lanes: bool) -> Block:
    if isinstance(user, Accumulate):
        return (Declare(begin.var, user.value),)
    if begin.reducer.finds_index:
        return _search(begin, user, fresh, in_lanes)
    loop = redirected((user,), begin.var, lambda step: [combined(begin.reducer, begin.var, step.value)])
    return (Declare(begin.var, begin.term), *loop)


def _search(begin: Begin, user: Step, fresh: NameSupply, in_lanes: bool) -> Block:
    """`user` is the loop, or a choice between forms of it."""
    loop = next(loop for loop in loops_in([user]) if begin.var in effects([loop]).accumulated)
    own = next(step for step in walk_block([loop]) if isinstance(step, Accumulate) and step.var == begin.var)
    assert own.position
    is_narrow = in_lanes and isinstance(own.position, Var)
    best, index = (
        fresh.var("best", begin.term.dtype),
        fresh.var("best_index", LANE_INDEX if is_narrow else DType.INT64),
    )
    setup: list[Step] = [*(_position_limit(begin, loop) if is_narrow else ()), Declare(best, begin.term)]
    start: Expr = integer(-1)
    search, seen = Search(begin.reducer, best, index, FALSE), []
    if host := next((inner for inner in loops_in([loop]) if own in inner.body), None):
        # With no filter, the first position holds until a better one comes.
        start = Select(less(loop.start, loop.stop), substitute(own.position, {host.var: loop.start}), start)
    else:
        is_first = fresh.var("is_first", DType.BOOL)
        setup.append(Declare(is_first, TRUE))
        search, seen = Search(begin.reducer, best, index, is_first), [Assign(is_first, FALSE)]

    def cast(value: Expr, dtype: DType) -> Expr:
        return Cast(value, dtype) if is_narrow else value

    update = [*search.update(own.value, cast(own.position, LANE_INDEX), fresh), *seen]
    body = redirected((user,), begin.var, lambda _: update)
    return (
        *setup,
        Declare(index, cast(start, LANE_INDEX)),
        *body,
        Declare(begin.var, cast(index, DType.INT64)),
    )


def _position_limit(begin: Begin, loop: Loop) -> list[Step]:
    fits = all_of([less(-LANE_INDEX_LIMIT, loop.start), less(loop.stop, LANE_INDEX_LIMIT)])
    message = f"this {begin.reducer} is limited to positions below 2**31; its range is {{}} to {{}}"
    return [] if fits == TRUE else [Check(fits, Failure(Error.VALUE, message, (loop.start, loop.stop)))]
