"""Lowers a group of statements to one nest, in which workspaces exist only for the rows at hand.

    t[i, j] = x[i, j - 1] + x[i, j + 1]
    y[i, j] = t[i - 1, j] + t[i + 1, j]
becomes, with rolling rows,
    for i:
        for r in range(i - 1 if i starts a strip else i + 1, i + 2): for j: t[r % 4, j] = ...
        for j: y[i, j] = t[(i - 1) % 4, j] + t[(i + 1) % 4, j]
or, with tiles,
    for each tile of i:
        for r in range(first - 1, stop + 1): for j: t[r - first + 1, j] = ...
        for i in range(first, stop): for j: y[i, j] = t[i - first, j] + t[i - first + 2, j]
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from opkiln.backends.cpu.choose import tiling
from opkiln.backends.cpu.schedule.panels import tiler_for
from opkiln.backends.cpu.schedule.tiles import ProductShape, TiledStage, length_of
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import (
    all_of,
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
    FALSE,
    ONE,
    ZERO,
    Const,
    Expr,
    Load,
    Range,
    Reduce,
    Reducer,
    Select,
    Var,
)
from opkiln.ir.names import spelling
from opkiln.ir.traverse import free_vars, loads, replace_all, substitute
from opkiln.loops.buffers import Home
from opkiln.loops.context import PlanContext
from opkiln.loops.fuse import fuse_stages
from opkiln.loops.lower import Lowering
from opkiln.loops.shrink import contract
from opkiln.loops.stage import Stage, origins
from opkiln.loops.steps import Block, Break, Declare, If, Loop, Step, reindex, rename_buffers
from opkiln.passes.contractions import find_product
from opkiln.passes.edges import peel_edges
from opkiln.passes.inline import define_over
from opkiln.passes.live_ranges import Span
from opkiln.passes.regions import SAME_ROWS
from opkiln.passes.tile_groups import Group, Member
from opkiln.passes.tile_masks import Masks, find_masks
from opkiln.spec.dtypes import DType

_MOST_ROLLING_ROWS = 64
_ROW_PADDING = 16  # elements: rows a power of two apart would share a few cache sets


class GroupTiler:
    """`prelude` are statements that must run before the nest."""

    def __init__(self, group: Group, context: PlanContext) -> None:
        self.group, self.context = tuple(_with_indices_of(group[-1], m, context) for m in group), context
        self.root, fresh = self.group[-1], context.fresh
        self.axes = self._axes(self.root)
        self.tile = Span(fresh.var("tile_start"), fresh.var("tile_stop"))
        self.may_skip, self.masks = fresh.var("may_skip", DType.BOOL), Masks()
        self.has_product = any(member.product for member in group)
        if self.has_product and context.wants("skip-masked", self.root.name):
            self.masks = find_masks(self.group, self.tile, self.may_skip, context)
        self.prelude = list(self.masks.peaks)
        self.group = tuple(map(self._with_stored_operand, self.group))
        self.group = tuple(part for member in self.group for part in self._without_epilogue(member))
        self.shapes: list[ProductShape] = []

    def _with_stored_operand(self, member: Member) -> Member:
        """Each tile would compute anew the side that has none of its rows."""
        if not (found := member.product):
            return member
        name = "columns" if any(axis.var == member.row_index for axis in found.rows.axes) else "rows"
        side = found.columns if name == "columns" else found.rows
        if not tiling.worth_storing(side.value, self.context) or not self.context.wants(
            "store-operand", member.name
        ):
            return member
        own = [axis for axis in self._axes(member) if axis.var in free_vars(side.value)]
        axes = [*own, *found.terms]
        if any(axis.start != ZERO for axis in axes) or any(
            at.tensor == m.name for at in loads(side.value) for m in self.group
        ):
            return member
        self.prelude.append(
            stored := define_over("operand", axes, side.value, member.define.source, self.context)
        )
        side = replace(side, value=Load(stored.target, tuple(axis.var for axis in axes), side.value.dtype))
        return replace(
            member, product=replace(found, columns=side) if name == "columns" else replace(found, rows=side)
        )

    def _without_epilogue(self, member: Member) -> Group:
        """The micro-kernels then write the workspace, and the rest joins the next pass over each row."""
        if not self._can_write_directly(member) or not member.product:
            return (member,)
        define, reduction = member.define, member.product.reduction
        if define.value == reduction:
            return (member,)
        tensor = self.context.new_tensor("product", reduction.dtype, self.context.tensors[member.name].shape)
        rest = replace_all(define.value, reduction, Load(tensor.name, define.indices, tensor.dtype))
        return (
            replace(member, define=replace(define, target=tensor.name, value=reduction)),
            replace(member, define=replace(define, value=rest), product=None),
        )

    def _can_write_directly(self, member: Member) -> bool:
        own = [index for index in member.define.indices if index not in member.shared_indices]
        is_plain = member.product and not member.product.needs_repair and member.is_private
        return bool(is_plain) and own == member.leading_indices and own[0] == member.row_index

    def stage(self) -> Stage:
        counts = [Polynomial.of(member.rows.count(ONE)).constant for member in self.group]
        can_roll = not self.has_product and all(count and count <= _MOST_ROLLING_ROWS for count in counts)
        rolls = can_roll and self.context.wants(
            "roll", self.root.name, tiling.prefers_rolling(self.group, self.context)
        )
        block: Block = (self._rolling() if rolls else self._tiles(),)
        for axis in (self.axes[axis] for axis in sorted(self.root.shared, reverse=True)):
            block = (Loop(axis.var, ZERO, length_of(axis), block, is_known_independent=True),)
        return TiledStage(
            block,
            tuple(origin for member in self.group for origin in origins(member.define)),
            products=tuple(self.shapes),
            is_wasteful=tiling.has_short_rows(self.group, self.context) if rolls else FALSE,
        )

    def _rolling(self) -> Loop:
        """Each step computes only the rows that the step before it did not."""
        context, rows = self.context, self.axes[self.root.row]
        row, strip = context.fresh.var(rows.var.name), tiling.rolling_rows(self.group)
        is_first = equal(call("mod", row, integer(strip)), 0)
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

    def _tiles(self) -> Loop:
        context, (first, stop) = self.context, self.tile
        assert isinstance(first, Var) and isinstance(stop, Var)
        length, most = length_of(self.axes[self.root.row]), tiling.tile_rows(self.group, context)
        count = context.derive("tiles", ceil_divide(length, most))
        height = context.derive(
            "tile_height",
            minimum(most, length) if self.masks.spans else ceil_divide(length, maximum(count, 1)),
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
            self._size_buffer(member, rows_of(member))
        stages = [self._stage(m, spans.get(m.name), rows_of(m), fixed) for m in self.group]
        body = self._skipping(tuple(step for stage in fuse_stages(stages, context) for step in stage.block))

        names = []
        for member in private:
            body = self._reindexed(body, member)
            if contracted := None if member.product else contract(body, member.name, context):
                body = contracted
                continue
            row = member.row - sum(axis < member.row for axis in member.shared)
            body = reindex(body, member.name, partial(_with_slot, row, partial(slot, member)))
            names.append(member.name)
        for new, old in self._overwritten(names).items():
            body = rename_buffers(body, {new: old})
            names.remove(new)
            del context.buffers[new]
        return body, tuple(names)

    def _size_buffer(self, member: Member, rows: Expr) -> None:
        """Before lowering, which takes the strides of a product's operands from it."""
        buffer = self.context.buffers[member.name]
        shape = [ONE if axis in member.shared else size for axis, size in enumerate(buffer.shape)]
        shape[member.row] = rows
        own = [axis for axis in range(len(shape)) if axis not in member.shared]
        if len(own) == 2 and (self.has_product or not isinstance(shape[own[1]], Const)):
            shape[own[1]] = product(
                [plus(product([ceil_divide(shape[own[1]], 2 * _ROW_PADDING), 2]), 1), _ROW_PADDING]
            )
        self.context.buffers[member.name] = replace(buffer, shape=tuple(shape), home=Home.PRIVATE)

    def _reindexed(self, body: Block, member: Member) -> Block:
        """Without the shared axes, and with the live columns at the start of each row."""
        buffer, spans = self.context.buffers[member.name], self.masks.spans
        starts = {
            axis: spans[index].start if index in spans else ZERO
            for axis, index in enumerate(member.define.indices)
            if axis not in member.shared
        }
        self.context.buffers[member.name] = replace(
            buffer, shape=tuple(buffer.shape[axis] for axis in starts)
        )
        return reindex(
            body, member.name, lambda at: tuple(minus(at[axis], start) for axis, start in starts.items())
        )

    def _overwritten(self, names: list[str]) -> dict[str, str]:
        """A map takes the buffer of a tensor that it is the last to read, each element at its own place."""
        found: dict[str, str] = {}
        buffers, spans = self.context.buffers, self.masks.spans
        for position, member in enumerate(self.group):
            later = [*(m.define.value for m in self.group[position + 1 :]), *self.masks.proofs]
            for old in (
                m for m in self.group[:position] if {m.name, member.name} <= set(names) and self.has_product
            ):
                reads = {at.indices for at in loads(member.define.value) if at.tensor == old.name}
                is_last = all(at.tensor != old.name for expr in later for at in loads(expr))
                is_alike = replace(buffers[old.name], name=member.name) == buffers[member.name] and list(
                    map(spans.get, old.define.indices)
                ) == list(map(spans.get, member.define.indices))
                if reads == {member.define.indices} and is_last and is_alike and not member.product:
                    found.setdefault(member.name, found.get(old.name, old.name))
        return found

    def _stage(self, member: Member, rows: Span | None, most: Expr, fixed: Mapping[Var, Expr]) -> Stage:
        define, spans = member.define, {**self.masks.spans, **({member.row_index: rows} if rows else {})}
        if member.product:
            tiler = tiler_for(define, member.product, self.context, len(self.shapes))
            tiler.writes_directly = self._can_write_directly(member)
            block, shape = tiler.part(member.shared_indices, spans, {member.row_index: most})
            self.shapes.append(shape)
            return Stage(block, is_fixed=True)
        axes = self._axes(member)
        outer = [axes[axis] for axis in member.shared] + [axis for axis in axes if axis.var in fixed]
        inner = sorted(
            (axis for axis in axes if axis not in outer),
            key=lambda axis: axis != axes[member.row] or not self.has_product,
        )
        lowering = replace(
            self._lowering(outer), hint=spelling(member.name), spans=spans, location=define.source.location
        )
        lowering.values.update(fixed.items())
        value = peel_edges(define, self.context.facts).value
        lowering.clauses(
            [*inner], partial(Lowering.store, tensor=member.name, indices=define.indices, value=value)
        )
        return Stage(tuple(lowering.steps))

    def _skipping(self, body: Block) -> Block:
        """After the bounds of the live columns. A tile whose proofs fail runs again, with all of them."""
        masks, lowering = self.masks, self._lowering([self.axes[axis] for axis in self.root.shared])
        if not masks.spans:
            return body
        attempt = self.context.fresh.var("attempt")
        conditions = [*masks.conditions, *([equal(attempt, 0)] if masks.proofs else ())]
        for var, value in ((self.may_skip, all_of(conditions)), *masks.bounds.items()):
            lowering.steps.append(Declare(var, lowering.expr(value)))
        lowering.steps += body
        if not masks.proofs:
            return tuple(lowering.steps)
        rows = self.axes[self.root.row]
        lowering.spans = {rows.var: self.tile}
        is_right = lowering.expr(Reduce(Reducer.ALL, (rows,), all_of(masks.proofs)))
        return (Loop(attempt, ZERO, integer(2), (*lowering.steps, If(is_right, (Break(),)))),)

    def _is_aligned(self, member: Member) -> bool:
        return (
            member.rows == SAME_ROWS and self._axes(member)[member.row].stop == self.axes[self.root.row].stop
        )

    def _lowering(self, outer: list[Range]) -> Lowering:
        return Lowering(self.context.tensors, self.context.facts.within(*outer), self.context.fresh)

    def _axes(self, member: Member) -> list[Range]:
        return list(map(whole_axis, member.define.indices, self.context.tensors[member.name].shape))


def _with_indices_of(root: Member, member: Member, context: PlanContext) -> Member:
    common = dict(zip(member.shared_indices, root.shared_indices, strict=True))
    indices = tuple(common.get(index, index) for index in member.define.indices)
    define = replace(member.define, indices=indices, value=substitute(member.define.value, common))
    return replace(member, define=define, product=member.product and find_product(define, context))


def _with_slot(row: int, slot: Callable[[Expr], Expr], indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
    return (*indices[:row], slot(indices[row]), *indices[row + 1 :])
