"""Mask propagation: in a tile of rows, skips the columns that a condition on indices rules out.

    score[i, j] = -inf if j > i else ...
    y[i, d] = sum(exp(score[i, j]) * v[j, d] for j in range(S))
becomes, for `i` in `range(first, stop)`,
    score[i, j] = -inf if j > i else ...   for j in range(stop + 1)
    y[i, d] = sum(exp(score[i, j]) * v[j, d] for j in range(stop + 1))
    if exp(score[i, stop]) != 0 or v is not finite: again, with all the columns

Beyond the mask every column has the same value, so one of them can stand for all.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import reduce

from opkiln.ir.checks import can_fail
from opkiln.ir.construct import (
    call,
    ceil_divide,
    conjuncts,
    floor_divide,
    identity,
    less,
    maximum,
    minimum,
    minus,
    plus,
    product,
    whole_axis,
)
from opkiln.ir.expressions import (
    ONE,
    TRUE,
    Apply,
    Cast,
    Const,
    Expr,
    Load,
    Range,
    Reduce,
    Reducer,
    Select,
    Var,
)
from opkiln.ir.statements import Define
from opkiln.ir.traverse import children, free_vars, loads, reductions, substitute
from opkiln.passes.bounds import is_safe
from opkiln.passes.context import Context
from opkiln.passes.contractions import factors, reads_panels
from opkiln.passes.finite import Peaks
from opkiln.passes.live_ranges import LiveRanges, Span
from opkiln.passes.masks import enclosing_axis
from opkiln.passes.tile_groups import Group, Member
from opkiln.passes.vanishing import Support, Vanishing
from opkiln.spec.dtypes import DType

_ALIGNMENT = 16  # columns


@dataclass
class Masks:
    """`spans` are for some indices of the members and of their reductions, in terms of the `bounds`.

    A tile may skip columns if all `conditions` hold, which read the `peaks`. It is then right if all `proofs`
    hold for each of its rows, which they name by the last member's index.
    """

    bounds: dict[Var, Expr] = field(default_factory=dict)
    spans: dict[Var, Span] = field(default_factory=dict)
    conditions: list[Expr] = field(default_factory=list)
    proofs: list[Expr] = field(default_factory=list)
    peaks: list[Define] = field(default_factory=list)


def find_masks(group: Group, rows: Span, may_skip: Var, context: Context) -> Masks:
    """The members must have the same shared indices, and the same rows."""
    finder = _Finder(group, rows, may_skip, context)
    for member in group:
        for reduction in dict.fromkeys(reductions(member.define.value)):
            finder.narrow(reduction, member)
    for member in reversed(group):
        finder.require(member)
    return replace(finder.masks, peaks=list(finder.peaks.defines.values())) if finder.masks.spans else Masks()


def has_free_tiles(member: Member, context: Context, index: Var | None = None) -> bool:
    """Whether a tile of it can take any part of its sum, and of `index`. A graph's packed weights cannot."""
    if can_fail(member.define) or not member.product:
        return not can_fail(member.define)
    has_panels = reads_panels(member.product.reduction, context)
    return not has_panels and (index is None or index in member.leading_indices)


class _Finder:
    def __init__(self, group: Group, rows: Span, may_skip: Var, context: Context) -> None:
        self.members, self.root = {member.name: member for member in group}, group[-1]
        self.rows, self.may_skip, self.context, self.masks = rows, may_skip, context, Masks()
        self.peaks = Peaks(self.members.keys(), self.root.define.source, context)
        axes = self._axes(self.root)
        self.facts = context.facts.within(*(axes[axis] for axis in self.root.shared))
        self.vanishing = Vanishing(self.members, self._live, self.peaks.can_test)
        # A maximum needs a masked column too, and blocks need one span for all.
        self.only_sums = all(r.reducer is Reducer.SUM for m in group for r in reductions(m.define.value))
        self._named: dict[Span, Span] = {}
        self._wholes: dict[Span, Span] = {}

    def narrow(self, reduction: Reduce, member: Member) -> None:
        """Gives its first range a span, if some of that adds nothing."""
        span = reduction.ranges[0]
        whole = self._whole(span, reduction, member)
        if not whole or reduction.reducer.finds_index or not has_free_tiles(member, self.context):
            return
        live = self._live(span.var, whole, member)
        ends = (less(minus(span.start, 1), span.var), less(span.var, span.stop))
        tests = (*(() if (span.start, span.stop) == whole else ends), *reduction.filters)
        tested = live.meet(*map(live.where, tests))
        terms = self.vanishing.support(reduction.value, live) if self.only_sums else Support(whole)
        if terms.span not in (whole, live.nowhere) and self._assume_finite(list(terms.finite)):
            found = self._name(live.meet(tested, terms.span), whole)
        else:
            found = self._varying_terms(reduction, member, live, self._name(tested, whole))
        if found != whole:
            self.masks.spans[span.var], self._wholes[found] = found, whole

    def require(self, member: Member) -> None:
        """Gives the axes of a private member the spans that its readers read."""
        spans, all_reads = (
            self.masks.spans,
            (at for m in self.members.values() for at in loads(m.define.value)),
        )
        reads = [read for read in all_reads if read.tensor == member.name]
        for number, axis in enumerate(self._axes(member) if member.is_private else ()):
            wanted = {
                spans.get(at) if isinstance(at := read.indices[number], Var) else None: 0 for read in reads
            }
            found, whole = [span for span in wanted if span], Span(axis.start, axis.stop)
            if found and None not in wanted and has_free_tiles(member, self.context, axis.var):
                is_inside = len(found) == 1 and self._wholes.get(found[0]) == whole
                spans[axis.var] = found[0] if is_inside else self._name(reduce(Span.hull, found), whole)
                self._wholes[spans[axis.var]] = whole

    def _varying_terms(self, reduction: Reduce, member: Member, live: LiveRanges, kept: Span) -> Span:
        """A part of `kept`. Its ends, where they are not those of `kept`, stand for the terms beyond them."""
        parts = list(factors(reduction.value)) if reduction.reducer is Reducer.SUM else [reduction.value]
        supports = {part: self._support(part, live) for part in parts}
        masked = next((part for part in parts if supports[part] not in (live.whole, live.nowhere)), None)
        if not masked or not reduction.dtype.is_float or not self._is_evaluable(masked, member, live):
            return kept
        if not self._assume_finite([part for part in parts if part is not masked]):
            return kept
        start = minimum(minus(supports[masked].start, 1), minus(kept.stop, 1))
        found = self._name(
            Span(start, maximum(plus(supports[masked].stop, 1), plus(maximum(start, kept.start), 1))), kept
        )
        # A repeated term changes no maximum. Anywhere else, it must change nothing at all.
        is_plain = reduction.clauses == (Range(live.var, *live.whole, ONE),)
        if not (is_plain and reduction.reducer in (Reducer.MAX, Reducer.MIN)):
            is_cut = less(found.stop, kept.stop)
            end = Select(is_cut, minus(found.stop, 1), found.start)
            term = substitute(masked, {live.var: end, member.row_index: self.root.row_index})
            is_nothing = call("eq", term, identity(reduction.reducer, term.dtype))
            self.masks.proofs.append(
                Select(call("or", is_cut, less(kept.start, found.start)), is_nothing, TRUE)
            )
        return found

    def _support(self, expr: Expr, live: LiveRanges) -> Span:
        """Outside it, the value does not depend on the index."""
        if live.var not in free_vars(expr):
            return live.nowhere
        match expr:
            case Load(tensor, indices) if tensor in self.members and indices.count(live.var) == 1:
                producer, axis = self.members[tensor], indices.index(live.var)
                if not any(live.var in free_vars(index) for index in indices if index != live.var):
                    own = self._live(producer.define.indices[axis], live.whole, producer)
                    return self._support(producer.define.value, own)
            case Select(condition, then, otherwise) if live.var in free_vars(condition):
                for holds, rest in ((True, otherwise), (False, then)):
                    found = live.hull(live.where(condition, holds), self._support(rest, live))
                    if found != live.whole:
                        return found
            case Cast(value) if value.dtype is DType.BOOL:
                return live.where(value)
            case Apply("add" | "sub") if expr.dtype.is_float and (found_sum := self._added_mask(expr, live)):
                return found_sum
        if isinstance(expr, Var | Load):
            return live.whole
        return live.hull(*(self._support(child, live) for child in children(expr)))

    def _added_mask(self, total: Expr, live: LiveRanges) -> Span | None:
        """Minus infinity hides whatever it is added to, as long as that is finite."""
        terms = list(_summands(total))
        for mask in (term for term in terms if isinstance(term, Select)):
            for holds, hidden in ((True, mask.otherwise), (False, mask.then)):
                if isinstance(hidden, Const) and math.isinf(hidden.value):
                    found = live.where(mask.condition, holds)
                    others = [term for term in terms if term is not mask]
                    if found != live.whole and self._assume_finite(others):
                        return found
        return None

    def _assume_finite(self, exprs: list[Expr]) -> bool:
        condition = self.peaks.finite(*exprs)
        self.masks.conditions += conjuncts(condition) if condition else ()
        return condition is not None

    def _name(self, span: Span, whole: Span) -> Span:
        """Variables for it, widened to whole vectors and kept within `whole`."""
        if span == whole:
            return whole
        start = product([floor_divide(span.start, _ALIGNMENT), _ALIGNMENT])
        stop = product([ceil_divide(span.stop, _ALIGNMENT), _ALIGNMENT])
        start = whole.start if span.start == whole.start else maximum(minimum(start, whole.stop), whole.start)
        found = Span(start, maximum(minimum(stop, whole.stop), start))
        if found not in self._named:
            names = Span(self.context.fresh.var("live_from"), self.context.fresh.var("live_to"))
            for name, part, otherwise in zip(names, found, whole, strict=True):
                assert isinstance(name, Var)
                self.masks.bounds[name] = (
                    part if part == otherwise else Select(self.may_skip, part, otherwise)
                )
            self._named[found] = names
        return self._named[found]

    def _live(self, var: Var, whole: Span, member: Member) -> LiveRanges:
        def is_uniform(expr: Expr) -> bool:
            is_stored = all(load.tensor not in self.members for load in loads(expr))
            is_plain = is_stored and free_vars(expr) <= self.facts.order.keys() and not any(reductions(expr))
            return is_plain and is_safe(expr, self.facts, self.context.tensors)

        return LiveRanges(var, whole, {member.row_index: self.rows}, is_uniform, self.facts)

    def _whole(self, span: Range, reduction: Reduce, member: Member) -> Span | None:
        facts = self.context.facts
        if span.step == ONE and facts.is_symbolic(span.start) and facts.is_symbolic(span.stop):
            return Span(span.start, span.stop)
        axis = enclosing_axis(span, reduction, facts.within(*self._axes(member)), self.context)
        return Span(axis.start, axis.stop) if axis else None

    def _is_evaluable(self, term: Expr, member: Member, live: LiveRanges) -> bool:
        """Whether a proof can read it. A first try that is wrong must not raise."""
        facts = self.facts.within(self._axes(member)[member.row], Range(live.var, *live.whole, ONE))
        is_plain = free_vars(term) <= facts.order.keys() and not any(reductions(term))
        may_raise = any(can_fail(each.define) for each in self.members.values())
        return is_plain and not may_raise and is_safe(term, facts, self.context.tensors)

    def _axes(self, member: Member) -> list[Range]:
        return list(map(whole_axis, member.define.indices, self.context.tensors[member.name].shape))


def _summands(expr: Expr) -> Iterator[Expr]:
    if isinstance(expr, Apply) and expr.function in ("add", "sub"):
        for operand in expr.operands:
            yield from _summands(operand)
    else:
        yield expr
