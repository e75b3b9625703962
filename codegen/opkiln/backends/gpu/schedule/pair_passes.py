"""Fused attention, and its kin: the sums over a pairwise tensor, in passes that never store it.

    s[i, j] = sum(q[i, d] * k[j, d] for d); top[i] = max(s[i, j] for j)
    y[i, d] = sum(exp(s[i, j] - top[i]) * v[j, d] for j)
becomes
    fused_top[i], fused_y[i, d] = one pass over j, with a running maximum
    top[i] = fused_top[i] if it is a number else as written
    y[i, d] = fused_y[i, d] if it is finite, and the masked terms are zero, else as written

`rematerialise` has made the phases, each of which sums along the columns of copies of its own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from opkiln.backends.gpu.schedule.pair_algebra import (
    Scale,
    decided,
    has_factor,
    is_empty,
    is_zero,
    peeled,
    scaled,
    without_locals,
)
from opkiln.backends.gpu.schedule.pair_masks import find_masks
from opkiln.ir.checks import has_checks
from opkiln.ir.construct import all_of, call, identity, less, negation, whole_axis
from opkiln.ir.expressions import ONE, Apply, Expr, Load, Range, Reduce, Reducer, Select, Var
from opkiln.ir.names import spelling
from opkiln.ir.statements import Define
from opkiln.ir.traverse import free_vars, loads, reductions, substitute, tensors_read, transform, walk
from opkiln.passes.bounds import is_safe
from opkiln.passes.context import Context
from opkiln.passes.contractions import factors, multiplied
from opkiln.passes.finite import Peaks
from opkiln.passes.inline import define_over
from opkiln.passes.live_ranges import LiveRanges, Span
from opkiln.passes.simplify import copy_of
from opkiln.passes.tile_groups import Phase
from opkiln.spec.dtypes import DType

TILE_ROWS = Span(Var("first_row.0"), Var("stop_row.0"))
_MAX_NODES = 1500  # of a term, with all that it needs written out
_MOST_OPERANDS = 2  # that a pass multiplies its terms with, each for many registers


class Unfusable(Exception):
    pass


@dataclass(frozen=True)
class Sum:
    """`fused` holds the sum of `term`, which reads locals, or of `term * operand` for each `feature`."""

    fused: Load
    reducer: Reducer
    term: Expr
    filters: tuple[Expr, ...]
    operand: Expr | None = None
    feature: Range | None = None
    is_scaled: bool = False

    @property
    def filtered(self) -> Expr:
        return (
            Select(all_of(self.filters), self.term, identity(self.reducer, self.term.dtype))
            if self.filters
            else self.term
        )


@dataclass
class PairPass:
    """`locals` are the pairwise tensors' elements, in order. `sums` are by the tensors that they serve.

    Scaled sums read `top`, whose own sum is a maximum. `spans` have all the live columns of `TILE_ROWS`.
    """

    leading: tuple[Range, ...]
    column: Range
    locals: dict[Var, Expr]
    sums: dict[str, Sum] = field(default_factory=dict)
    top: Load | None = None
    spans: list[Span] = field(default_factory=list)

    def expanded(self, expr: Expr) -> Expr:
        for var, value in reversed(self.locals.items()):
            if (
                var in free_vars(expr)
                and len(list(walk(expr := substitute(expr, {var: value})))) > _MAX_NODES
            ):
                raise Unfusable
        return without_locals(expr)

    def sides(self, total: Reduce) -> tuple[Expr, Expr]:
        """Of a product of a row with a column."""
        parts = list(factors(total.value))
        right = [part for part in parts if self.column.var in free_vars(part)]
        left = [part for part in parts if part not in right]
        if (
            total.filters
            or not (left and right)
            or any(self.leading[-1].var in free_vars(part) for part in right)
        ):
            raise Unfusable
        return multiplied(left), multiplied(right)


@dataclass
class Fused:
    """`passes` are by the last of their sums. `proofs` name the statements that test what a pass assumes."""

    statements: list[Define] = field(default_factory=list)
    passes: dict[str, PairPass] = field(default_factory=dict)
    proofs: set[str] = field(default_factory=set)


def fuse_phase(phase: Phase, defines: Mapping[str, Define], context: Context) -> Fused:
    """Raises `Unfusable`."""
    first = next(defines[name] for name in phase.names if name in phase.copies)
    *leading, column = map(whole_axis, first.indices, context.tensors[first.target].shape)
    fuser = _Fuser(PairPass(tuple(leading), column, {}), context, Peaks(phase.copies, first.source, context))
    for name in phase.names:
        define = defines[name]
        if name in phase.copies:
            fuser.add_local(define)
        elif phase.copies.isdisjoint(tensors_read(define)):
            is_waiting = not tensors_read(define).isdisjoint(each.target for each in fuser.after)
            (fuser.after if is_waiting else fuser.done.statements).append(define)
        else:
            fuser.add_sum(define)
    fuser.close()
    return fuser.done


@dataclass
class _Fuser:
    """`current` is the open pass. Its own statements are `inside`, and those that wait for it `after`."""

    current: PairPass
    context: Context
    peaks: Peaks
    done: Fused = field(default_factory=Fused)
    inside: list[Define] = field(default_factory=list)
    after: list[Define] = field(default_factory=list)
    names: dict[str, Var] = field(default_factory=dict)

    def add_local(self, define: Define) -> None:
        value = self._in_own_terms(define.value, define.indices)
        if value.dtype not in (DType.FLOAT32, DType.FLOAT64, DType.BOOL, DType.BFLOAT16, DType.FLOAT16):
            raise Unfusable
        value = without_locals(value) if any(reductions(value)) else value
        for total in reductions(value):
            self._require_safe(total)
            self.current.sides(total)
        self.names[define.target] = var = self.context.fresh.var(spelling(define.target), value.dtype)
        self.current.locals[var] = value

    def add_sum(self, define: Define) -> None:
        own, scales, whole = self._sum_of(define)
        if not self._joins(own):
            self.close()
        own = replace(own, is_scaled=self._reads_pending(self.current.expanded(own.filtered)))
        self.current.sums[define.target] = own
        axes = (*self.current.leading, *filter(None, [own.feature]))
        term = self.current.expanded(own.filtered)
        term = call("mul", term, own.operand) if own.operand else term
        self.inside.append(
            self._define(own.fused.tensor, axes, Reduce(own.reducer, (self.current.column,), term), define)
        )

        value = scaled(own.fused, scales)
        tests: list[Expr] = [
            call("isfinite", value) if own.reducer is Reducer.SUM else negation(call("isnan", value))
        ]
        if own.is_scaled and (top := self.current.top):
            tests.append(call("eq", top, self.current.sums[top.tensor].fused))
            if not is_zero(decided(self.current.expanded(own.term), is_empty(top), True)):
                tests.append(negation(is_empty(top)))
        tests += (self._proved(proof, own, define) for proof in self._skip(own, whole))
        self.after.append(self._define(define.target, axes, Select(all_of(tests), value, whole), define))

    def close(self) -> None:
        peaks = [each for each in self.peaks.defines.values() if each.target not in self.done.proofs]
        self.done.proofs.update(each.target for each in peaks)
        self.done.statements += (*peaks, *self.inside, *self.after)
        self.done.passes |= {each.target: self.current for each in self.inside[-1:]}
        self.current = PairPass(self.current.leading, self.current.column, self.current.locals)
        self.inside, self.after = [], []

    def _sum_of(self, define: Define) -> tuple[Sum, list[Scale], Reduce]:
        """With the scales that it leaves to the statement after the pass, and the reduction as written."""
        current, total = self.current, define.value
        column, rank, shape = current.column, len(current.leading), self.context.tensors[define.target].shape
        if not isinstance(total, Reduce) or len(total.ranges) > 1 or len(define.indices) > rank + 1:
            raise Unfusable
        (span,), feature = total.ranges, next(map(whole_axis, define.indices[rank:], shape[rank:]), None)
        is_known = total.reducer is Reducer.SUM or (
            total.reducer in (Reducer.MAX, Reducer.MIN) and not feature
        )
        if not (
            is_known and span.step == ONE and total.dtype in (DType.FLOAT32, DType.FLOAT64)
        ) or has_checks(total):
            raise Unfusable
        ends = [negation(less(span.var, span.start))] * (span.start != column.start)
        ends += [less(span.var, span.stop)] * (span.stop != column.stop)
        value, *filters = (
            self._in_own_terms(each, (*define.indices[:rank], span.var))
            for each in (total.value, *ends, *total.filters)
        )
        whole = Reduce(total.reducer, (column, *map(current.expanded, filters)), current.expanded(value))

        operand, pairwise = None, {current.leading[-1].var, *current.locals}
        if feature:
            parts = list(factors(value))
            along = [part for part in parts if feature.var in free_vars(part)]
            if along in ([], parts) or any(feature.var in free_vars(keep) for keep in filters):
                raise Unfusable
            value, operand = multiplied([part for part in parts if part not in along]), multiplied(along)
            if pairwise & free_vars(operand):
                raise Unfusable
            self._require_safe(operand, feature)
        scales: list[Scale] = []
        if total.reducer is Reducer.SUM:
            core, scales = peeled(
                value,
                self._can_wait,
                lambda part: current.locals.get(part) if isinstance(part, Var) else None,
            )
            value = core if scales else value
        tensor = self.context.new_tensor(f"fused_{spelling(define.target)}", total.dtype, shape)
        indices = tuple(axis.var for axis in (*current.leading, *filter(None, [feature])))
        return (
            Sum(
                Load(tensor.name, indices, total.dtype),
                total.reducer,
                value,
                tuple(filters),
                operand,
                feature,
            ),
            scales,
            whole,
        )

    def _joins(self, own: Sum) -> bool:
        """Also settles which maximum is the running one."""
        current, term = self.current, self.current.expanded(own.filtered)
        others = list(current.sums.values())
        if any(other.term.dtype is not own.term.dtype for other in others):
            return False
        if own.operand and (
            self._reads_pending(own.operand) or sum(bool(o.operand) for o in others) == _MOST_OPERANDS
        ):
            return False
        if not (needed := {read for read in loads(term) if self._reads_pending(read)}):
            return True
        top, *more = needed
        highest = current.sums.get(top.tensor)
        if more or not highest or current.top not in (None, top) or top.indices != highest.fused.indices:
            return False
        is_online = (highest.reducer, own.reducer) == (Reducer.MAX, Reducer.SUM) and set(
            highest.filters
        ) <= set(own.filters)
        if is_online := is_online and has_factor(term, current.expanded(highest.term), top):
            current.top = top
        return is_online

    def _skip(self, own: Sum, whole: Reduce) -> list[Expr]:
        """Notes the columns that it needs, and gives what must hold for those to be enough."""
        current, context = self.current, self.context
        *outer, row = current.leading
        facts = context.facts.within(*outer)

        def is_uniform(expr: Expr) -> bool:
            is_plain = free_vars(expr) <= facts.order.keys() and not (
                any(reductions(expr)) or self._reads_pending(expr)
            )
            return is_plain and is_safe(expr, facts, context.tensors)

        live = LiveRanges(
            current.column.var,
            Span(current.column.start, current.column.stop),
            {row.var: TILE_ROWS},
            is_uniform,
            facts,
        )
        # The operand is one more factor, with which a term of zero must stay zero.
        is_chained = isinstance(whole.value, Apply) and whole.value.function == "chain_mul"
        term = current.expanded(own.term)
        term = call("chain_mul" if is_chained else "mul", term, own.operand) if own.operand else term
        term = current.expanded(replace(own, term=term).filtered)
        masks = list(find_masks(term, own.reducer, own.fused, row.var, live, self.peaks))
        masks = masks if masks and context.wants("skip-masked", own.fused.tensor) else []
        current.spans.append(live.meet(*(mask.span for mask in masks)))
        return list(dict.fromkeys(proof for mask in masks for proof in mask.proofs))

    def _proved(self, proof: Expr, own: Sum, define: Define) -> Expr:
        """One about the columns is tested once for all rows."""
        current, used = self.current, free_vars(proof)
        if current.column.var not in used:
            return proof
        ranges = tuple(axis for axis in (current.column, own.feature) if axis and axis.var in used)
        axes = [axis for axis in current.leading if axis.var in used]
        test = define_over("can_skip", axes, Reduce(Reducer.ALL, ranges, proof), define.source, self.context)
        self.after.append(test)
        self.done.proofs.add(test.target)
        return Load(test.target, tuple(axis.var for axis in axes), DType.BOOL)

    def _define(self, target: str, axes: Sequence[Range], value: Expr, like: Define) -> Define:
        own = {axis.var: self.context.fresh.like(axis.var) for axis in axes}
        return Define(target, tuple(own.values()), copy_of(value, own, self.context.fresh), like.source)

    def _in_own_terms(self, expr: Expr, indices: Sequence[Var]) -> Expr:
        axes = (*self.current.leading, self.current.column)
        expr = substitute(expr, {index: axis.var for index, axis in zip(indices, axes, strict=True)})
        return transform(
            expr, lambda node: self.names.get(node.tensor, node) if isinstance(node, Load) else node
        )

    def _require_safe(self, expr: Expr, *more: Range) -> None:
        """A tile computes it at every place, whatever conditions stand around it."""
        facts = self.context.facts.within(*self.current.leading, self.current.column, *more)
        if not (free_vars(expr) <= facts.order.keys() and is_safe(expr, facts, self.context.tensors)):
            raise Unfusable

    def _reads_pending(self, expr: Expr) -> bool:
        return any(read.tensor == each.target for read in loads(expr) for each in self.after)

    def _can_wait(self, factor: Expr) -> bool:
        """Such as the reciprocal of a softmax's total."""
        facts = self.context.facts.within(*self.current.leading)
        return (
            self._reads_pending(factor)
            and free_vars(factor) <= facts.order.keys()
            and is_safe(factor, facts, self.context.tensors)
        )
