"""The typing rules of what takes or gives a complex number."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opkiln.frontend.complex.formulas import FUNCTIONS
from opkiln.frontend.mistakes import Mistake
from opkiln.frontend.promotion import Typing, Value, operand
from opkiln.ir.construct import constant
from opkiln.ir.expressions import FLOAT_TESTS, Apply, Expr
from opkiln.spec.dtypes import DType
from opkiln.spec.suggest import listing

COMPLEX_FUNCTIONS = frozenset({"complex", "conj", "angle"})  # which take real numbers too
_ORDERINGS = frozenset({"lt", "le", "gt", "ge", "min", "max", "argmin", "argmax"})
_ARITHMETIC = frozenset({"add", "sub", "mul", "div", "eq", "ne", "sum", "prod", "any", "all"})


@dataclass(frozen=True)
class Crossing(Apply):
    """From complex operands to a float, or from floats to a complex number."""

    @property
    def dtype(self) -> DType:
        own = self.operands[0].dtype
        return own.part if own.is_complex else own.complex

    def with_operands(self, operands: tuple[Expr, ...]) -> Crossing:
        return replace(self, operands=operands)


def imaginary_literal(number: complex) -> Value:
    parts = (constant(part, DType.FLOAT64) for part in (0, number.imag))
    return Value(Crossing("complex", tuple(parts)), weak=True)


def part_of(value: Value, name: str) -> Value:
    """`name` is `real` or `imag`, which a real number has too."""
    if value.dtype.is_complex:
        return Value(Crossing(name, (value.expr,)), value.weak, value.origin)
    return value if name == "real" else Value(constant(0, value.dtype.computed_as), value.weak, value.origin)


def complex_call(name: str, arguments: Sequence[Value], typing: Typing) -> Value:
    """Of one of `COMPLEX_FUNCTIONS`, or of any function on a complex argument."""
    kind = typing.common(arguments, needs_float=True)
    if name == "conj" and not kind.dtype.is_complex:
        return arguments[0]
    if name == "complex" and kind.dtype.is_complex:
        raise Mistake("`complex` takes two real numbers", "write `a + 1j * b`")
    dtype = kind.dtype.complex if name == "angle" else kind.dtype
    operands = tuple(operand(argument, dtype) for argument in arguments)
    if name in ("complex", "abs", "angle"):
        return Value(Crossing(name, operands), kind.weak, kind.origin)
    if name in FLOAT_TESTS:
        return Value(Apply(name, operands), kind.weak)
    if name not in FUNCTIONS:
        _refuse_ordering(name)
        known = listing(sorted([*FUNCTIONS, "abs", "angle"]), "and")
        raise Mistake(
            f"`{name}` takes no complex number", f"apply it to `.real` and `.imag`; {known} take one"
        )
    return Value(Apply(name, operands), kind.weak, kind.origin)


def check_operation(function: str, dtype: DType) -> None:
    """For an operator or a reducer that works in `dtype`."""
    if dtype.is_complex and function not in _ARITHMETIC:
        _refuse_ordering(function)
        message = "of the operators, only `+ - * / **`, `==` and `!=` take complex numbers"
        raise Mistake(message, "work on `z.real` and `z.imag`, and join them with `complex(re, im)`")


def _refuse_ordering(function: str) -> None:
    if function in _ORDERINGS:
        raise Mistake("complex numbers have no order", "compare `abs(z)`, `z.real` or `z.imag`")
