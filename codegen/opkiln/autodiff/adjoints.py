"""Backpropagation over a tape: from the adjoints of results to those of the elements that were read.

    a = x[i]; b = sin(a); c = a * b
with the adjoint `g` of `c`, gives
    d_b = g * a; d_a = g * b + d_b * cos(a)
and `d_a` is the contribution to the gradient of `x[i]`.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import takewhile

from opkiln.autodiff.slopes import Slopes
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
        self._slopes = Slopes(tape, active)

    def add_adjoint(self, result: Expr, adjoint: Adjoint) -> None:
        if isinstance(result, Var) and result in self._slopes.active:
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
        for position, partial in self._slopes.scaled(total.value, result, operation).items():
            self._pass(operation.operands[position], partial, total.scope)

    def _reduce(self, reduction: Reduce, total: Adjoint) -> None:
        inner = total.scope + reduction.clauses
        if reduction.reducer is Reducer.SUM:
            self.add_adjoint(reduction.value, Adjoint(total.value, inner))
        elif reduction.reducer is Reducer.PROD:
            others = self._product_of_others(reduction, total.scope)
            self._pass(reduction.value, chain_product(total.value, others), inner)
        else:
            has_won = self._tape.record(all_of(self._slopes.winners(reduction, total.scope)), inner)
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
