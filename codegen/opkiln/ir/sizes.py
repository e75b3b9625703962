"""Rewrite rules for what polynomials leave opaque: division, `min`, `max` and comparisons.

    (4 * i + j) // 12  with  0 <= j < 4   becomes   i // 3
    ((H + 1) // 2 + 1) // 2               becomes   (H + 3) // 4
    a // n * n + a % n                    becomes   a
    max(max(N - 1, 0) - 1, 0)             becomes   max(N - 2, 0)

Subscripts, the shapes of graphs and those of ONNX models all use these rules, which assume no overflow.
"""

import math
from dataclasses import dataclass

from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import call, integer
from opkiln.ir.expressions import COMPARISONS, Apply, Const, Expr
from opkiln.ir.facts import ATTR_LIMIT, Facts, slacks
from opkiln.spec.dtypes import DType

DIVISIONS = ("floordiv", "mod")
_FEW_TERMS = 3

QuotientAndRemainder = tuple[Polynomial, Polynomial]


@dataclass(frozen=True)
class SizeRules:
    """`exact` has the operands of the divisions that leave no remainder.

    With `cancels`, `(a * b) // b` is `a` even where `b` may be 0. That is what the author of a shape means,
    but it is not what an op computes.
    """

    facts: Facts
    exact: frozenset[tuple[Expr, ...]] = frozenset()
    cancels: bool = False

    def normal_form(self, expr: Apply) -> Expr:
        """One form for equal sizes, however they were reached. The int64 operands have it already."""
        if expr.function in ("add", "sub", "mul", "neg"):
            return self.recombined(Polynomial.of(expr)).expr
        if len(expr.operands) != 2:
            return expr
        left, right = map(Polynomial.of, expr.operands)
        if expr.function in DIVISIONS:
            return self._normal_division(expr.function, left, right).expr
        if abs(left.offset - right.offset) >= 2**63 - 1:
            return expr  # their difference would wrap
        if expr.function in ("min", "max"):
            return self._min_or_max(expr.function, left, right)
        return self._normal_comparison(expr) if expr.function in COMPARISONS else expr

    # Division

    def divide(self, dividend: Polynomial, divisor: Polynomial) -> QuotientAndRemainder | None:
        """None unless the division goes away, or has less left to divide."""
        if parts := self._split_in_range(dividend, divisor):
            return parts
        size = divisor.constant
        if size is None or size < 2:
            return None
        # Terms that stay below a common factor of the others do not affect the quotient.
        whole, rest = divmod(dividend, divisor)
        factors = {math.gcd(size, n) for n in (rest.content, *(n for _, n in rest.terms))}
        for factor in sorted(factors - {1, size}, reverse=True):
            if parts := self._split_in_range(rest, Polynomial.of(factor)):
                (high, low), smaller = parts, Polynomial.of(size // factor)
                quotient, remainder = self.divide(high, smaller) or _as_written(high, smaller)
                return whole + quotient, remainder * factor + low
        quotient, remainder = _as_written(rest, divisor)
        return (whole + quotient, remainder) if whole.atoms else None

    def recombined(self, value: Polynomial) -> Polynomial:
        """`a // b * b` is `a - a % b`, where that remainder is 0, or cancels as after two reshapes."""
        for atom in value.atoms:
            if not (isinstance(atom, Apply) and atom.function == "floordiv"):
                continue
            dividend, divisor = map(Polynomial.of, atom.operands)
            remainder, is_exact = Apply("mod", atom.operands), atom.operands in self.exact
            if (is_exact or remainder in value.atoms) and (parts := value.split(atom)):
                times, rest = divmod(parts[0], divisor)
                joined = times * (dividend if is_exact else dividend - remainder) + parts[1]
                is_simpler = is_exact or (remainder not in joined.atoms and self.facts.proves(divisor - 1))
                if is_simpler and not rest.terms:
                    return self.recombined(joined)
        return value

    def _split_in_range(self, value: Polynomial, unit: Polynomial) -> QuotientAndRemainder | None:
        """`(whole, rest)` with `value == whole * unit + rest`, if `0 <= rest < unit` can be proved."""
        parts = divmod(value, unit)
        for whole, rest in (parts, _carried(*parts, unit)):
            # A proof that fails is slow for a long sum, so its terms are first tried one by one.
            terms = rest.terms if len(rest.terms) > _FEW_TERMS and rest == rest.positive_terms else ()
            claims = [*(unit - Polynomial((term,)) - 1 for term in terms), unit - rest - 1, rest]
            if all(map(self.facts.proves, claims)):
                return whole, rest
        return None

    def _normal_division(self, function: str, dividend: Polynomial, divisor: Polynomial) -> Polynomial:
        if divisor.constant == 0:
            return Polynomial()
        if (divisor.constant or 0) < 0:
            flipped = self._normal_division(function, -dividend, -divisor)
            return flipped if function == "floordiv" else -flipped
        whole, rest = _carried(*divmod(dividend, divisor), divisor)
        if not rest.terms and (function == "mod" or self.cancels):
            return rest if function == "mod" else whole
        if divisor.constant is None:
            whole, rest = Polynomial(), dividend
        quotient, remainder = self.divide(rest, divisor) or _as_written(rest, divisor)
        result = remainder if function == "mod" else whole + quotient
        return result.replace({atom: self._normal_atom(atom) for atom in result.atoms})

    def _normal_atom(self, atom: Expr) -> Polynomial:
        match atom:
            case Apply("mod", operands) if operands in self.exact:
                return Polynomial()
            case Apply("floordiv", (dividend, Const(int(d)))):
                # (a // b + c) // d is (a + b * c) // (b * d), so a chain of strides stays one division.
                for inner in (terms := Polynomial.of(dividend)).atoms:
                    match inner, terms.split(inner):
                        case Apply("floordiv", (a, Const(int(b)))), (factor, c):
                            if factor.constant == 1 and 0 < b * d < ATTR_LIMIT:
                                return self._normal_division("floordiv", c * b + a, Polynomial.of(b * d))
        return Polynomial.of(atom)

    # Order

    def decide(self, test: Apply) -> bool | None:
        """The value of an int64 comparison, if it has only one."""
        if test.function not in ("eq", "ne"):
            (slack,) = slacks(test)
            return True if self.facts.proves(slack) else False if self.facts.proves(-slack - 1) else None
        gap = self._gap(test)
        if gap.offset % gap.content or self.facts.proves(gap - 1) or self.facts.proves(-gap - 1):
            return test.function == "ne"
        return test.function == "eq" if self.facts.proves(gap) and self.facts.proves(-gap) else None

    def _gap(self, test: Apply) -> Polynomial:
        return self.recombined(Polynomial.of(test.operands[0]) - test.operands[1])

    def _normal_comparison(self, test: Apply) -> Expr:
        if (value := self.decide(test)) is not None:
            return Const(value, DType.BOOL)
        if test.function not in ("eq", "ne"):
            return _balanced("ge", slacks(test)[0].reduced)
        gap = self._gap(test)
        return _balanced(test.function, (gap if gap.terms[-1][1] > 0 else -gap).reduced)

    def _min_or_max(self, function: str, left: Polynomial, right: Polynomial) -> Expr:
        if left.constant is not None:
            left, right = right, left
        for kept, other in ((left, right), (right, left)):
            if self.facts.proves(kept - other if function == "max" else other - kept):
                return kept.expr
        # A chain of slices stays one `min` or `max`.
        match (left - left.offset).expr, right.constant:
            case Apply(name, (inner, Const(int(bound)))), int(outer) if name == function:
                limit = (max if function == "max" else min)(bound + left.offset, outer)
                return self._min_or_max(function, Polynomial.of(inner) + left.offset, Polynomial.of(limit))
        return call(function, left.expr, right.expr)


def _carried(whole: Polynomial, rest: Polynomial, divisor: Polynomial) -> QuotientAndRemainder:
    """With the offset of `rest` reduced modulo a constant divisor."""
    carry = rest.offset // divisor.constant if divisor.constant else 0
    return whole + carry, rest - divisor * carry


def _as_written(dividend: Polynomial, divisor: Polynomial) -> QuotientAndRemainder:
    quotient, remainder = (Polynomial.of(call(each, dividend.expr, divisor.expr)) for each in DIVISIONS)
    return quotient, remainder


def _balanced(function: str, gap: Polynomial) -> Expr:
    """`gap` compared with 0, with its negative terms and its constant on the right."""
    left = (gap - gap.offset).positive_terms
    if not left.terms:
        return call("le" if function == "ge" else function, (-gap + gap.offset).expr, integer(gap.offset))
    return call(function, left.expr, (left - gap).expr)
