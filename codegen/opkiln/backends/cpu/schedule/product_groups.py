"""Lowers a group that starts with a product, such as an attention, so that its result is never whole.

    s[i, j] = sum(q[i, d] * k[j, d] for d) if j <= i else -inf
    top[i] = max(s[i, j] for j); y[i, d] = sum(exp(s[i, j] - top[i]) * v[j, d] for j)
becomes
    for each tile of i:
        for each block of the j that the mask leaves:
            s = q @ k.T; for i: mask, maximum and exp; block_sum = s @ v
        join the blocks
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from opkiln.backends.cpu.choose import tiling
from opkiln.backends.cpu.schedule.panels import tiler_for
from opkiln.backends.cpu.schedule.producer_tiles import GroupTiler, padded
from opkiln.backends.cpu.schedule.tiles import ProductShape, TiledStage
from opkiln.ir.construct import (
    all_of,
    ceil_divide,
    equal,
    floor_divide,
    integer,
    maximum,
    minimum,
    plus,
    product,
)
from opkiln.ir.expressions import ZERO, Expr, Load, Range, Reduce, Reducer, Var
from opkiln.ir.traverse import free_vars, loads, reductions, replace_all, tensors_read
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import can_overwrite, effects
from opkiln.loops.stage import Stage
from opkiln.loops.steps import (
    Block,
    Break,
    Declare,
    If,
    Loop,
    loops_in,
    rename_buffers,
    substitute_in,
    transform_block,
)
from opkiln.passes.fused_reductions import Blocks, recomputed, split_into_blocks
from opkiln.passes.inline import define_over
from opkiln.passes.live_ranges import Span
from opkiln.passes.tile_groups import Group, Member
from opkiln.passes.tile_masks import Masks, find_masks, has_free_tiles
from opkiln.spec.dtypes import DType


class ProductGroupTiler(GroupTiler):
    def __init__(self, group: Group, context: PlanContext) -> None:
        super().__init__(group, context)
        self.may_skip, self.masks = context.fresh.var("may_skip", DType.BOOL), Masks()
        if context.wants("skip-masked", self.root.name):
            self.masks = find_masks(self.group, self.tile, self.may_skip, context)
        self.prelude, self.spans = list(self.masks.peaks), dict(self.masks.spans)
        self.attempt, self.in_block = context.fresh.var("attempt"), set[str]()
        self.blocks = self._blocks()
        self.most_rows = tiling.product_rows(self.group, context, is_blocked=self.blocks is not None)
        if self.blocks:
            self._use_blocks(self.blocks)
        stored = map(self._with_stored_operand, self.group)
        self.group = tuple(part for member in stored for part in self._without_epilogue(member))
        self.shapes: list[ProductShape] = []

    def stage(self) -> Stage:
        block = self._in_shared_loops(self._tiles(self.most_rows, is_even=not self.masks.spans))
        return TiledStage(block, self.origins, products=tuple(self.shapes))

    def _blocks(self) -> Blocks | None:
        has_free = all(has_free_tiles(member, self.context) for member in self.group if member.product)
        width = tiling.block_width(self.group, self.context) if has_free else 0
        blocks = split_into_blocks(self.group, width, self.context) if width else None
        return blocks if blocks and len(set(map(self.spans.get, blocks.written))) == 1 else None

    def _use_blocks(self, blocks: Blocks) -> None:
        context, width = self.context, blocks.width
        self.live = self.spans.get(
            blocks.written[0], Span(ZERO, context.tensors[self.group[0].name].shape[-1])
        )
        self.columns = Span(context.fresh.var("block_start"), context.fresh.var("block_stop"))
        self.live_blocks = Span(floor_divide(self.live.start, width), ceil_divide(self.live.stop, width))
        self.spans |= dict.fromkeys(blocks.columns, self.columns) | dict.fromkeys(
            blocks.joins, self.live_blocks
        )
        self.masks.proofs = [recomputed(proof, blocks.wide, context) for proof in self.masks.proofs]
        self.group, self.in_block = (*blocks.inside, *blocks.after), {member.name for member in blocks.inside}

    def _with_stored_operand(self, member: Member) -> Member:
        """Each tile would compute anew the side that has none of its rows."""
        if not (found := member.product):
            return member
        has_rows_first = member.row_index == member.leading_indices[0]
        side = found.columns if has_rows_first else found.rows
        axes = [*(axis for axis in self._axes(member) if axis.var in free_vars(side.value)), *found.terms]
        names = {each.name for each in self.group}
        is_free = all(a.start == ZERO for a in axes) and all(
            at.tensor not in names for at in loads(side.value)
        )
        if not (
            is_free
            and tiling.worth_storing(side.value, self.context)
            and self.context.wants("store-operand", member.name)
        ):
            return member
        self.prelude.append(
            stored := define_over("operand", axes, side.value, member.define.source, self.context)
        )
        side = replace(side, value=Load(stored.target, tuple(axis.var for axis in axes), side.value.dtype))
        return replace(
            member, product=replace(found, columns=side) if has_rows_first else replace(found, rows=side)
        )

    def _without_epilogue(self, member: Member) -> Group:
        """The micro-kernels then write the workspace, and the rest joins the next pass over each row."""
        define = member.define
        if (
            not member.product
            or not self._writes_directly(member)
            or define.value == member.product.reduction
        ):
            return (member,)
        reduction = member.product.reduction
        tensor = self.context.new_tensor("product", reduction.dtype, self.context.tensors[member.name].shape)
        self.in_block |= {tensor.name} if member.name in self.in_block else set()
        rest = replace_all(define.value, reduction, Load(tensor.name, define.indices, tensor.dtype))
        return (
            replace(member, define=replace(define, target=tensor.name, value=reduction)),
            replace(member, define=replace(define, value=rest), product=None),
        )

    def _writes_directly(self, member: Member) -> bool:
        own = [index for index in member.define.indices if index not in self._fixed(member)]
        is_plain = member.product is not None and member.name not in tensors_read(member.define)
        is_dense = own == [member.row_index, member.define.indices[-1]] == list(member.define.indices[-2:])
        return is_plain and member.is_private and is_dense and own == member.leading_indices

    def _fixed(self, member: Member) -> list[Var]:
        return member.shared_indices + ([self.blocks.axis.var] if self.blocks else [])

    def _buffer_shape(self, member: Member, rows: Expr) -> tuple[Expr, ...]:
        *outer, last = super()._buffer_shape(member, rows)
        if member.row == len(outer) or len(outer) in member.shared:
            return (*outer, last)
        length = self.context.tensors[member.name].shape[-1]
        is_cut = self.blocks and member.define.indices[-1] in self.blocks.columns
        return (*outer, padded(minimum(length, self.blocks.width) if self.blocks and is_cut else length))

    def _stage(
        self,
        member: Member,
        rows: Span | None,
        most: Expr,
        fixed: Mapping[Var, Expr],
        around: Sequence[Range] = (),
    ) -> Stage:
        if not member.product:
            around = [self.blocks.axis] if self.blocks and member.name in self.in_block else []
            return super()._stage(member, rows, most, fixed, around)
        tiler = tiler_for(member.define, member.product, self.context, len(self.shapes))
        tiler.writes_directly = self._writes_directly(member)
        lengths = {member.row_index: most}
        if self.blocks:
            length = minimum(self.context.tensors[self.group[0].name].shape[-1], self.blocks.width)
            lengths |= dict.fromkeys(self.blocks.columns, length)
        block, shape = tiler.part(self._fixed(member), {**self.spans, member.row_index: self.tile}, lengths)
        is_repeated = self.blocks and member.name in self.in_block
        self.shapes.append(
            replace(shape, repeats=self.blocks.axis.stop) if self.blocks and is_repeated else shape
        )
        return Stage(block, is_fixed=True)

    def _steps(self, stages: Mapping[str, Stage]) -> Block:
        body = super()._steps({name: stage for name, stage in stages.items() if name not in self.in_block})
        if self.blocks:
            inside = super()._steps({name: stage for name, stage in stages.items() if name in self.in_block})
            block, width, (start, stop) = self.blocks.axis.var, self.blocks.width, self.columns
            assert isinstance(start, Var) and isinstance(stop, Var)
            bounds = (
                Declare(start, maximum(product([block, width]), self.live.start)),
                Declare(stop, minimum(product([plus(block, 1), width]), self.live.stop)),
            )
            body = (Loop(block, self.live_blocks.start, self.live_blocks.stop, (*bounds, *inside)), *body)
            body = substitute_in(body, dict(zip(self.blocks.live, self.live_blocks, strict=True)))
        return self._skipping(body) if self.masks.spans else body

    def _skipping(self, body: Block) -> Block:
        """After the bounds of the live columns. A tile whose proofs fail runs again, with all of them."""
        masks, lowering = self.masks, self._lowering([self.axes[axis] for axis in self.root.shared])
        attempt = self.attempt
        conditions = [*masks.conditions, *([equal(attempt, 0)] if masks.proofs else ())]
        for var, value in ((self.may_skip, all_of(conditions)), *masks.bounds.items()):
            lowering.steps.append(Declare(var, lowering.expr(value)))
        lowering.steps += body
        if not masks.proofs:
            return tuple(lowering.steps)
        rows = self.axes[self.root.row]
        lowering.spans = {rows.var: self.tile}
        is_right = lowering.expr(Reduce(Reducer.ALL, (rows,), all_of(masks.proofs)))
        if any(any(reductions(proof)) for proof in masks.proofs):
            self.context.short_loops.add(
                loops_in(lowering.steps[-1:])[0].var
            )  # to vectorise the sums instead
        return (Loop(attempt, ZERO, integer(2), (*lowering.steps, If(is_right, (Break(),)))),)

    def _body(
        self,
        spans: Mapping[str, Span],
        rows_of: Callable[[Member], Expr],
        slot: Callable[[Member, Expr], Expr],
        fixed: Mapping[Var, Expr],
    ) -> tuple[Block, tuple[str, ...]]:
        """A map takes the buffer of a tensor that is no longer needed."""
        body, private = super()._body(spans, rows_of, slot, fixed)
        buffers, kept = self.context.buffers, list[str]()
        for member in (member for member in self.group if member.name in private):
            name = member.name
            alike = (old for old in kept if replace(buffers[old], name=name) == buffers[name])
            old = next((old for old in alike if can_overwrite(self._scope(body, old, name), old, name)), None)
            if old and not member.product:
                body = rename_buffers(body, {name: old})
                del buffers[name]
            else:
                kept.append(name)
        return body, tuple(kept)

    def _without_rows(self, body: Block, name: str, row: int) -> Block | None:
        scope = self._scope(body, name)
        if not (contracted := super()._without_rows(scope, name, row)) or scope is body:
            return contracted
        return transform_block(
            body,
            lambda step: [
                replace(step, body=contracted) if isinstance(step, Loop) and step.body is scope else step
            ],
        )

    def _scope(self, body: Block, *names: str) -> Block:
        """One attempt or one block of columns, if the buffers are used nowhere else."""
        match [step for step in body if not effects([step]).buffers.isdisjoint(names)]:
            case [Loop() as loop] if loop.var in (self.attempt, self.blocks and self.blocks.axis.var):
                return self._scope(loop.body, *names)
        return body
