"""Sizes that only a call decides: the IR's size algebra, behind Python's operators.

Arithmetic returns a plain `int` wherever the names cancel, so that static and symbolic shapes share all code.
"""

import ast
import math
import operator
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from opkiln.ir.algebra import Polynomial, cancelled
from opkiln.ir.construct import call
from opkiln.ir.expressions import TRUE, Expr, Var
from opkiln.ir.facts import Facts
from opkiln.ir.sizes import SizeRules
from opkiln.ir.text import spell

Dim: TypeAlias = "int | Size"
Shape: TypeAlias = "tuple[int | Size, ...]"


@dataclass(frozen=True)
class Size:
    """`==` compares normal forms: sizes that differ may still be equal in some call."""

    value: Polynomial

    @staticmethod
    def named(name: str) -> "Size":
        """A size that is never negative."""
        return Size(Polynomial.of(Var(name)))

    def __add__(self, other: Dim) -> Dim:
        return _dim(self.value + _polynomial(other))

    def __mul__(self, other: Dim) -> Dim:
        return _dim(self.value * _polynomial(other))

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _quotient(self, other)

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _quotient(other, self)

    def __mod__(self, other: Dim) -> Dim:
        return _dim(_applied("mod", self, other))

    def __rmod__(self, other: Dim) -> Dim:
        return _dim(_applied("mod", other, self))

    def __str__(self) -> str:
        return spell(self.value.expr)


def _polynomial(size: Dim) -> Polynomial:
    return size.value if isinstance(size, Size) else Polynomial.of(int(size))


def _dim(value: Expr | Polynomial) -> Dim:
    value = Polynomial.of(value)
    return Size(value) if value.constant is None else value.constant


def _applied(function: str, a: Dim, b: Dim, least: int = 0) -> Expr:
    """In normal form, given that every name is at least `least`."""
    left, right = _polynomial(a), _polynomial(b)
    names = sorted(left.variables | right.variables, key=lambda var: var.name)
    bounds = tuple(Polynomial.of(var) - least for var in names)
    facts = Facts({}, frozenset(), frozenset(), bounds).with_symbols(*names)
    return SizeRules(facts, cancels=True).normal_form(call(function, left.expr, right.expr))


def _quotient(a: Dim, b: Dim) -> Dim:
    top, bottom = map(_dim, cancelled(_polynomial(a), _polynomial(b)))
    return _dim(_applied("floordiv", top, bottom))


def at_most(small: Dim, large: Dim, *, least: int = 0) -> bool:
    """Whether `small <= large` can be shown for every call in which no name is below `least`."""
    if isinstance(small, Size) or isinstance(large, Size):
        return _applied("le", small, large, least) == TRUE
    return small <= large


def minimum(a: Dim, b: Dim) -> Dim:
    return _dim(_applied("min", a, b)) if isinstance(a, Size) or isinstance(b, Size) else min(a, b)


def maximum(a: Dim, b: Dim) -> Dim:
    return _dim(_applied("max", a, b)) if isinstance(a, Size) or isinstance(b, Size) else max(a, b)


def sides(difference: Dim) -> tuple[Dim, Dim]:
    """What is added and what is subtracted."""
    added = _dim(_polynomial(difference).positive_terms)
    return added, added - difference


def names_in(size: Dim) -> set[str]:
    return {var.name for var in _polynomial(size).variables}


def bracketed(size: Dim) -> str:
    text = str(size)
    return text if text.isidentifier() or text.isdigit() else f"({text})"


def ceil_div(size: Dim, divisor: Dim) -> Dim:
    return (size + divisor - 1) // divisor


def product(sizes: Iterable[Dim]) -> Dim:
    factors: list[Any] = list(sizes)
    result: Dim = math.prod(factors)
    return result


_OPERATORS: dict[object, Callable[[Any, Any], Dim]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    "min": minimum,
    "max": maximum,
}


def evaluate(text: str, names: Mapping[str, Dim]) -> Dim:
    """The value of an axis of an op's spec, such as `(H + 2 * pad - KH) // stride + 1`."""

    def value(node: ast.expr) -> Dim:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return names[name]
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, operation, right):
                return _OPERATORS[type(operation)](value(left), value(right))
            case ast.Call(ast.Name(function), [left, right]):
                return _OPERATORS[function](value(left), value(right))
        raise AssertionError(f"not a size: {text}")

    return value(ast.parse(text, mode="eval").body)
