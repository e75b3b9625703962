"""Size algebra: int64 expressions as polynomials, so that equal subscripts compare equal."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_

from opkiln.ir.expressions import ZERO, Apply, Const, Expr, Var
from opkiln.ir.traverse import free_vars, remembered
from opkiln.spec.dtypes import DType

# A product of atoms, in a fixed order. An atom is a variable, or anything that is not a sum or a product.
Monomial = tuple[Expr, ...]

_MAX_TERMS = 64  # a larger product stays an atom, since expanding products of sums is exponential


def _wrapped(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


@dataclass(frozen=True)
class Polynomial:
    terms: tuple[tuple[Monomial, int], ...] = ()

    @staticmethod
    def of(value: Expr | Polynomial | int) -> Polynomial:
        if isinstance(value, Polynomial):
            return value
        return _collect([((), value)]) if isinstance(value, int) else _expand(value)

    def __add__(self, other: Expr | Polynomial | int) -> Polynomial:
        return _collect(self.terms + Polynomial.of(other).terms)

    def __neg__(self) -> Polynomial:
        return Polynomial(tuple((atoms, _wrapped(-factor)) for atoms, factor in self.terms))

    def __sub__(self, other: Expr | Polynomial | int) -> Polynomial:
        return self + -Polynomial.of(other)

    def __mul__(self, other: Expr | Polynomial | int) -> Polynomial:
        return _collect(
            (tuple(sorted(left + right, key=_spelling)), a * b)
            for left, a in self.terms
            for right, b in Polynomial.of(other).terms
        )

    def __divmod__(self, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
        """Long division: `(whole, rest)` with `self == whole * divisor + rest`. `rest` may be large."""
        atoms = dict.fromkeys((*divisor.atoms, *self.atoms))

        def degrees(term: tuple[Monomial, int]) -> list[int]:
            return [term[0].count(atom) for atom in atoms]

        whole, rest, left = Polynomial(), Polynomial(), self
        lead, weight = max(divisor.terms, key=degrees, default=((), 0))
        while left.terms:
            monomial, factor = max(left.terms, key=degrees)
            if weight and factor % weight == 0 and Counter(lead) <= Counter(monomial):
                term = _term(Counter(monomial) - Counter(lead), factor // weight)
                whole, left = whole + term, left - term * divisor
            else:
                term = Polynomial(((monomial, factor),))
                rest, left = rest + term, left - term
        return whole, rest

    @property
    def constant(self) -> int | None:
        """The value, if it depends on nothing."""
        return None if self.atoms else self.offset

    @property
    def offset(self) -> int:
        return dict(self.terms).get((), 0)

    @property
    def positive_terms(self) -> Polynomial:
        return Polynomial(tuple(term for term in self.terms if term[1] > 0))

    @property
    def content(self) -> int:
        """The common factor of its variable terms, or 1 if it has none."""
        return math.gcd(*(factor for atoms, factor in self.terms if atoms)) or 1

    @property
    def reduced(self) -> Polynomial:
        """Divided by its content, rounding down. It is negative where it was."""
        divisor = self.content
        return _collect((atoms, factor // divisor) for atoms, factor in self.terms)

    @cached_property
    def atoms(self) -> tuple[Expr, ...]:
        return tuple(dict.fromkeys(atom for atoms, _ in self.terms for atom in atoms))

    @cached_property
    def variables(self) -> frozenset[Var]:
        return frozenset(var for atom in self.atoms for var in free_vars(atom))

    def split(self, atom: Expr) -> tuple[Polynomial, Polynomial] | None:
        """`(factor, rest)` with `self == factor * atom + rest`, unless `atom` is squared."""
        if any(atoms.count(atom) > 1 for atoms, _ in self.terms):
            return None
        factor = ((tuple(a for a in atoms if a != atom), n) for atoms, n in self.terms if atom in atoms)
        return _collect(factor), Polynomial(tuple(term for term in self.terms if atom not in term[0]))

    def linear_in(self, var: Var) -> tuple[Polynomial, Polynomial] | None:
        """As `split`, where `var` is not hidden inside another atom either."""
        parts = self.split(var)
        return None if parts is None or any(var in part.variables for part in parts) else parts

    def replace(self, values: Mapping[Expr, Polynomial]) -> Polynomial:
        total = Polynomial()
        for atoms, factor in self.terms:
            product = Polynomial.of(factor)
            for atom in atoms:
                product *= values.get(atom, atom)
            total += product
        return total

    @cached_property
    def expr(self) -> Expr:
        """The canonical expression: additions first, the constant last."""
        total: Expr | None = None
        for atoms, factor in sorted(self.terms, key=lambda term: (term[1] < 0, not term[0])):
            if total is None:
                total = _product(atoms, factor)
            else:
                total = Apply("sub" if factor < 0 else "add", (total, _product(atoms, _wrapped(abs(factor)))))
        return ZERO if total is None else total


def cancelled(dividend: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
    """Both without the factor that all their terms share. They are not both 0."""
    terms = (*dividend.terms, *divisor.terms)
    shared = reduce(and_, (Counter(monomial) for monomial, _ in terms))
    common = _term(shared, math.gcd(*(factor for _, factor in terms)))
    return divmod(dividend, common)[0], divmod(divisor, common)[0]


def _term(atoms: Counter[Expr], factor: int) -> Polynomial:
    """`atoms` are in a monomial's order."""
    return _collect([(tuple(atoms.elements()), factor)])


def _product(atoms: Monomial, factor: int) -> Expr:
    if factor == -1 and atoms:
        return Apply("neg", (_product(atoms, 1),))
    product, *rest = atoms if factor == 1 and atoms else (Const(factor, DType.INT64), *atoms)
    for atom in rest:
        product = Apply("mul", (product, atom))
    return product


@remembered
def _spelling(atom: Expr) -> str:
    return atom.name if isinstance(atom, Var) else repr(atom)


def _collect(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    factors: dict[Monomial, int] = {}
    for atoms, factor in terms:
        factors[atoms] = factors.get(atoms, 0) + factor
    kept = [(atoms, wrapped) for atoms, factor in factors.items() if (wrapped := _wrapped(factor))]
    if len(kept) > 1:
        kept.sort(key=lambda term: list(map(_spelling, term[0])))
    return Polynomial(tuple(kept))


@remembered
def _expand(expr: Expr) -> Polynomial:
    match expr:
        case Const(value=int(value)):
            return Polynomial.of(int(value))
        case Apply("neg", (operand,)):
            return -_expand(operand)
        case Apply("add", (left, right)):
            return _expand(left) + _expand(right)
        case Apply("sub", (left, right)):
            return _expand(left) - _expand(right)
        case Apply("mul", (left, right)):
            a, b = _expand(left), _expand(right)
            if len(a.terms) * len(b.terms) <= _MAX_TERMS:
                return a * b
    return Polynomial((((expr,), 1),))
