"""Spells reductions out as assignments.

A float sum adds short blocks of terms plainly, and adds the blocks with Kahan's compensation. Its error
therefore does not grow with its length, and it costs next to nothing.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import Error, Failure
from opkiln.ir.construct import (
    COMBINERS,
    Fresh,
    all_of,
    call,
    constant,
    integer,
    less,
    minimum,
    minus,
    negation,
    plus,
    spelling,
)
from opkiln.ir.expressions import FALSE, TRUE, Apply, Cast, Expr, Reducer, Select, Var
from opkiln.ir.traverse import substitute
from opkiln.schedule.effects import effects
from opkiln.schedule.steps import (
    Accumulate,
    Assign,
    Begin,
    Block,
    Check,
    Declare,
    If,
    Loop,
    Partial,
    Step,
    loops_in,
    map_blocks,
    transform_block,
    walk_block,
)
from opkiln.spec.dtypes import DType

BLOCK_TERMS = 32  # added plainly into each accumulator

_INDEX = DType.INT32  # positions in lanes: half the width of int64 gives twice the lanes
_INDEX_LIMIT = int(_INDEX.highest)
_INDEX_BLOCK = 2**30


def spell_out_reductions(block: Block, fresh: Fresh) -> Block:
    begins = {step.var: step for step in walk_block(block) if isinstance(step, Begin)}
    blocker = _Blocker(begins, fresh, _register_tiles(block), set())
    block = transform_block(block, blocker.visit)
    return _Speller(fresh, blocker.compensated).block(block, in_lanes=False)


def _register_tiles(block: Block) -> set[Var]:
    """Contractions that stay in registers. Like BLAS, they do without compensation."""
    loops = [loop for loop in loops_in(block) if loop.vector and not loop.sweeps]
    return {
        s.var for loop in loops for s in walk_block(loop.body) if isinstance(s, Begin) and s.is_contraction
    }


def _own_accumulations(block: Block) -> Iterator[Accumulate]:
    """Those that are not inside a further loop."""
    for step in block:
        if isinstance(step, Accumulate):
            yield step
        elif isinstance(step, If):
            yield from _own_accumulations(step.then + step.otherwise)


def _combined(reducer: Reducer, total: Var, term: Expr) -> Assign:
    if reducer is Reducer.SUM and term.dtype.is_float and isinstance(term, Apply) and term.function == "mul":
        return Assign(total, call("mul_add", *term.operands, total))
    return Assign(total, call(COMBINERS[reducer], total, term))


def _beats(reducer: Reducer, term: Expr, best: Expr) -> Expr:
    """The first NaN beats everything, and an equal term does not."""
    better, no_better = ("gt", "le") if reducer is Reducer.ARGMAX else ("lt", "ge")
    if not term.dtype.is_float:
        return call(better, term, best)
    return call("and", negation(call(no_better, term, best)), call("eq", best, best))


def _keep_best(
    begin: Begin, step: Accumulate, best: Var, index: Var, position: Expr, is_first: Expr, fresh: Fresh
) -> list[Step]:
    term, wins = fresh.var("term", best.dtype), fresh.var("wins", DType.BOOL)
    beats = _beats(begin.reducer, term, best)
    return [
        Declare(term, step.value),
        Declare(wins, beats if is_first == FALSE else call("or", beats, is_first)),
        Assign(best, Select(wins, term, best)),
        Assign(index, Select(wins, position, index)),
    ]


@dataclass
class _Blocker:
    """Gives loops their own partial results: for each lane of a vector, or for a block of a float sum."""

    begins: dict[Var, Begin]
    fresh: Fresh
    plain: set[Var]
    compensated: set[Var]

    def visit(self, step: Step) -> list[Step]:
        if not isinstance(step, Loop):
            return [step]
        if step.vector:
            inside = effects([step])
            outer = inside.accumulated - inside.declared
            return self._in_lanes(step, outer) if outer else [step]
        declared = effects([step]).declared
        sums = [
            s.var
            for s in _own_accumulations(step.body)
            if s.var not in declared and self._needs_blocks(s.var)
        ]
        return self._in_blocks(step, sums) if sums else [step]

    def _needs_blocks(self, var: Var) -> bool:
        return self.begins[var].reducer is Reducer.SUM and var.dtype.is_float and var not in self.plain

    def _blocked(
        self, loop: Loop, first: Var, length: int, before: Block = (), after: Block = ()
    ) -> list[Step]:
        count = (Polynomial.of(loop.stop) - loop.start).constant
        if count is not None and count <= length:
            return (
                [Declare(first, loop.start), *before, loop, *after]
                if first in effects([loop]).reads
                else [*before, loop, *after]
            )
        inner = replace(loop, start=first, stop=minimum(plus(first, length), loop.stop))
        return [Loop(first, loop.start, loop.stop, (*before, inner, *after), step=integer(length))]

    def _in_blocks(self, loop: Loop, sums: list[Var]) -> list[Step]:
        self.compensated.update(sums)
        parts = {var: self.fresh.var("block_sum", var.dtype) for var in sums}

        def redirect(step: Step) -> list[Step]:
            is_own = isinstance(step, Accumulate) and step.var in parts
            return [
                _combined(Reducer.SUM, parts[step.var], step.value)
                if isinstance(step, Accumulate) and is_own
                else step
            ]

        before = tuple(Declare(part, constant(0, part.dtype)) for part in parts.values())
        after = tuple(Accumulate(var, part) for var, part in parts.items())
        first = self.fresh.var(f"{spelling(loop.var.name)}_block")
        return self._blocked(
            replace(loop, body=transform_block(loop.body, redirect)), first, BLOCK_TERMS, before, after
        )

    def _in_lanes(self, loop: Loop, outer: set[Var]) -> list[Step]:
        assert loop.vector
        first = self.fresh.var(f"{spelling(loop.var.name)}_block")
        partials: list[Partial] = []
        finish: list[Step] = []
        lengths = []

        def redirect(step: Step) -> list[Step]:
            if not isinstance(step, Accumulate) or step.var not in outer:
                return [step]
            begin = self.begins[step.var]
            combiner = COMBINERS[begin.reducer]
            partial = Partial(self.fresh.var(f"lane_{begin.reducer}", begin.term.dtype), begin.term, combiner)
            partials.append(partial)
            total = call(f"reduce_{combiner}", partial.var)
            if step.position is None:
                finish.append(Accumulate(step.var, total))
                if begin.reducer is Reducer.SUM and step.var.dtype.is_float:
                    self.compensated.add(step.var)
                    lengths.append(BLOCK_TERMS * loop.copies * (loop.vector.lanes if loop.vector else 1))
                return [_combined(begin.reducer, partial.var, step.value)]
            index = Partial(self.fresh.var("lane_index", _INDEX), constant(_INDEX_LIMIT, _INDEX), "min")
            partials.append(index)
            finish.extend(self._first_best(step, loop.var, first, partial.var, index, total))
            lengths.append(_INDEX_BLOCK)
            position, is_first = Cast(minus(loop.var, first), _INDEX), call("eq", index.var, index.start)
            return _keep_best(begin, step, partial.var, index.var, position, is_first, self.fresh)

        body = transform_block(loop.body, redirect)
        loop = replace(
            loop, body=body, vector=replace(loop.vector, partials=tuple(partials), finish=tuple(finish))
        )
        return self._blocked(loop, first, min(lengths)) if lengths else [loop]

    def _first_best(
        self, step: Accumulate, var: Var, first: Var, best: Var, index: Partial, total: Expr
    ) -> list[Step]:
        assert step.position
        top, earliest = self.fresh.var("best", best.dtype), self.fresh.var("earliest", _INDEX)
        holds_top: Expr = call("eq", best, top)
        if best.dtype.is_float:
            holds_top = call("or", holds_top, call("isnan", best))
        position = substitute(step.position, {var: plus(first, Cast(earliest, DType.INT64))})
        return [
            Declare(top, total),
            Declare(earliest, call("reduce_min", Select(holds_top, index.var, index.start))),
            If(call("ne", earliest, index.start), (Accumulate(step.var, top, position),)),
        ]


@dataclass
class _Speller:
    fresh: Fresh
    compensated: set[Var]

    def block(self, block: Block, in_lanes: bool) -> Block:
        steps = list(block)
        for begin in (step for step in block if isinstance(step, Begin)):
            position = steps.index(begin)
            user = next(n for n, step in enumerate(steps) if begin.var in effects([step]).accumulated)
            declarations, steps[user : user + 1] = self._reduction(begin, steps[user], in_lanes)
            steps[position : position + 1] = declarations
        return tuple(self._inside(step, in_lanes) for step in steps)

    def _inside(self, step: Step, in_lanes: bool) -> Step:
        in_lanes = in_lanes or (isinstance(step, Loop) and step.vector is not None)
        return map_blocks(step, lambda inner: self.block(inner, in_lanes))

    def _reduction(self, begin: Begin, loop: Step, in_lanes: bool) -> tuple[list[Step], list[Step]]:
        """What stands for `begin`, and what stands for the loop that accumulates."""
        if begin.reducer.finds_index:
            return [], self._search(begin, loop, in_lanes)
        total = begin.var
        if total not in self.compensated:
            return [Declare(total, begin.term)], _replaced(
                loop, total, lambda s: [_combined(begin.reducer, total, s.value)]
            )
        lost = self.fresh.var("lost", total.dtype)

        def add(step: Accumulate) -> list[Step]:
            term, rounded, error = (
                self.fresh.var(hint, total.dtype) for hint in ("term", "rounded", "error")
            )
            return [
                Declare(term, call("add", step.value, lost)),
                Declare(rounded, call("add", total, term)),
                Declare(error, call("sub", term, call("sub", rounded, total))),
                Assign(lost, Select(call("isfinite", error), error, begin.term)),
                Assign(total, rounded),
            ]

        return [Declare(total, begin.term), Declare(lost, begin.term)], _replaced(loop, total, add)

    def _search(self, begin: Begin, loop: Step, in_lanes: bool) -> list[Step]:
        own = next(s for s in walk_block([loop]) if isinstance(s, Accumulate) and s.var == begin.var)
        assert own.position and isinstance(loop, Loop)
        is_narrow = in_lanes and isinstance(own.position, Var)
        dtype = _INDEX if is_narrow else DType.INT64
        best, index = self.fresh.var("best", begin.term.dtype), self.fresh.var("best_index", dtype)
        setup: list[Step] = [Declare(best, begin.term)]
        if is_narrow:
            fits = all_of([less(-_INDEX_LIMIT, loop.start), less(loop.stop, _INDEX_LIMIT)])
            message = f"this {begin.reducer} is limited to positions below 2**31; its range is {{}} to {{}}"
            setup += (
                [] if fits == TRUE else [Check(fits, Failure(Error.VALUE, message, (loop.start, loop.stop)))]
            )
        start: Expr = integer(-1)
        is_first: Expr = FALSE
        seen: list[Step] = []
        if host := next((inner for inner in loops_in([loop]) if own in inner.body), None):
            # With no filter, the first position holds until a better one comes.
            start = Select(
                less(loop.start, loop.stop), substitute(own.position, {host.var: loop.start}), start
            )
        else:
            is_first = flag = self.fresh.var("is_first", DType.BOOL)
            setup.append(Declare(flag, TRUE))
            seen.append(Assign(flag, FALSE))

        def narrow(position: Expr) -> Expr:
            return Cast(position, dtype) if is_narrow else position

        def update(step: Accumulate) -> list[Step]:
            assert step.position
            return _keep_best(begin, step, best, index, narrow(step.position), is_first, self.fresh) + seen

        result = Declare(begin.var, Cast(index, DType.INT64) if is_narrow else index)
        return [*setup, Declare(index, narrow(start)), *_replaced(loop, begin.var, update), result]


def _replaced(loop: Step, var: Var, update: Callable[[Accumulate], list[Step]]) -> list[Step]:
    return list(
        transform_block((loop,), lambda s: update(s) if isinstance(s, Accumulate) and s.var == var else [s])
    )
