"""Fused reductions: a maximum, the sums that depend on it and their products, in one pass over column blocks.

    top[i] = max(s[i, j] for j in range(S))
    y[i, d] = sum(exp(s[i, j] - top[i]) * v[j, d] for j in range(S))
becomes, for each block `b` of `j`,
    block_max[b, i] = max(s[i, j] for j in block)
    block_sum[b, i, d] = sum(exp(s[i, j] - block_max[b, i]) * v[j, d] for j in block)
and then
    top[i] = max(block_max[b, i] for b in range(blocks))
    y[i, d] = sum(exp(block_max[b, i] - top[i]) * block_sum[b, i, d] for b in range(blocks))

So `s` exists only for one block. Infinities and NaNs come out as they do in the statements as written.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from opkiln.ir.checks import Checked, can_fail
from opkiln.ir.construct import call, ceil_divide, constant, equal, floor_divide, less, negation, whole_axis
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import Apply, Const, Expr, Let, Load, Range, Reduce, Reducer, Select, Var
from opkiln.ir.statements import Define
from opkiln.ir.traverse import (
    children,
    free_vars,
    loads,
    map_children,
    reductions,
    replace_all,
    substitute,
    transform,
)
from opkiln.passes.bounds import is_safe
from opkiln.passes.context import Context
from opkiln.passes.contractions import find_product
from opkiln.passes.hoist_reductions import structure
from opkiln.passes.inline import define_over
from opkiln.passes.masks import enclosing_axis
from opkiln.passes.simplify import copy_of
from opkiln.passes.tile_groups import Group, Member


class _Unsplittable(Exception):
    """Some statement needs a whole row at once."""


@dataclass
class Blocks:
    """The members `inside` run for each place of `axis`, with the indices `columns` over that block.

    Those `after` join the blocks' results, with the indices `joins`. `wide` are the tensors with columns,
    and `written` the indices that ran over those in the group as it was. The blocks in `live` run.
    """

    axis: Range
    live: tuple[Var, Var]
    width: int
    wide: dict[str, Define]
    inside: list[Member] = field(default_factory=list)
    after: list[Member] = field(default_factory=list)
    columns: list[Var] = field(default_factory=list)
    joins: list[Var] = field(default_factory=list)
    written: list[Var] = field(default_factory=list)


def split_into_blocks(group: Group, width: int, context: Context) -> Blocks | None:
    """The first member is a product, whose last axis holds the columns. All have the same shared indices."""
    head = group[0]
    if _column_of(head) is None:
        return None
    try:
        return _Splitter(head, width, context).split(group)
    except _Unsplittable:
        return None


def recomputed(expr: Expr, defines: dict[str, Define], context: Context) -> Expr:
    """With the definitions in the place of their tensors."""

    def expand(node: Expr) -> Expr:
        if not (isinstance(node, Load) and (define := defines.get(node.tensor))):
            return node
        value = copy_of(define.value, dict(zip(define.indices, node.indices, strict=True)), context.fresh)
        return recomputed(value, defines, context)

    return transform(expr, expand)


def _column_of(member: Member) -> Var | None:
    own = [index for index in member.define.indices if index not in member.shared_indices]
    return (
        own[1]
        if len(own) == 2 and own[0] == member.row_index and own[1] == member.define.indices[-1]
        else None
    )


class _Splitter:
    def __init__(self, head: Member, width: int, context: Context) -> None:
        self.head, self.context = head, context
        shape = context.tensors[head.name].shape
        self.length = shape[-1]
        axis = whole_axis(
            context.fresh.var("block"), context.derive("blocks", ceil_divide(self.length, width))
        )
        self.blocks = Blocks(
            axis, (context.fresh.var("blocks_from"), context.fresh.var("blocks_to")), width, {}
        )
        self.outer = [whole_axis(head.define.indices[n], shape[n]) for n in head.shared]
        self.row = whole_axis(head.row_index, shape[head.row])
        self.late: dict[str, Define] = {}  # the wide tensors that need the results of whole rows
        self.results: set[str] = set()  # the other members
        self._made: dict[Hashable, str] = {}

    def split(self, group: Group) -> Blocks:
        for member in group:
            define = member.define
            if member is self.head or self._is_wide(member):
                self.blocks.wide[member.name] = define
                if self._is_late(define.value):
                    self.late[member.name] = define
                else:
                    self.blocks.columns.append(define.indices[-1])
                    self.blocks.written.append(define.indices[-1])
                    self.blocks.inside.append(member)
                continue
            value = self._joined(recomputed(define.value, self.late, self.context), member)
            product = member.product if value == define.value else None
            self.blocks.after.append(replace(member, define=replace(define, value=value), product=product))
            self.results.add(member.name)
        return self.blocks

    def _is_wide(self, member: Member) -> bool:
        define, column = member.define, _column_of(member)
        reads = [load for load in loads(define.value) if load.tensor in self.blocks.wide]
        is_map = all(load.indices[-1] == column for load in reads) and not can_fail(define)
        has_columns = column is not None and self.context.tensors[member.name].shape[-1] == self.length
        if not (is_map and has_columns and member.is_private):
            return False
        if member.product:
            return all(load.tensor not in self.blocks.wide for load in loads(member.product.reduction))
        return bool(reads) and not any(reductions(define.value))

    def _is_late(self, expr: Expr) -> bool:
        return any(load.tensor in self.results or load.tensor in self.late for load in loads(expr))

    def _joined(self, expr: Expr, member: Member) -> Expr:
        """In terms of the blocks' results."""
        if not any(load.tensor in self.blocks.wide for load in loads(expr)):
            return expr
        if isinstance(expr, Let):
            return self._joined(substitute(expr.body, {expr.var: self._local(expr, member)}), member)
        if isinstance(expr, Reduce):
            return self._reduction(expr, member)
        if isinstance(expr, Load) and expr.tensor in self.blocks.wide:
            return self._element(expr, member)
        return map_children(expr, lambda child: self._joined(child, member))

    def _local(self, let: Let, member: Member) -> Expr:
        """One that is the result of a whole row, as an inlined maximum is, gets a statement again."""
        if (value := self._joined(let.value, member)) is let.value:
            return value
        self._require_safe(value, member, [])
        load, made = self._member(let.var.name, value, [replace(self.row, var=member.row_index)], kept=())
        if made:
            self.blocks.after.append(made)
            self.blocks.joins += (
                each.ranges[0].var
                for each in reductions(made.define.value)
                if each.ranges[0].stop == self.blocks.axis.stop
            )
            self.results.add(made.name)
        return load

    def _element(self, load: Load, member: Member) -> Expr:
        """Such as the logit of a label. The block that holds it keeps it."""
        place = load.indices[-1]
        column = place.operands[0] if isinstance(place, Checked) else place
        if self._is_late(column) or any(at.tensor in self.blocks.wide for at in loads(column)):
            raise _Unsplittable
        self._require_safe(column, member, [])
        is_inside = call(
            "and",
            call("lt", column, self.length),
            equal(floor_divide(column, self.blocks.width), self.blocks.axis.var),
        )
        zero = convert(constant(0, load.dtype.computed_as), load.dtype)
        kept = self._inside(
            "picked", Select(is_inside, replace(load, indices=(*load.indices[:-1], column)), zero), member
        )
        return substitute(kept, {self.blocks.axis.var: floor_divide(place, self.blocks.width)})

    def _reduction(self, reduction: Reduce, member: Member) -> Expr:
        (span, *others), block = reduction.ranges, self.blocks.axis
        own = map(whole_axis, member.define.indices, self.context.tensors[member.name].shape)
        extra = [a for a in own if a.var in free_vars(reduction) - {member.row_index, *member.shared_indices}]
        self._require_safe(reduction, member, extra)
        facts = self.context.facts.within(*self.outer, replace(self.row, var=member.row_index))
        whole = whole_axis(span.var, self.length)
        is_plain = whole in (span, enclosing_axis(span, reduction, facts, self.context)) and not others
        reads = (load for load in loads(reduction) if load.tensor in self.blocks.wide)
        if not is_plain or reduction.reducer.finds_index or len(list(reductions(reduction))) > 1:
            raise _Unsplittable
        if any(load.indices[-1] != span.var for load in reads) or any(map(self._is_late, reduction.filters)):
            raise _Unsplittable

        self.blocks.written.append(span.var)
        scale = None
        if self._is_late(reduction.value):
            if reduction.reducer is not Reducer.SUM:
                raise _Unsplittable
            scale, term = self._factored(reduction.value, reduction.clauses, member)
            reduction = replace(reduction, value=term)
        elif reduction.reducer is Reducer.SUM and extra:
            return self._running_total(reduction, member, extra)
        part: Expr = self._inside(f"block_{reduction.reducer}", reduction, member, extra)
        if scale:
            part = call("mul", self._scale(scale, member, extra), part)
        self.blocks.joins.append(join := self.context.fresh.like(block.var))
        return Reduce(reduction.reducer, (replace(block, var=join),), substitute(part, {block.var: join}))

    def _running_total(self, reduction: Reduce, member: Member, extra: list[Range]) -> Expr:
        """With no scale to wait for, each block adds to the one before, and nothing is left to join."""
        blocks, zero = self.blocks, constant(0, reduction.dtype)
        total, made = self._member(
            "total", reduction, [replace(self.row, var=member.row_index), *extra], kept=()
        )
        if made:
            define = made.define
            earlier = replace(total, indices=define.indices)
            value = call("add", Select(equal(blocks.axis.var, blocks.live[0]), zero, earlier), define.value)
            blocks.inside.append(replace(made, define=replace(define, value=value)))
            blocks.columns += (each.ranges[0].var for each in reductions(value))
        return Select(less(*blocks.live), total, zero)

    def _factored(self, term: Expr, clauses: tuple[Range | Expr, ...], member: Member) -> tuple[Expr, Expr]:
        """A factor that is the same throughout a block, and one that needs no results of whole rows."""
        span, parts = clauses[0], children(term)
        assert isinstance(span, Range)
        moving = [n for n, part in enumerate(parts) if self._is_late(part) and span.var in free_vars(part)]
        match term, moving:
            case Apply("exp", (Apply("sub", (x, shift)),)), _ if not self._is_late(
                x
            ) and span.var not in free_vars(shift):
                top = self._inside("block_max", Reduce(Reducer.MAX, clauses, x), member)
                local = Select(call("isfinite", top), top, constant(0, top.dtype))
                column = whole_axis(span.var, self.length)
                weight = self._inside(
                    "weight", call("exp", call("sub", x, local)), member, [column], is_wide=True
                )
                return call("exp", call("sub", top, shift)), weight
            case (Apply("mul"), [carrier]) | (Apply("div"), [0 as carrier]):
                pass
            case (Select(_, _, Const(0)), [1 as carrier]) | (Select(_, Const(0), _), [2 as carrier]):
                if span.var in free_vars(parts[0]):  # What it hides must not count towards the maximum.
                    clauses = (*clauses, parts[0] if carrier == 1 else negation(parts[0]))
            case _:
                raise _Unsplittable
        scale, inner = self._factored(parts[carrier], clauses, member)
        if any(span.var in free_vars(part) for n, part in enumerate(parts) if n != carrier):
            return scale, replace_all(term, parts[carrier], inner)
        return replace_all(term, parts[carrier], scale), inner

    def _scale(self, scale: Expr, member: Member, extra: list[Range]) -> Load:
        """One for each block and row, so that the join computes no exponential again for each result."""
        axes = [
            self.blocks.axis,
            replace(self.row, var=member.row_index),
            *(a for a in extra if a.var in free_vars(scale)),
        ]
        load, made = self._member("block_scale", scale, axes, kept=())
        if made:
            self.blocks.after.append(made)
            self.blocks.joins.append(made.define.indices[len(self.outer)])
        return load

    def _inside(
        self, hint: str, value: Expr, member: Member, extra: Sequence[Range] = (), is_wide: bool = False
    ) -> Load:
        axes = [*(() if is_wide else [self.blocks.axis]), replace(self.row, var=member.row_index), *extra]
        if is_wide:
            self._require_safe(value, member, extra)
        load, made = self._member(hint, value, axes, kept=[self.blocks.axis.var])
        if made:
            self.blocks.inside.append(made)
            self.blocks.columns += (each.ranges[0].var for each in reductions(made.define.value))
            self.blocks.columns += made.define.indices[-1:] * is_wide
        return load

    def _member(
        self, hint: str, value: Expr, axes: list[Range], kept: Sequence[Var]
    ) -> tuple[Load, Member | None]:
        """A read of a tensor that holds `value`, and its definition unless there is one already."""
        context, axes = self.context, [*self.outer, *axes]
        indices = tuple(axis.var for axis in axes)
        key = tuple(axis.stop for axis in axes), structure(value, {var: n for n, var in enumerate(indices)})
        made = None
        if key not in self._made:
            same = {*kept, *(axis.var for axis in self.outer)}
            define = define_over(hint, axes, value, self.head.define.source, context, same)
            row = len(self.outer) + (self.blocks.axis in axes)
            made = Member(
                define, tuple(range(len(self.outer))), row, find_product(define, context), is_private=True
            )
            if made.product and (made.product.groups or made.row_index not in made.leading_indices):
                raise _Unsplittable
            self._made[key] = define.target
        return Load(self._made[key], indices, value.dtype), made

    def _require_safe(self, expr: Expr, member: Member, extra: Sequence[Range]) -> None:
        """It leaves the conditions and the locals that stood around it."""
        axes = (*self.outer, self.blocks.axis, replace(self.row, var=member.row_index), *extra)
        facts = self.context.facts.within(*axes)
        if not (free_vars(expr) <= facts.order.keys() and is_safe(expr, facts, self.context.tensors)):
            raise _Unsplittable
