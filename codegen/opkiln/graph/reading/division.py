"""Dividing polynomials of sizes, with one spelling for each result."""

import math
from collections import Counter

from opkiln.ir.algebra import Monomial, Polynomial
from opkiln.ir.construct import call, product
from opkiln.ir.expressions import Apply, Const, Expr
from opkiln.ir.facts import ATTR_LIMIT
from opkiln.passes.folding import split_multiples


def divided(dividend: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
    """`(quotient, rest)`, by long division. `divisor` is not the zero polynomial."""
    atoms = tuple(dict.fromkeys((*divisor.atoms, *dividend.atoms)))

    def leading(value: Polynomial) -> tuple[Monomial, int]:
        return max(value.terms, key=lambda term: [term[0].count(atom) for atom in atoms])

    lead, weight = leading(divisor)
    quotient = rest = Polynomial()
    while dividend.terms:
        monomial, factor = leading(dividend)
        if factor % weight == 0 and Counter(lead) <= Counter(monomial):
            term = _term(Counter(monomial) - Counter(lead), factor // weight)
            quotient, dividend = quotient + term, dividend - term * divisor
        else:
            term = Polynomial(((monomial, factor),))
            rest, dividend = rest + term, dividend - term
    return quotient, rest


def cancelled(dividend: Polynomial, divisor: Polynomial) -> tuple[Polynomial, Polynomial]:
    """Both without the factor that all their terms share."""
    terms = (*dividend.terms, *divisor.terms)
    shared = Counter(terms[0][0])
    for monomial, _ in terms:
        shared &= Counter(monomial)
    common = _term(shared, math.gcd(*(factor for _, factor in terms)))
    return divided(dividend, common)[0], divided(divisor, common)[0]


def floor_by_constant(dividend: Polynomial, divisor: int) -> Polynomial:
    """`divisor` is positive."""
    whole, rest = _split(dividend, divisor)
    if rest.constant is not None:
        return whole
    rest, divisor, _ = _reduced(rest, divisor)
    for atom in rest.atoms:
        match atom, rest.split(atom):
            case Apply("floordiv", (inner, Const(int(by)))), (factor, others):
                # (a // b + c) // d is (a + b * c) // (b * d), so a chain of strides stays one division.
                if factor.constant == 1 and 0 < by * divisor < ATTR_LIMIT:
                    return whole + floor_by_constant(others * by + inner, by * divisor)
    return whole + _applied("floordiv", rest, divisor)


def remainder_by_constant(dividend: Polynomial, divisor: int) -> Polynomial:
    """`divisor` is positive."""
    _, rest = _split(dividend, divisor)
    if rest.constant is not None:
        return rest
    reduced, divisor, common = _reduced(rest, divisor)
    return Polynomial.of(_applied("mod", reduced, divisor)) * common + rest.offset % common


def _split(dividend: Polynomial, divisor: int) -> tuple[Polynomial, Polynomial]:
    """The multiples of `divisor`, divided by it, and what is left."""
    whole, rest = split_multiples(dividend, Polynomial.of(divisor))
    carry = rest.offset // divisor
    return whole + carry, rest - carry * divisor


def _reduced(dividend: Polynomial, divisor: int) -> tuple[Polynomial, int, int]:
    common = math.gcd(divisor, *(factor for atoms, factor in dividend.terms if atoms))
    return _split(dividend, common)[0], divisor // common, common


def _applied(function: str, dividend: Polynomial, divisor: int) -> Expr:
    return call(function, dividend.expr, Polynomial.of(divisor).expr)


def _term(atoms: Counter[Expr], factor: int) -> Polynomial:
    return Polynomial.of(product([factor, *atoms.elements()]))
