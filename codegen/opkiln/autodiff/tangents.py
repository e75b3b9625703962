"""Forward mode over a tape: from the tangents of the elements that are read to that of the result.

    a = x[i]; b = sin(a); c = a * b
gives
    t_a = t_x[i]; t_b = t_a * cos(a); t_c = t_a * b + t_b * a
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import reduce

from opkiln.autodiff.slopes import Slopes
from opkiln.autodiff.tape import Scope, Tape
from opkiln.autodiff.tape_to_expr import ExprBuilder
from opkiln.ir.construct import all_of, call, constant, less, negation
from opkiln.ir.conversion import cast_number, convert, widened
from opkiln.ir.expressions import Apply, Cast, Expr, Load, Reduce, Reducer, Select, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.terms import Term, chain_product
from opkiln.spec.dtypes import DType
from opkiln.spec.limits import MAX_DERIVATIVE_ORDER


def tangent_of(
    value: Expr,
    tensors: Mapping[str, str],
    locals_: Mapping[Var, Var],
    names: NameSupply,
    stored: Load | None = None,
) -> Expr | None:
    """In the dtype of `value`; None if it is zero. The mappings give the tangents that are not zero.

    `stored` is an element that already holds the value.
    """

    def read(place: Load | Var) -> Expr:
        return locals_[place] if isinstance(place, Var) else replace(place, tensor=tensors[place.tensor])

    def record(expr: Expr) -> tuple[Tape, Expr, Slopes]:
        tape = Tape(names, locals_)
        return tape, tape.record(expr, ()), Slopes(tape, {*tensors, *locals_})

    tape, result, slopes = record(value)
    if result not in slopes.active:
        return None
    if not slopes.parallel_kinks:
        kept = {result: stored} if stored and isinstance(result, Var) and not tape.is_read(result) else {}
        tangent = _Tangents(tape, slopes, read, names).found[result]
        return convert(ExprBuilder(tape, names, kept).expr(tangent), value.dtype)

    sides = []
    for side in _one_sided(tape, result, slopes, names):
        own, result, slopes = record(side)
        sides.append(
            Term(ExprBuilder(own, names, {}).expr(_Tangents(own, slopes, read, names).found[result]))
        )
    return convert((sides[0] * 0.5 + sides[1] * 0.5).expr, value.dtype)


def _one_sided(tape: Tape, result: Expr, slopes: Slopes, names: NameSupply) -> Iterator[Expr]:
    """The value twice, with its parallel kinks as selections that settle ties as on either side of them.

    Splitting each tie evenly gives the mean of the two slopes too, but not that of the higher derivatives:
    `max(x, 0) + log1p(exp(-abs(x)))` would have no curvature at 0.
    """
    weights = itertools.count(2)

    def weight(place: Load | Var) -> Expr:
        """Along a direction that hardly any kink follows."""
        return constant(cast_number(math.sqrt(next(weights)), DType.FLOAT32), place.dtype.computed_as)

    probes = _Tangents(tape, slopes, weight, names)
    for side in ("ge", "lt"):
        selections: dict[Var, Expr] = {}
        for var in sorted(slopes.parallel_kinks, key=lambda kink: tape.entries[kink].position):
            kink, builder = tape.entries[var].value, ExprBuilder(tape, names, dict(selections))
            assert isinstance(kink, Apply)
            a, *others = (Term(builder.expr(each)) for each in kink.operands)
            rises = [Term(builder.expr(probes.found.get(x, constant(0, var.dtype)))) for x in kink.operands]
            b, other_rise = (others[0], rises[1]) if others else (-a, -rises[0])
            is_larger = a.apply("gt", b).unless(a.apply("eq", b), rises[0].apply(side, other_rise))
            selections[var] = (
                a.unless(is_larger, b) if kink.function == "min" else b.unless(is_larger, a)
            ).expr
        yield ExprBuilder(tape, names, selections).expr(result)


class _Tangents:
    """`found` has each active entry's tangent, on the same tape. That of a 16-bit float is float32."""

    def __init__(
        self, tape: Tape, slopes: Slopes, read: Callable[[Load | Var], Expr], names: NameSupply
    ) -> None:
        self._tape, self._slopes, self._read, self._names = tape, slopes, read, names
        self.found: dict[Expr, Expr] = {}
        for var, entry in list(tape.entries.items()):
            if var in slopes.active:
                self.found[var] = self._tangent(var, entry.value, entry.scope)

    def _tangent(self, var: Var, value: Expr, scope: Scope) -> Expr:
        tape = self._tape
        match value:
            case Load() | Var():
                return tape.record(widened(self._read(value)), scope)
            case Cast(operand):
                return tape.record(convert(self.found[operand], var.dtype.computed_as), scope)
            case Select(condition, then, otherwise):
                zero = constant(0, var.dtype)
                sides = self.found.get(then, zero), self.found.get(otherwise, zero)
                return tape.add(Select(condition, *sides), scope)
            case Apply(_, operands):
                slopes = (
                    self._slopes.scaled(self.found[operand], var, value).get(position)
                    for position, operand in enumerate(operands)
                    if operand in self.found
                )
                return self._total((tape.record(each, scope) for each in slopes if each), var, scope)
        assert isinstance(value, Reduce)
        return self._total(self._reduced(var, value, scope), var, scope)

    def _total(self, terms: Iterable[Expr], like: Var, scope: Scope) -> Expr:
        parts = list(terms) or [constant(0, like.dtype)]
        return reduce(lambda a, b: self._tape.add(call("add", a, b), scope), parts)

    def _reduced(self, var: Var, reduction: Reduce, scope: Scope) -> Iterator[Expr]:
        tape, inner = self._tape, scope + reduction.clauses
        if reduction.reducer is Reducer.SUM:
            for term in self._product_rule(reduction.value, inner):
                yield tape.add(replace(reduction, value=term), scope)
        elif reduction.reducer is Reducer.PROD:
            yield self._of_product(var, reduction, scope)
        else:
            has_won = tape.record(all_of(self._slopes.winners(reduction, scope)), inner)
            clauses = (*reduction.clauses, has_won)
            yield tape.add(Reduce(Reducer.SUM, clauses, self.found[reduction.value]), scope)

    def _product_rule(self, term: Expr, scope: Scope) -> Iterator[Expr]:
        """The parts of a term's tangent. They are summed apart, so that each sum is a contraction."""
        if term not in self.found:
            return
        assert isinstance(term, Var)
        match self._tape.entries[term].value:
            case Apply("mul" | "chain_mul", (a, b)) if a != b:
                for own, other in ((a, b), (b, a)):
                    is_inner = isinstance(own, Var) and own in self.found and self._is_in(own, scope)
                    parts = (
                        self._product_rule(own, scope) if is_inner else filter(None, [self.found.get(own)])
                    )
                    yield from (self._tape.add(chain_product(part, other), scope) for part in parts)
            case _:
                yield self.found[term]

    def _is_in(self, var: Var, scope: Scope) -> bool:
        return self._tape.entries[var].scope == scope

    def _of_product(self, var: Var, reduction: Reduce, scope: Scope) -> Expr:
        """Terms that are zero cannot be divided out, but they stay in the formula for its own derivatives."""
        tape, clauses, inner = self._tape, reduction.clauses, scope + reduction.clauses
        term, tangent = Term(reduction.value), Term(self.found[reduction.value])
        is_zero = Term(tape.record(term.apply("eq", 0).expr, inner))

        def over_terms(reducer: Reducer, value: Expr) -> Term:
            return Term(tape.add(Reduce(reducer, clauses, tape.record(value, inner)), scope))

        rest = over_terms(Reducer.PROD, term.unless(is_zero, 1).expr)
        zeros = over_terms(Reducer.PROD, _if_zero(reduction.value))
        ratios = over_terms(Reducer.SUM, tangent.over(term).unless(is_zero).expr)
        count = over_terms(Reducer.SUM, Cast(is_zero.expr, DType.INT64))

        # With more zeros than that, every derivative is zero. The test keeps the cost linear.
        matters = tape.record(all_of([is_zero.expr, negation(less(MAX_DERIVATIVE_ORDER, count.expr))]), inner)
        around = (*inner, matters)
        others = self._other_zeros(var, reduction, around)
        through_zero = tape.add(chain_product(tangent.expr, others), around)
        through_zeros = Term(tape.add(Reduce(Reducer.SUM, (*clauses, matters), through_zero), scope))
        return tape.record(rest.times(zeros.times(ratios) + through_zeros).expr, scope)

    def _other_zeros(self, var: Var, reduction: Reduce, scope: Scope) -> Expr:
        """In the scope of one of a product's terms, the product of the other terms that are zero."""
        tape = self._tape
        again = tape.record(ExprBuilder(tape, self._names, {}).definition(var), scope)
        assert isinstance(again, Var)
        copy = tape.entries[again].value
        assert isinstance(copy, Reduce)
        pairs = zip(copy.ranges, reduction.ranges, strict=True)
        is_same = all_of(call("eq", new.var, old.var) for new, old in pairs)
        factor = Term(_if_zero(copy.value)).unless(Term(is_same), 1)
        return tape.add(replace(copy, value=tape.record(factor.expr, scope + copy.clauses)), scope)


def _if_zero(term: Expr) -> Expr:
    return Term(term).unless(Term(term).apply("ne", 0), 1).expr
