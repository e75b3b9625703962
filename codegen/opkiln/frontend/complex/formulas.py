"""Complex arithmetic and functions, in real terms.

Gradients are derived from these formulas. So a formula that folds a sign away does so with a selection, and
not with `abs`, whose slope of 0 at 0 would be wrong on the axes.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

from opkiln.ir.expressions import Const
from opkiln.ir.terms import Term
from opkiln.spec.dtypes import DType

_MAX_MULTIPLIED_POWER = 100
_HALF_OF_RANGE = {DType.FLOAT32: 2.0**126, DType.FLOAT64: 2.0**1022}  # sums of two smaller ones are finite
_SAFE_EXPONENT = {DType.FLOAT32: 88, DType.FLOAT64: 709}
_FLAT_TANH = 20  # beyond this, the real part of `tanh` rounds to 1


@dataclass(frozen=True)
class Complex:
    """`let` gives a term a name, so that it is worked out once however often it is used.

    A part that is the literal 0 takes no part in arithmetic, so `2 * z` and `1j * z` cost two products.
    """

    real: Term
    imag: Term
    let: Callable[[Term], Term]

    @property
    def is_real(self) -> bool:
        return _is_zero(self.imag)

    @property
    def is_imaginary(self) -> bool:
        return _is_zero(self.real) and not self.is_real

    @property
    def parts(self) -> tuple[Term, Term]:
        """Named."""
        return self.let(self.real), self.let(self.imag)

    def of(self, real: Term | float, imag: Term | float = 0) -> Complex:
        return replace(self, real=Term(self.real.like(real)), imag=Term(self.real.like(imag)))

    def named(self) -> Complex:
        return self.of(*self.parts)

    def unless(self, condition: Term, other: Complex) -> Complex:
        test = self.let(condition)
        return self.of(self.real.unless(test, other.real), self.imag.unless(test, other.imag))

    def conj(self) -> Complex:
        return self.of(self.real, _negative(self.imag))

    def times_i(self) -> Complex:
        return self.of(_negative(self.imag), self.real)

    def over_i(self) -> Complex:
        return self.of(self.imag, _negative(self.real))

    def __neg__(self) -> Complex:
        return self.of(_negative(self.real), _negative(self.imag))

    def __add__(self, other: Complex) -> Complex:
        return self.of(_sum(self.real, other.real), _sum(self.imag, other.imag))

    def __sub__(self, other: Complex) -> Complex:
        return self.of(_difference(self.real, other.real), _difference(self.imag, other.imag))

    def __mul__(self, other: Complex) -> Complex:
        if other.is_real:
            return self._scaled("mul", other.real)
        if other.is_imaginary:
            return self._scaled("mul", other.imag).times_i()
        if self.is_real or self.is_imaginary:
            return other * self
        a, b = self.parts
        c, d = other.parts
        return self.of(a * c - b * d, a * d + b * c)

    def __truediv__(self, other: Complex) -> Complex:
        """Smith's method, which squares nothing. Operands near the end of the range are halved first."""
        if other.is_real:
            return self._scaled("div", other.real)
        if other.is_imaginary:
            return self._scaled("div", other.imag).over_i()
        let, (a, b) = self.let, self.parts
        is_swapped, larger, _, ratio = _by_size(other)
        size = abs(a).apply("max", abs(b)).apply("max", abs(larger))
        scale = let(_choice(size >= _HALF_OF_RANGE[a.expr.dtype], a, 0.5, 1))
        p, q = let(a.unless(is_swapped, b) * scale), let(b.unless(is_swapped, a) * scale)
        divisor = let(larger * scale * (ratio * ratio + 1))
        imag = let((q - p * ratio) / divisor)
        return self.of((p + q * ratio) / divisor, imag.unless(is_swapped, -imag))

    def __pow__(self, exponent: Complex) -> Complex:
        if exponent.is_real and isinstance(exponent.real.expr, Const):
            number = exponent.real.expr.value
            if number == 0.5:
                return _sqrt(self)
            if abs(number) <= _MAX_MULTIPLIED_POWER and number % 1 == 0:
                return _whole_power(self if number >= 0 else self.of(1) / self, abs(int(number)))
        base, exponent = self.named(), exponent.named()
        at_zero = _choice(exponent.real.apply("gt", 0), base.real, 0, math.nan)
        is_unit = self.let(exponent.equals(self.of(0)))
        limit = self.of(at_zero.unless(is_unit, 1), at_zero.unless(is_unit, 0))
        return _exp(exponent * _log(base)).unless(base.equals(self.of(0)), limit)

    def equals(self, other: Complex) -> Term:
        return self.real.apply("eq", other.real) & self.imag.apply("eq", other.imag)

    def _scaled(self, function: str, factor: Term) -> Complex:
        if function == "mul" and factor.expr == factor.like(1):
            return self
        factor = self.let(factor)
        real = self.real if self.is_imaginary else self.real.apply(function, factor)
        return self.of(real, self.imag if self.is_real else self.imag.apply(function, factor))


def _is_zero(term: Term) -> bool:
    return term.expr == term.like(0)


def _negative(term: Term) -> Term:
    if isinstance(term.expr, Const):
        return Term(term.like(0 - term.expr.value))
    return -term


def _sum(a: Term, b: Term) -> Term:
    return a if _is_zero(b) else b if _is_zero(a) else a + b


def _difference(a: Term, b: Term) -> Term:
    return a if _is_zero(b) else _negative(b) if _is_zero(a) else a - b


def _choice(condition: Term, like: Term, then: float, otherwise: float) -> Term:
    return Term(like.like(otherwise)).unless(condition, then)


def _sign(term: Term) -> Term:
    """1 or -1, also for a zero."""
    return Term(term.like(1)).apply("copysign", term)


def _times_wave(size: Term, wave: Term, let: Callable[[Term], Term]) -> Term:
    """A sine of 0 stays 0 where `size` has overflowed, so that a real argument gives a real result."""
    size, wave = let(size), let(wave)
    return (size * wave).unless(wave.apply("eq", 0) & size.apply("isinf"), wave)


def _by_size(z: Complex) -> tuple[Term, Term, Term, Term]:
    """Whether the imaginary part is the larger; the larger part, the smaller, and their ratio."""
    x, y = z.parts
    is_swapped = z.let(abs(x) < abs(y))
    larger, smaller = z.let(x.unless(is_swapped, y)), z.let(y.unless(is_swapped, x))
    has_no_ratio = z.of(x, y).equals(z.of(0)).apply("or", larger.apply("isinf"))
    return is_swapped, larger, smaller, z.let((smaller / larger).unless(has_no_ratio))


def _whole_power(z: Complex, exponent: int) -> Complex:
    if exponent < 2:
        return z if exponent else z.of(1)
    z = z.named()
    if exponent % 2:
        return _whole_power(z, exponent - 1) * z
    return _whole_power(z * z, exponent // 2)


def _exp(z: Complex) -> Complex:
    if z.is_real:
        return z.of(z.real.apply("exp"))
    x, y = z.parts
    if z.is_imaginary:
        return z.of(y.apply("cos"), y.apply("sin"))
    # `exp(x)` may overflow where its product with a sine does not, so there it comes as two factors.
    is_large = z.let(x >= _SAFE_EXPONENT[x.expr.dtype])
    first = z.let(x.unless(is_large, x * 0.5).apply("exp"))
    second = z.let(Term(x.like(1)).unless(is_large, first))
    sine = z.let(y.apply("sin"))
    return z.of(
        first * y.apply("cos") * second, (first * sine * second).unless(is_large & y.apply("eq", 0), y)
    )


def _log(z: Complex) -> Complex:
    z = z.named()
    _, larger, smaller, ratio = _by_size(z)
    size = z.let(larger * _sign(larger))
    # Near the unit circle, the logarithm of a rounded modulus would have no digit right.
    is_near = z.let((size >= 0.5) & (size < 2))
    rest = (ratio * ratio).unless(is_near, (size - 1) * (size + 1) + smaller * smaller)
    return z.of(size.apply("log").unless(is_near) + rest.apply("log1p") * 0.5, angle(z))


def _sqrt(z: Complex) -> Complex:
    """The larger part is `sqrt((|x| + |z|) / 2)`, which cancels nothing. Scaling keeps that sum in range."""
    let, (x, y) = z.let, z.parts
    is_large, is_left = let(abs(x).apply("max", abs(y)) >= 1), let(x < 0)
    scale = let(_choice(is_large, x, 2.0**-2, 2.0**60))
    across = let(x.unless(is_left, -x) * scale)
    root = ((across + across.apply("hypot", y * scale)) * 0.5).apply("sqrt")
    larger = let(root * _choice(is_large, x, 2, 2.0**-30))
    smaller = let((y / (larger * 2)).unless(larger.apply("eq", 0).apply("or", y.apply("isinf")), y))
    sign = let(_sign(y))
    return z.of(larger.unless(is_left, smaller * sign), smaller.unless(is_left, larger * sign))


def _sinh(z: Complex) -> Complex:
    x, y = z.parts
    return z.of(x.apply("sinh") * y.apply("cos"), _times_wave(x.apply("cosh"), y.apply("sin"), z.let))


def _cosh(z: Complex) -> Complex:
    x, y = z.parts
    return z.of(x.apply("cosh") * y.apply("cos"), _times_wave(x.apply("sinh"), y.apply("sin"), z.let))


def _tanh(z: Complex) -> Complex:
    let, (x, y) = z.let, z.parts
    sinh, cosine = let(x.apply("sinh")), let(y.apply("cos"))
    wave, divisor = let(y.apply("sin") * cosine), let(sinh * sinh + cosine * cosine)
    near = z.of(sinh * x.apply("cosh") / divisor, wave / divisor)
    return near.unless(abs(x) >= _FLAT_TANH, z.of(_sign(x), wave * (abs(x) * -2).apply("exp") * 4))


def angle(z: Complex) -> Term:
    return z.imag.apply("atan2", z.real)


def _either(test: str) -> Callable[[Complex], Term]:
    return lambda z: z.real.apply(test).apply("or", z.imag.apply(test))


OPERATORS: dict[str, Callable[..., Complex]] = {
    "add": Complex.__add__,
    "sub": Complex.__sub__,
    "mul": Complex.__mul__,
    "div": Complex.__truediv__,
    "pow": Complex.__pow__,
    "neg": Complex.__neg__,
}
FUNCTIONS: dict[str, Callable[[Complex], Complex]] = {
    "conj": Complex.conj,
    "exp": _exp,
    "log": _log,
    "log2": lambda z: _log(z) * z.of(1 / math.log(2)),
    "log10": lambda z: _log(z) * z.of(1 / math.log(10)),
    "sqrt": _sqrt,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda z: _sinh(z.times_i()).over_i(),
    "cos": lambda z: _cosh(z.times_i()),
    "tan": lambda z: _tanh(z.times_i()).over_i(),
}
# Those that give a float or a bool.
MEASURES: dict[str, Callable[..., Term]] = {
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "abs": lambda z: z.real.apply("hypot", z.imag),
    "angle": angle,
    "eq": Complex.equals,
    "ne": lambda a, b: a.equals(b).apply("not"),
    "isnan": _either("isnan"),
    "isinf": _either("isinf"),
    "isfinite": lambda z: z.real.apply("isfinite") & z.imag.apply("isfinite"),
}
