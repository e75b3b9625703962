"""Partial results: one for each lane of a vector, and one for each block of a float sum.

    for k, 8 lanes: accumulate(total, x[k])
becomes
    for block of k:
        for k, 8 lanes: lane_sum += x[k]
        total, error = two_sum(total, reduce_add(lane_sum) + error)

The next block starts from the rounding error of the last (Kahan's compensation). So a sum's error does not
grow with its length, and a short sum pays nothing.
"""

import math
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace

from opkiln.backends.cpu.choose.cost import window_trips
from opkiln.ir.construct import COMBINERS, call, constant, integer, less, minimum, minus, plus
from opkiln.ir.expressions import FALSE, TRUE, Cast, Expr, Reducer, Select, Var
from opkiln.ir.names import NameSupply, spelling
from opkiln.ir.traverse import substitute
from opkiln.loops.accumulate import LANE_INDEX, LANE_INDEX_LIMIT, Search, combined, redirected
from opkiln.loops.effects import breaks, effects
from opkiln.loops.steps import (
    Accumulate,
    Assign,
    Begin,
    Block,
    Declare,
    If,
    Loop,
    Partial,
    Step,
    known_length,
    loops_in,
    transform_block,
    walk_block,
)
from opkiln.spec.dtypes import DType

BLOCK_TERMS = 32  # added plainly into each accumulator
TILE_BLOCK_TERMS = 64  # for a tile of registers, whose blocks cost more to settle
_INDEX_BLOCK = 2**30


def add_partials(block: Block, fresh: NameSupply) -> Block:
    begins = {step.var: step for step in walk_block(block) if isinstance(step, Begin)}
    tiles = [loop for loop in loops_in(block) if loop.vector and not loop.is_in_cache]
    in_tiles = {step.var for tile in tiles for step in walk_block(tile.body) if isinstance(step, Begin)}
    windows = window_trips(block)
    in_many = effects(loop for loop in loops_in(block) if loop.vector and loop.copies > 1).declared
    lengths = {}
    for var, begin in begins.items():
        loops = [
            loop
            for loop in loops_in(block)
            if var in (inside := effects([loop])).accumulated - inside.declared
        ]
        is_tiled = begin.is_contraction and var in in_tiles
        is_gather = any(var in effects(tile.body).declared for tile in tiles if tile.halves)
        is_small_window = is_tiled and len(loops) > 1 and all(loop.var in windows for loop in loops)
        if (
            begin.reducer is Reducer.SUM
            and var.dtype.is_float
            and not is_small_window
            and not _is_short(loops)
        ):
            lengths[var] = TILE_BLOCK_TERMS if is_tiled or is_gather else BLOCK_TERMS
    return transform_block(block, _Partials(begins, lengths, in_many, fresh).visit)


def _is_short(loops: list[Loop]) -> bool:
    lengths = [known_length(loop) for loop in loops]
    return math.prod(math.inf if length is None else max(length, 1) for length in lengths) <= BLOCK_TERMS


def _own_accumulations(block: Block) -> Iterator[Accumulate]:
    """Those that are not inside a further loop."""
    for step in block:
        if isinstance(step, Accumulate):
            yield step
        elif isinstance(step, If):
            yield from _own_accumulations(step.then + step.otherwise)


@dataclass(frozen=True)
class _Partials:
    begins: Mapping[Var, Begin]
    compensated: Mapping[Var, int]  # the float sums, and how many terms a block of each has
    in_many: Set[Var]  # the sums that have an accumulator for each of several vectors
    fresh: NameSupply

    def visit(self, step: Step) -> Sequence[Step]:
        if not isinstance(step, Loop):
            return [step]
        inside = effects([step])
        outer = inside.accumulated - inside.declared
        first = self.fresh.var(f"{spelling(step.var.name)}_block") if outer else None
        if first and step.vector:
            return self._in_lanes(step, outer, first)
        sums = [
            own.var for own in _own_accumulations(step.body) if own.var in outer & self.compensated.keys()
        ]
        if not (first and sums) or step.is_short:
            return [step]
        return self._in_blocks(step, first, min(self.compensated[var] for var in sums), sums)

    def _in_blocks(self, loop: Loop, first: Var, length: int, sums: Sequence[Var]) -> Block:
        recent = {var: self.fresh.var("block_sum", var.dtype) for var in sums}
        for var, part in recent.items():
            loop = _adding_to(loop, var, part)
        is_short = less(minus(loop.stop, loop.start), length + 1)
        short: Block = (Declare(first, loop.start), loop)
        if is_short == TRUE:
            body = short
        else:
            body = self._settling(loop, first, length, list(recent.values()))
            # A second set of many accumulators is dear, so a short sum gets a loop without blocks.
            if not self.in_many.isdisjoint(sums) and is_short != FALSE:
                body = (If(is_short, (loop,), body),)
        starts = (Declare(part, constant(0, part.dtype)) for part in recent.values())
        return (*starts, *body, *(Accumulate(var, part) for var, part in recent.items()))

    def _settling(self, loop: Loop, first: Var, length: int, recent: Sequence[Var]) -> Block:
        totals = {part: self.fresh.var("earlier_blocks", part.dtype) for part in recent}
        between = tuple(step for part, total in totals.items() for step in self._settle(total, part))
        one_block = replace(loop, start=first, stop=minimum(plus(first, length), loop.stop))
        body = (If(call("ne", first, loop.start), between), one_block)
        blocks = Loop(first, loop.start, loop.stop, body, step=integer(length))
        if breaks(loop.body):  # It would leave only its block.
            is_due = call(
                "eq", call("mod", minus(loop.var, loop.start), integer(length)), integer(length - 1)
            )
            blocks = replace(loop, body=(*loop.body, If(is_due, between)))
        return (
            *(Declare(total, constant(0, total.dtype)) for total in totals.values()),
            blocks,
            *(Assign(part, call("add", total, part)) for part, total in totals.items()),
        )

    def _settle(self, total: Var, recent: Var) -> list[Step]:
        rounded, error = self.fresh.var("rounded", total.dtype), self.fresh.var("error", total.dtype)
        return [
            Declare(rounded, call("add", total, recent)),
            Declare(error, call("sub", recent, call("sub", rounded, total))),
            Assign(recent, Select(call("isfinite", error), error, constant(0, total.dtype))),
            Assign(total, rounded),
        ]

    def _in_lanes(self, loop: Loop, outer: Set[Var], first: Var) -> Block:
        assert loop.vector
        partials: list[Partial] = []
        finish: list[Step] = []

        def redirect(step: Step) -> list[Step]:
            if not isinstance(step, Accumulate) or step.var not in outer:
                return [step]
            begin = self.begins[step.var]
            value = Partial(
                self.fresh.var(f"lane_{begin.reducer}", begin.term.dtype),
                begin.term,
                COMBINERS[begin.reducer],
            )
            partials.append(value)
            if step.position is None:
                finish.append(Accumulate(step.var, call(f"reduce_{value.combiner}", value.var)))
                return [combined(begin.reducer, value.var, step.value)]
            index = Partial(
                self.fresh.var("lane_index", LANE_INDEX), constant(LANE_INDEX_LIMIT, LANE_INDEX), "min"
            )
            partials.append(index)
            finish.extend(self._first_best(step, loop.var, first, value, index))
            search = Search(
                begin.reducer, value.var, index.var, call("eq", index.var, index.start), is_chain=True
            )
            return search.update(step.value, Cast(minus(loop.var, first), LANE_INDEX), self.fresh)

        body = transform_block(loop.body, redirect)
        in_lanes = replace(
            loop, body=body, vector=replace(loop.vector, partials=tuple(partials), finish=tuple(finish))
        )
        if sums := [var for var in self.begins if var in outer and var in self.compensated]:
            return self._in_blocks(in_lanes, first, BLOCK_TERMS * loop.copies * loop.vector.lanes, sums)
        if any(self.begins[var].reducer.finds_index for var in outer):
            return self._in_blocks(in_lanes, first, _INDEX_BLOCK, [])
        return (in_lanes,)

    def _first_best(
        self, step: Accumulate, var: Var, first: Var, value: Partial, index: Partial
    ) -> list[Step]:
        assert step.position
        top, earliest = self.fresh.var("best", value.var.dtype), self.fresh.var("earliest", LANE_INDEX)
        holds_top: Expr = call("eq", value.var, top)
        if top.dtype.is_float:
            holds_top = call("or", holds_top, call("isnan", value.var))
        position = substitute(step.position, {var: plus(first, Cast(earliest, DType.INT64))})
        return [
            Declare(top, call(f"reduce_{value.combiner}", value.var)),
            Declare(earliest, call("reduce_min", Select(holds_top, index.var, index.start))),
            If(call("ne", earliest, index.start), (Accumulate(step.var, top, position),)),
        ]


def _adding_to(loop: Loop, var: Var, partial: Var) -> Loop:
    (changed,) = redirected((loop,), var, lambda step: [combined(Reducer.SUM, partial, step.value)])
    assert isinstance(changed, Loop)
    return changed
