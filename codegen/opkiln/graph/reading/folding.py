"""Keeps expressions of sizes and attrs small, and spells equal ones alike.

Shapes are compared by this spelling. `ir/folding.py` works on statements instead, and keeps theirs.
"""

import math
from dataclasses import dataclass, field

from opkiln.graph.reading.division import divided, floor_by_constant, remainder_by_constant
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import call, constant, integer, negation
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import COMPARISONS, FALSE, TRUE, Apply, Cast, Const, Expr, Select, Var
from opkiln.ir.facts import Facts, slacks
from opkiln.ir.traverse import map_children
from opkiln.reference import scalar
from opkiln.spec.dtypes import DType


@dataclass(frozen=True)
class Folder:
    """`known` are the variables that stand for something else, and `exact` the divisions with no remainder.

    With `cancels`, `(a * b) // b` is `a` even where `b` may be 0. That is what the author of a shape means,
    but it is not what an op computes.
    """

    facts: Facts
    known: dict[Var, Expr]
    exact: frozenset[tuple[Expr, ...]]
    cancels: bool = False
    _folded: dict[Expr, Expr] = field(default_factory=dict, init=False, repr=False)

    def fold(self, expr: Expr) -> Expr:
        if isinstance(expr, Const):
            return expr
        if isinstance(expr, Var):
            return self.known.get(expr, expr)
        folded = self._folded.get(expr)
        if folded is None:
            folded = self._folded[expr] = self._rewrite(map_children(expr, self.fold))
        return folded

    def _rewrite(self, expr: Expr) -> Expr:
        match expr:
            case Select(Const(taken), then, otherwise):
                return then if taken else otherwise
            case Select(condition, then, otherwise):
                return (
                    then if then == otherwise else condition if (then, otherwise) == (TRUE, FALSE) else expr
                )
            case Cast(Const() as value, dtype):
                return convert(value, dtype)
            case Apply(function, operands) if operands[0].dtype is DType.INT64:
                folded = self._on_integers(function, expr)
                if folded is not None:
                    return folded
            case Apply("not", (Apply(function, (left, _)) as test,)) if (
                function in COMPARISONS and left.dtype is DType.INT64
            ):
                return self.fold(negation(test))
        # Narrower types are left to the kernel, which rounds them.
        if isinstance(expr, Apply) and all(map(_is_wide_constant, expr.operands)):
            return constant(scalar(expr, {}), expr.dtype)
        return expr

    def _on_integers(self, function: str, expr: Apply) -> Expr | None:
        if function in ("add", "sub", "mul", "neg"):
            return self._undivided(Polynomial.of(expr)).expr
        if function in COMPARISONS:
            return self._comparison(expr)
        if len(expr.operands) != 2:
            return None
        left, right = map(Polynomial.of, expr.operands)
        if function in ("floordiv", "mod"):
            return self._division(function, left, right).expr
        return self._extreme(function, left, right) if function in ("min", "max") else None

    def _undivided(self, value: Polynomial) -> Polynomial:
        """`b * (a // b)` is `a`, where that division is exact."""
        for atom in value.atoms:
            if not isinstance(atom, Apply) or atom.function != "floordiv" or atom.operands not in self.exact:
                continue
            if parts := value.split(atom):
                times, rest = divided(parts[0], Polynomial.of(atom.operands[1]))
                if not rest.terms:
                    value = times * atom.operands[0] + parts[1]
        return value

    def _division(self, function: str, dividend: Polynomial, divisor: Polynomial) -> Polynomial:
        by = divisor.constant
        if by == 0:
            return Polynomial()
        if by is not None and by < 0:
            flipped = self._division(function, -dividend, -divisor)
            return flipped if function == "floordiv" else -flipped
        if by is not None:
            result = (floor_by_constant if function == "floordiv" else remainder_by_constant)(dividend, by)
        else:
            whole, rest = divided(dividend, divisor)
            if not rest.terms and function == "mod":
                return rest
            if not rest.terms and (self.cancels or self.facts.proves(divisor - 1)):
                return whole
            result = Polynomial.of(call(function, dividend.expr, divisor.expr))
        zeros = [a for a in result.atoms if isinstance(a, Apply) and a.function == "mod"]
        return (
            result.replace({a: Polynomial() for a in zeros if a.operands in self.exact}) if zeros else result
        )

    def _extreme(self, function: str, left: Polynomial, right: Polynomial) -> Expr:
        if left.constant is not None:
            left, right = right, left
        for kept, other in ((left, right), (right, left)):
            if self.facts.proves(kept - other if function == "max" else other - kept):
                return kept.expr
        # max(max(a, 0) - 1, 0) is max(a - 1, 0), so a chain of slices stays one `max`.
        match (left - left.offset).expr, right.constant:
            case Apply(name, (inner, Const(int(bound)))), int(outer) if name == function:
                limit = (max if function == "max" else min)(bound + left.offset, outer)
                return self._extreme(function, Polynomial.of(inner) + left.offset, Polynomial.of(limit))
        return call(function, left.expr, right.expr)

    def _comparison(self, test: Apply) -> Expr:
        if test.function not in ("eq", "ne"):
            (slack,) = slacks(test)
            if self.facts.proves(slack):
                return TRUE
            return FALSE if self.facts.proves(-slack - 1) else _balanced("ge", slack.reduced)
        gap = self._undivided(Polynomial.of(test.operands[0]) - test.operands[1])
        is_equal = test.function == "eq"
        common = math.gcd(*(factor for atoms, factor in gap.terms if atoms)) or 1
        if gap.offset % common or self.facts.proves(gap - 1) or self.facts.proves(-gap - 1):
            return Const(not is_equal, DType.BOOL)
        if self.facts.proves(gap) and self.facts.proves(-gap):
            return Const(is_equal, DType.BOOL)
        return _balanced(test.function, gap.reduced if gap.terms[-1][1] > 0 else (-gap).reduced)


def _balanced(function: str, gap: Polynomial) -> Expr:
    """`gap` compared with 0, with its negative terms and its constant on the right."""
    left = Polynomial(tuple((atoms, factor) for atoms, factor in gap.terms if atoms and factor > 0))
    if not left.terms:
        return call("le" if function == "ge" else function, (-gap + gap.offset).expr, integer(gap.offset))
    return call(function, left.expr, (left - gap).expr)


def _is_wide_constant(expr: Expr) -> bool:
    return isinstance(expr, Const) and expr.dtype in (DType.BOOL, DType.INT64, DType.FLOAT64)
