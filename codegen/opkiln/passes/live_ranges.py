"""Where a condition on indices can hold: the range of one index, given ranges for the others.

    j <= i and i - j < window,  for i in range(first, stop)
can hold only
    for j in range(first - window + 1, stop)
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import (
    all_of,
    call,
    ceil_divide,
    floor_divide,
    less,
    maximum,
    minimum,
    minus,
    negation,
)
from opkiln.ir.expressions import FALSE, TRUE, Apply, Cast, Const, Expr, Select, Var
from opkiln.ir.facts import Facts, slacks
from opkiln.ir.traverse import free_vars, walk
from opkiln.spec.dtypes import DType

_MODEST = 2**28  # a product of two such numbers, and a sum of many of those, cannot wrap around


class Span(NamedTuple):
    start: Expr
    stop: Expr

    def hull(self, other: "Span") -> "Span":
        return Span(minimum(self.start, other.start), maximum(self.stop, other.stop))

    def meet(self, other: "Span") -> "Span":
        return Span(maximum(self.start, other.start), minimum(self.stop, other.stop))


@dataclass(frozen=True)
class LiveRanges:
    """Of `var`, within `whole`. What `is_uniform` has one value for all of `others`, and is safe to evaluate.

    Each method gives `whole` itself where it knows no better.
    """

    var: Var
    whole: Span
    others: Mapping[Var, Span]
    is_uniform: Callable[[Expr], bool]
    facts: Facts

    @property
    def nowhere(self) -> Span:
        return Span(self.whole.stop, self.whole.start)

    def hull(self, *spans: Span) -> Span:
        found = self.nowhere
        for span in spans:
            if self.whole in (found, span):
                return self.whole
            found = span if found == self.nowhere else found if span == self.nowhere else found.hull(span)
        return found

    def meet(self, *spans: Span) -> Span:
        found = self.whole
        for span in spans:
            found = span if found == self.whole else found if span == self.whole else found.meet(span)
        return found

    def either(self, condition: Expr, then: Span, otherwise: Span) -> Span:
        if condition == TRUE or then == otherwise:
            return then
        return Span(*(a if a == b else Select(condition, a, b) for a, b in zip(then, otherwise, strict=True)))

    def where(self, condition: Expr, holds: bool = True) -> Span:
        """Outside it, the condition never comes out so."""
        match condition:
            case Const(value):
                return self.whole if value == holds else self.nowhere
            case Apply("not", (operand,)):
                return self.where(operand, not holds)
            case Apply("and" | "or" as function, operands):
                join = self.meet if (function == "and") == holds else self.hull
                return join(*(self.where(operand, holds) for operand in operands))
            case Select(first, second, otherwise) if otherwise == FALSE:
                return self.where(call("and", first, second), holds)
            case Select(first, then, second) if then == TRUE:
                return self.where(call("or", first, second), holds)
        if self.is_uniform(condition):
            return self.either(condition if holds else negation(condition), self.whole, self.nowhere)
        return self.meet(*map(self._where_natural, slacks(condition if holds else negation(condition))))

    def _where_natural(self, slack: Polynomial) -> Span:
        moving = [atom for atom in slack.atoms if self.var in free_vars(atom)]
        if len(moving) != 1 or not (parts := slack.split(moving[0])) or not (factor := parts[0].constant):
            return self.whole
        size: Expr | int = 1
        match moving[0]:
            case Apply("abs", (inner,)) if factor < 0:
                sides = (parts[1] + Polynomial.of(inner) * sign for sign in (factor, -factor))
                return self.meet(*map(self._where_natural, sides))
            case Apply("floordiv", (index, size)) if index == self.var and self._is_divisor(size):
                pass
            case atom if atom != self.var:
                return self.whole
        if (most := self._extreme(parts[1], is_most=True)) is None or not _is_small(slack):
            return self.whole
        start, stop = self.whole
        if factor > 0:
            start = maximum((Polynomial.of(ceil_divide(-most, factor)) * size).expr, start)
        else:
            stop = minimum(((Polynomial.of(floor_divide(most, -factor)) + 1) * size).expr, stop)
        return self.either(self._cannot_wrap(slack), Span(start, stop), self.whole)

    def _extreme(self, value: Polynomial, is_most: bool) -> Polynomial | None:
        total = Polynomial()
        for atoms, factor in value.terms:
            if all(map(self.is_uniform, atoms)):
                total += Polynomial(((atoms, factor),))
            elif len(atoms) == 1 and (found := self._end(atoms[0], is_most == (factor > 0))) is not None:
                total += Polynomial.of(found) * factor
            else:
                return None
        return total

    def _end(self, atom: Expr, is_most: bool) -> Expr | None:
        match atom:
            case Var() if atom in self.others:
                return minus(self.others[atom].stop, 1) if is_most else self.others[atom].start
            case Apply("floordiv" | "min" | "max" as function, (a, b)):
                first, second = (self._extreme(Polynomial.of(part), is_most) for part in (a, b))
                if (
                    first is not None
                    and second is not None
                    and (function != "floordiv" or self._is_divisor(b))
                ):
                    return call(function, first.expr, second.expr)
        return None

    def _is_divisor(self, size: Expr) -> bool:
        """An attr is tested at the call."""
        is_positive = size in self.facts.attrs or self.facts.proves(Polynomial.of(size) - 1)
        return self.is_uniform(size) and is_positive

    def _cannot_wrap(self, slack: Polynomial) -> Expr:
        """An attr or an element may be huge, such as `sys.maxsize` for a window with no limit."""
        tests: list[Expr] = []
        for node in walk(slack.expr):
            if node in self.facts.attrs or not self.facts.is_static(node):
                if node.dtype is DType.INT64 and self.is_uniform(node):
                    tests += (less(-_MODEST, node), less(node, _MODEST))
            elif isinstance(node, Apply) and node.function == "floordiv":
                tests.append(less(0, node.operands[1]))
        return all_of(tests)


def _is_small(slack: Polynomial) -> bool:
    """Whether modest values of its variables cannot make it wrap around."""
    for node in walk(slack.expr):
        if isinstance(node, Const) and abs(node.value) > _MODEST:
            return False
        if isinstance(node, Cast) and node.value.dtype.is_float:
            return False
        if isinstance(node, Apply) and node.function in ("pow", "shl"):
            return False
        if node.dtype is DType.INT64 and any(
            len(atoms) + (abs(n) > 16) > 2 for atoms, n in Polynomial.of(node).terms
        ):
            return False
    return True
