"""Lowers a group of statements to one nest, in which workspaces exist only for the rows at hand.

    t[i, j] = x[i, j - 1] + x[i, j + 1]
    y[i, j] = t[i - 1, j] + t[i + 1, j]
becomes, with rolling rows,
    for i:
        for r in range(i - 1 if i starts a task else i + 1, i + 2): for j: t[r % 4, j] = ...
        for j: y[i, j] = t[(i - 1) % 4, j] + t[(i + 1) % 4, j]
or, with tiles,
    for each tile of i:
        for r in range(first - 1, stop + 1): for j: t[r - first + 1, j] = ...
        for i in range(first, stop): for j: y[i, j] = t[i - first, j] + t[i - first + 2, j]
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from opkiln.backends.cpu.choose import tiling
from opkiln.backends.cpu.schedule.grid import FIRST_IN_TASK
from opkiln.backends.cpu.schedule.tiles import TiledStage, length_of
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import (
    call,
    ceil_divide,
    equal,
    integer,
    maximum,
    minimum,
    minus,
    plus,
    product,
    whole_axis,
)
from opkiln.ir.expressions import (
    ONE,
    ZERO,
    Const,
    Expr,
    Range,
    Select,
    Var,
)
from opkiln.ir.names import spelling
from opkiln.ir.statements import Define
from opkiln.ir.traverse import substitute
from opkiln.loops.buffers import Home
from opkiln.loops.context import PlanContext
from opkiln.loops.fuse import fuse_stages
from opkiln.loops.lower import Lowering
from opkiln.loops.shrink import contract
from opkiln.loops.stage import Stage, origins
from opkiln.loops.steps import Block, Declare, Loop, Step, reindex
from opkiln.passes.contractions import find_product
from opkiln.passes.edges import peel_edges
from opkiln.passes.live_ranges import Span
from opkiln.passes.regions import SAME_ROWS
from opkiln.passes.tile_groups import Group, Member

_MOST_ROLLING_ROWS = 64
_WIDEST_VECTOR = 16  # elements


class GroupTiler:
    """`prelude` are statements that must run before the nest. `spans` cut axes other than the rows'."""

    def __init__(self, group: Group, context: PlanContext) -> None:
        self.group, self.context = tuple(_with_indices_of(group[-1], m, context) for m in group), context
        self.origins = tuple(origin for member in group for origin in origins(member.define))
        self.root = self.group[-1]
        self.axes = self._axes(self.root)
        self.tile = Span(context.fresh.var("tile_start"), context.fresh.var("tile_stop"))
        self.prelude: list[Define] = []
        self.spans: dict[Var, Span] = {}

    def stage(self) -> Stage:
        counts = [Polynomial.of(member.rows.count(ONE)).constant for member in self.group]
        can_roll = all(count and count <= _MOST_ROLLING_ROWS for count in counts)
        if can_roll and self.context.wants(
            "roll", self.root.name, tiling.prefers_rolling(self.group, self.context)
        ):
            is_wasteful = tiling.has_short_rows(self.group, self.context)
            return TiledStage(self._in_shared_loops(self._rolling()), self.origins, is_wasteful=is_wasteful)
        return TiledStage(
            self._in_shared_loops(self._tiles(tiling.stencil_rows(self.group, self.context))), self.origins
        )

    def _in_shared_loops(self, loop: Loop) -> Block:
        for axis in (self.axes[axis] for axis in sorted(self.root.shared, reverse=True)):
            loop = Loop(axis.var, ZERO, length_of(axis), (loop,), is_known_independent=True)
        return (loop,)

    def _rolling(self) -> Loop:
        """Each step computes only the rows that the step before it did not."""
        context, rows = self.context, self.axes[self.root.row]
        row, strip = context.fresh.var(rows.var.name), tiling.rolling_rows(self.group, context)
        is_first = equal(row, FIRST_IN_TASK)
        setup: list[Step] = []
        spans, fixed = {}, dict[Var, Expr]()
        for member in self.group:
            if self._is_aligned(member):
                fixed[member.row_index] = row
                continue
            needed = Span(member.rows.start(row), member.rows.stop(row))
            start = Select(is_first, needed.start, maximum(member.rows.stop(minus(row, 1)), needed.start))
            usual = integer(math.ceil(member.rows.scale))
            spans[member.name] = self._declared(Span(start, needed.stop), member, setup, usual)
        # A power of two, so that a row's slot costs no division.
        slots = {m.name: 1 << (Polynomial.of(m.rows.count(ONE)).offset - 1).bit_length() for m in self.group}
        body, private = self._body(
            spans,
            lambda member: integer(slots[member.name]),
            lambda member, at: (
                call("and", at, integer(slots[member.name] - 1)) if slots[member.name] > 1 else ZERO
            ),
            fixed,
        )
        return Loop(
            row,
            ZERO,
            rows.stop,
            (*setup, *body),
            private=private,
            granule=strip,
            location=self.root.define.source.location,
        )

    def _tiles(self, most: Expr, is_even: bool = True) -> Loop:
        context, (first, stop) = self.context, self.tile
        assert isinstance(first, Var) and isinstance(stop, Var)
        length = length_of(self.axes[self.root.row])
        count = context.derive("tiles", ceil_divide(length, most))
        height = context.derive(
            "tile_height", ceil_divide(length, maximum(count, 1)) if is_even else minimum(most, length)
        )
        number = context.fresh.var("tile")
        setup: list[Step] = [
            Declare(first, product([number, height])),
            Declare(stop, minimum(plus(first, height), length)),
        ]
        context.lengths[self.tile] = height

        def rows_of(member: Member) -> Expr:
            whole = length_of(self._axes(member)[member.row])
            return (
                height if member.rows == SAME_ROWS else maximum(minimum(member.rows.count(height), whole), 0)
            )

        spans = {
            m.name: self._declared(
                Span(m.rows.start(first), m.rows.stop(minus(stop, 1))), m, setup, rows_of(m)
            )
            for m in self.group
        }
        body, private = self._body(spans, rows_of, lambda member, at: minus(at, spans[member.name].start), {})
        return Loop(number, ZERO, count, (*setup, *body), private=private, is_known_independent=True)

    def _declared(self, span: Span, member: Member, setup: list[Step], usual_length: Expr) -> Span:
        """Members with equal rows get the same variables, and so their loops can be fused."""
        size = self._axes(member)[member.row].stop
        if self._is_aligned(member):
            return span
        names = []
        for hint, value in zip(("rows_from", "rows_to"), span.meet(Span(ZERO, size)), strict=True):
            known = (step for step in setup if isinstance(step, Declare) and step.value == value)
            if not (step := next(known, None)):
                setup.append(step := Declare(self.context.fresh.var(hint), value))
            names.append(step.var)
        self.context.lengths[Span(*names)] = usual_length
        return Span(*names)

    def _body(
        self,
        spans: Mapping[str, Span],
        rows_of: Callable[[Member], Expr],
        slot: Callable[[Member, Expr], Expr],
        fixed: Mapping[Var, Expr],
    ) -> tuple[Block, tuple[str, ...]]:
        """The steps of one tile, and the buffers that it has to itself."""
        context, private = self.context, [member for member in self.group if member.is_private]
        for member in private:
            shape = self._buffer_shape(member, rows_of(member))
            # Before lowering, which takes the strides of a product's operands from it.
            context.buffers[member.name] = replace(
                context.buffers[member.name], shape=shape, home=Home.PRIVATE
            )
        body = self._steps({m.name: self._stage(m, spans.get(m.name), rows_of(m), fixed) for m in self.group})

        names = []
        for member in private:
            body = self._reindexed(body, member)
            row = member.row - sum(axis < member.row for axis in member.shared)
            if contracted := None if member.product else self._without_rows(body, member.name, row):
                body = contracted
                continue
            body = reindex(body, member.name, partial(_with_slot, row, partial(slot, member)))
            is_for_one_step = member.row_index in fixed and not member.product
            if contracted := contract(body, member.name, context) if is_for_one_step else None:
                body = contracted
            else:
                names.append(member.name)
        return body, tuple(names)

    def _without_rows(self, body: Block, name: str, row: int) -> Block | None:
        """Contracts a buffer only if its rows go. Those that stay need slots, and may outlive a step."""
        buffers, rows = self.context.buffers, self.context.fresh.var("rows")
        whole = buffers[name]
        buffers[name] = replace(whole, shape=(*whole.shape[:row], rows, *whole.shape[row + 1 :]))
        contracted = contract(body, name, self.context)
        if name in buffers and rows in buffers[name].shape:
            buffers[name] = whole
            return None
        return contracted

    def _steps(self, stages: Mapping[str, Stage]) -> Block:
        return tuple(step for stage in fuse_stages([*stages.values()], self.context) for step in stage.block)

    def _buffer_shape(self, member: Member, rows: Expr) -> tuple[Expr, ...]:
        shape = [ONE if n in member.shared else axis.stop for n, axis in enumerate(self._axes(member))]
        shape[member.row] = rows
        if member.row == len(shape) - 2 and not isinstance(shape[-1], Const):
            shape[-1] = padded(shape[-1])
        return tuple(shape)

    def _reindexed(self, body: Block, member: Member) -> Block:
        """Without the shared axes, and with the live columns at the start of each row."""
        buffer, spans = self.context.buffers[member.name], self.spans
        starts = {
            axis: spans[index].start if index in spans and axis > member.row else ZERO
            for axis, index in enumerate(member.define.indices)
            if axis not in member.shared
        }
        shape = tuple(buffer.shape[axis] for axis in starts)
        self.context.buffers[member.name] = replace(buffer, shape=shape)
        return reindex(
            body, member.name, lambda at: tuple(minus(at[axis], start) for axis, start in starts.items())
        )

    def _stage(
        self,
        member: Member,
        rows: Span | None,
        most: Expr,
        fixed: Mapping[Var, Expr],
        around: Sequence[Range] = (),
    ) -> Stage:
        define, axes = member.define, self._axes(member)
        outer = [
            *(axes[axis] for axis in member.shared),
            *around,
            *(axis for axis in axes if axis.var in fixed),
        ]
        lowering = replace(self._lowering(outer), hint=spelling(member.name), location=define.source.location)
        lowering.spans = {**self.spans, **({member.row_index: rows} if rows else {})}
        lowering.values.update(fixed.items())
        value = peel_edges(define, self.context).value
        store = partial(Lowering.store, tensor=member.name, indices=define.indices, value=value)
        lowering.clauses([axis for axis in axes if axis not in outer], store)
        return Stage(tuple(lowering.steps))

    def _is_aligned(self, member: Member) -> bool:
        return (
            member.rows == SAME_ROWS and self._axes(member)[member.row].stop == self.axes[self.root.row].stop
        )

    def _lowering(self, outer: list[Range]) -> Lowering:
        return Lowering(self.context.tensors, self.context.facts.within(*outer), self.context.fresh)

    def _axes(self, member: Member) -> list[Range]:
        return list(map(whole_axis, member.define.indices, self.context.tensors[member.name].shape))


def padded(length: Expr) -> Expr:
    """Whole pairs of vectors and one more, since rows a power of two apart would share a few cache sets."""
    return plus(product([ceil_divide(length, 2 * _WIDEST_VECTOR), 2 * _WIDEST_VECTOR]), _WIDEST_VECTOR)


def _with_indices_of(root: Member, member: Member, context: PlanContext) -> Member:
    common = dict(zip(member.shared_indices, root.shared_indices, strict=True))
    indices = tuple(common.get(index, index) for index in member.define.indices)
    define = replace(member.define, indices=indices, value=substitute(member.define.value, common))
    return replace(member, define=define, product=member.product and find_product(define, context))


def _with_slot(row: int, slot: Callable[[Expr], Expr], indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return (*indices[:row], slot(indices[row]), *indices[row + 1 :])
