"""Backpropagation over a tape: from the adjoints of results to those of the elements that were read.

    a = x[i]; b = sin(a); c = a * b
with the adjoint `g` of `c`, gives
    d_b = g * a; d_a = g * b + d_b * cos(a)
and `d_a` is the contribution to the gradient of `x[i]`.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import takewhile

from opkiln.autodiff.derivatives import DERIVATIVES, PIECEWISE_CONSTANT, THRESHOLDS
from opkiln.autodiff.errors import NoGradient
from opkiln.autodiff.kinks import parallel_kinks
from opkiln.autodiff.tape import Scope, Tape
from opkiln.ir.construct import all_of, call, constant, negation
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import Apply, Cast, Expr, Load, Range, Reduce, Reducer, Select, Var
from opkiln.ir.terms import Term, chain_product
from opkiln.spec.dtypes import DType


@dataclass(frozen=True)
class Adjoint:
    """A part of a gradient: `value` at each point of `scope`."""

    value: Expr
    scope: Scope


@dataclass(frozen=True)
class Contribution:
    """What is to be added to the gradient of an element or a local."""

    place: Load | Var
    adjoint: Adjoint


class Backprop:
    """`active` has the tensors and locals whose gradients are wanted."""

    def __init__(self, tape: Tape, active: Container[str | Var]) -> None:
        self._tape = tape
        self._adjoints: dict[Var, list[Adjoint]] = defaultdict(list)
        self._active: set[Expr] = set()
        for var, entry in tape.entries.items():
            if var.dtype.is_float and self._depends_on(entry.value, active):
                self._active.add(var)
        self._split_ties = parallel_kinks(tape, self._active)

    def add_adjoint(self, result: Expr, adjoint: Adjoint) -> None:
        if isinstance(result, Var) and result in self._active:
            self._adjoints[result].append(adjoint)

    def contributions(self) -> list[Contribution]:
        found = []
        for var, entry in reversed(list(self._tape.entries.items())):
            if var not in self._adjoints:
                continue
            total = self._total(self._adjoints[var], entry.scope)
            match entry.value:
                case Load() | Var():
                    found.append(Contribution(entry.value, total))
                case Cast(operand):
                    self._pass(operand, convert(total.value, operand.dtype.computed_as), total.scope)
                case Select(condition, then, otherwise):
                    self.add_adjoint(then, Adjoint(total.value, (*entry.scope, condition)))
                    self.add_adjoint(otherwise, Adjoint(total.value, (*entry.scope, negation(condition))))
                case Apply():
                    self._apply(var, entry.value, total)
                case Reduce():
                    self._reduce(entry.value, total)
        return found[::-1]

    def _depends_on(self, value: Expr, active: Container[str | Var]) -> bool:
        match value:
            case Load(tensor):
                return tensor in active
            case Var():
                return value in active
            case Apply(function, operands):
                return function not in PIECEWISE_CONSTANT and not self._active.isdisjoint(operands)
            case Select(_, then, otherwise):
                return then in self._active or otherwise in self._active
            case Cast(operand) | Reduce(_, _, operand):
                return operand in self._active
        return False

    def _pass(self, operand: Expr, value: Expr, scope: Scope) -> None:
        self.add_adjoint(operand, Adjoint(self._tape.record(value, scope), scope))

    def _total(self, adjoints: Sequence[Adjoint], scope: Scope) -> Adjoint:
        """The sum of adjoints from `scope` and from the branches and reductions inside it."""
        parts = [adjoint for adjoint in adjoints if len(adjoint.scope) == len(scope)]
        inner: dict[Range | Expr, list[Adjoint]] = defaultdict(list)
        for adjoint in adjoints:
            if len(adjoint.scope) > len(scope):
                inner[adjoint.scope[len(scope)]].append(adjoint)
        while inner:
            clause = next(iter(inner))
            group = inner.pop(clause)
            if isinstance(clause, Range):
                parts.append(self._summed(group, scope))
                continue
            then = self._total(group, (*scope, clause))
            otherwise = Adjoint(constant(0, then.value.dtype), scope)
            if (opposite := negation(clause)) in inner:
                otherwise = self._total(inner.pop(opposite), (*scope, opposite))
            chosen = self._tape.add(Select(clause, then.value, otherwise.value), scope)
            parts.append(Adjoint(chosen, scope))
        value = reduce(lambda a, b: self._tape.add(call("add", a, b), scope), (part.value for part in parts))
        return Adjoint(value, scope)

    def _summed(self, adjoints: Sequence[Adjoint], scope: Scope) -> Adjoint:
        columns = zip(*(adjoint.scope for adjoint in adjoints), strict=False)
        common = tuple(column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns))
        term = self._total(adjoints, common)
        total = Reduce(Reducer.SUM, common[len(scope) :], term.value)
        return Adjoint(self._tape.add(total, scope), scope)

    def _apply(self, result: Var, operation: Apply, total: Adjoint) -> None:
        function, operands = operation.function, operation.operands
        splits_ties = self._active.issuperset(operands) or result in self._split_ties
        is_threshold = function in THRESHOLDS and not splits_ties
        if not (rule := (THRESHOLDS if is_threshold else DERIVATIVES).get(function)):
            raise NoGradient(f"`{function}` has no derivative")
        partials = rule(Term(total.value), Term(result), *map(Term, operands))
        for operand, partial in zip(operands, partials, strict=True):
            if partial is not None and operand in self._active:
                self._pass(operand, partial.expr, total.scope)

    def _reduce(self, reduction: Reduce, total: Adjoint) -> None:
        inner = total.scope + reduction.clauses
        if reduction.reducer is Reducer.SUM:
            self.add_adjoint(reduction.value, Adjoint(total.value, inner))
        elif reduction.reducer is Reducer.PROD:
            others = self._product_of_others(reduction, total.scope)
            self._pass(reduction.value, chain_product(total.value, others), inner)
        else:
            has_won = self._tape.record(all_of(self._winners(reduction, total.scope)), inner)
            self.add_adjoint(reduction.value, Adjoint(total.value, (*inner, has_won)))

    def _product_of_others(self, reduction: Reduce, scope: Scope) -> Expr:
        """Zeros are counted and left out, since the product cannot be divided by them."""
        tape, term, inner = self._tape, Term(reduction.value), scope + reduction.clauses
        is_zero = Term(tape.record(term.apply("eq", 0).expr, inner))
        factor = tape.record(term.unless(is_zero, 1).expr, inner)
        count = tape.add(Cast(is_zero.expr, DType.INT64), inner)
        rest = Term(tape.add(Reduce(Reducer.PROD, reduction.clauses, factor), scope))
        zeros = Term(tape.add(Reduce(Reducer.SUM, reduction.clauses, count), scope))
        return (rest / Term(factor)).unless(zeros.apply("gt", Term(count))).expr

    def _winners(self, reduction: Reduce, scope: Scope) -> Iterator[Expr]:
        """For each range, the condition that its index is that of the first extreme term."""
        tape, clauses = self._tape, reduction.clauses
        finder = Reducer.ARGMAX if reduction.reducer is Reducer.MAX else Reducer.ARGMIN
        starts = [position for position, clause in enumerate(clauses) if isinstance(clause, Range)]
        found: list[Expr] = []
        for span, start, stop in zip(reduction.ranges, starts, [*starts[1:], len(clauses)], strict=True):
            best = reduction.value
            if clauses[stop:]:
                best = tape.add(Reduce(reduction.reducer, clauses[stop:], best), scope + clauses[:stop])
            winner = tape.add(Reduce(finder, clauses[start:stop], best), scope + clauses[:start])
            if found:
                winner = tape.add(Reduce(Reducer.MAX, (*clauses[:start], *found), winner), scope)
            found.append(call("eq", span.var, winner))
            yield found[-1]
