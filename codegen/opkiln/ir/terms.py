"""Expressions with Python's operators, so that formulas read as mathematics."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from opkiln.ir.construct import call
from opkiln.ir.conversion import cast_number
from opkiln.ir.expressions import Const, Expr, Select


@dataclass(frozen=True)
class Term:
    """A number beside a term takes its dtype."""

    expr: Expr

    def like(self, other: Term | float) -> Expr:
        dtype = self.expr.dtype
        return (
            other.expr
            if isinstance(other, Term)
            else Const(cast_number(float(other) if dtype.is_float else other, dtype), dtype)
        )

    def apply(self, function: str, *others: Term | float) -> Term:
        return Term(call(function, self.expr, *map(self.like, others)))

    def unless(self, condition: Term, otherwise: Term | float = 0) -> Term:
        return Term(Select(condition.expr, self.like(otherwise), self.expr))

    def __neg__(self) -> Term:
        return self.apply("neg")

    def __add__(self, other: Term | float) -> Term:
        return self.apply("add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply("sub", other)

    def __rsub__(self, other: float) -> Term:
        return Term(self.like(other)) - self

    def __mul__(self, other: Term | float) -> Term:
        return self.apply("mul", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.apply("div", other)

    def __rtruediv__(self, other: float) -> Term:
        return Term(self.like(other)) / self

    def __abs__(self) -> Term:
        return self.apply("abs")

    def __lt__(self, other: Term | float) -> Term:
        return self.apply("lt", other)

    def __ge__(self, other: Term | float) -> Term:
        return self.apply("ge", other)

    def __and__(self, other: Term | int) -> Term:
        return self.apply("and", other)

    def __rshift__(self, count: int) -> Term:
        return self.apply("shr", count)

    def polynomial(self, coefficients: Sequence[float]) -> Term:
        """By Horner's rule. The coefficients go from the constant up."""
        total = Term(self.like(coefficients[-1]))
        for coefficient in reversed(coefficients[:-1]):
            total = total.apply("mul_add", self, coefficient)
        return total

    def times(self, slope: Term | float) -> Term:
        """For a gradient: zero if either is, even where the other is infinite or NaN."""
        return Term(chain_product(self.expr, self.like(slope)))

    def over(self, divisor: Term) -> Term:
        return self.apply("div" if _is_regular(divisor.expr) else "chain_div", divisor)


def chain_product(a: Expr, b: Expr) -> Expr:
    return call("mul" if _is_regular(a) or _is_regular(b) else "chain_mul", a, b)


def _is_regular(factor: Expr) -> bool:
    return isinstance(factor, Const) and 0 < abs(factor.value) < math.inf
