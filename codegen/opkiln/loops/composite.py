"""Functions that are written once, in terms of primitives that every device has in scalars and in vectors.

    hypot(a, b)
becomes, but for a scaling that keeps the squares in range,
    sqrt(mul_add(a, a, b * b))
"""

import json
import math
from collections import Counter
from collections.abc import Callable
from functools import cache, partial

from opkiln.ir.expressions import Apply, Const, Expr, Let, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.terms import Term
from opkiln.ir.traverse import children, map_children
from opkiln.resources import TEMPLATES
from opkiln.spec.dtypes import DType
from opkiln.target.dots import DOTS, Dot


def expanded(call: Apply, fresh: NameSupply) -> Expr:
    """Each operand, and each value that the formula uses twice, is named."""
    parameters = [fresh.var(f"{call.function}_of", call.dtype) for _ in call.operands]
    formula = _FORMULAS[call.function](*map(Term, parameters)).expr
    definitions = dict(zip(parameters, call.operands, strict=True))
    uses: Counter[int] = Counter()
    results: dict[int, Expr] = {}

    def count(node: Expr) -> None:
        uses[id(node)] += 1
        for child in children(node) if uses[id(node)] == 1 else ():
            count(child)

    def named(node: Expr) -> Expr:
        if id(node) not in results:
            results[id(node)] = value = map_children(node, named)
            if uses[id(node)] > 1 and not isinstance(node, Const | Var):
                results[id(node)] = var = fresh.var(f"{call.function}_part", node.dtype)
                definitions[var] = value
        return results[id(node)]

    count(formula)
    body = named(formula)
    for var, value in reversed(definitions.items()):
        body = Let(var, value, body)
    return body


def _is_single(x: Term) -> bool:
    return x.expr.dtype is DType.FLOAT32


def _constant(value: float, like: Term) -> Term:
    return Term(like.like(value))


@cache
def _coefficients(dtype: DType) -> dict[str, list[float]]:
    """As `tools/fit_polynomials.py` fits them."""
    groups = json.loads((TEMPLATES / "simd/math/polynomials.json").read_text(encoding="utf-8"))
    fits = groups[f"f{dtype.bits}_composite"]
    return {name: [float(text.removesuffix("f")) for text in texts] for name, texts in fits.items()}


def _fitted(name: str, x: Term) -> Term:
    return x.polynomial(_coefficients(x.expr.dtype)[name])


def _hypot(a: Term, b: Term) -> Term:
    limit, factor = (2.0**50, 2.0**90) if _is_single(a) else (2.0**450, 2.0**600)
    size = abs(a).apply("max", abs(b))
    is_tiny, is_huge = size < 1 / limit, size >= limit
    scale = _constant(1, a).unless(is_tiny, factor).unless(is_huge, 1 / factor)
    x, y = a * scale, b * scale
    root = x.apply("mul_add", x, y * y).apply("sqrt")
    length = root * _constant(1, a).unless(is_tiny, 1 / factor).unless(is_huge, factor)
    return length.unless(a.apply("isinf").apply("or", b.apply("isinf")), math.inf)  # even beside a NaN


def _cbrt(x: Term) -> Term:
    """A guess by logarithms, then a Newton step whose residual is exact. So whole cubes have whole roots."""
    is_tiny = abs(x) < 2.0**-60  # the residual would underflow
    size = abs(x) * _constant(1, x).unless(is_tiny, 2.0**120)
    guess = (size.apply("log2") * (1 / 3)).apply("exp2")
    square = guess * guess
    residual = square.apply("fma", guess, -size) + guess.apply("fma", guess, -square) * guess
    root = (guess - residual / (square * 3)) * _constant(1, x).unless(is_tiny, 2.0**-40)
    return root.apply("copysign", x).unless(x.apply("eq", 0).apply("or", x.apply("isinf")), x)


def _logaddexp(a: Term, b: Term) -> Term:
    gap = abs(a - b).unless(a.apply("eq", b))  # 0 between equal infinities too
    return a.apply("max", b) + (-gap).apply("exp").apply("log1p")


def _lgamma(x: Term) -> Term:
    """From 1 to 3, a polynomial times both zeros; the recurrence brings all below 8 there."""
    a = abs(x)
    whole, is_small, is_large = a.apply("floor"), a < 1, a >= 8
    z = a - whole.apply("max", 2).unless(is_small, 1)
    product = _constant(1, x)
    for step in range(1, 6):
        product *= (a - step).unless(a < step + 2, 1)
    log = product.unless(is_small.apply("or", is_large), a).apply("log")
    near = (z * (z + 1)).apply("mul_add", _fitted("lgamma", z), log.unless(is_small, -log))

    inverse = 1 / a
    rest = inverse.apply("mul_add", _fitted("stirling", inverse * inverse), (math.log(2 * math.pi) - 1) / 2)
    of_size = near.unless(is_large, (a - 0.5).apply("mul_add", log - 1, rest))

    # gamma(-a) gamma(a) = -pi / (a sin(pi a)). Very near 0, that only changes the sign.
    sine = abs(((a - a.apply("round")) * math.pi).apply("sin"))
    reflected = (-(a * sine / math.pi).apply("log") - of_size).unless(whole.apply("eq", a), math.inf)
    return of_size.unless(x < -(2.0**-30 if _is_single(x) else 2.0**-60), reflected)


def _erfinv(x: Term) -> Term:
    """After Giles: erfinv(x) / x is smooth in w = -log(1 - x^2), and in the tails in its root."""
    w = -((1 - x) * (x + 1)).apply("log")
    root = w.apply("sqrt")
    if _is_single(x):
        ratio = _fitted("erfinv", w - 2.5).unless(w >= 5, _fitted("erfinv_tail", root - 3))
    else:
        tail = _fitted("erfinv_tail", root - 3.25).unless(w >= 16, _fitted("erfinv_end", root - 5))
        ratio = _fitted("erfinv", w - 3.125).unless(w >= 6.25, tail)
    return x * ratio.unless(w.apply("isinf"), math.inf)


def _popcount(bits: Term) -> Term:
    """Adds neighbouring fields of 1, 2 and 4 bits, and then all the bytes. Compilers know this idiom."""
    dtype = bits.expr.dtype
    ones = int(dtype.highest)
    pairs = bits - (bits >> 1 & ones // 3)
    nibbles = (pairs & ones // 5) + (pairs >> 2 & ones // 5)
    return (nibbles + (nibbles >> 4) & ones // 17) * (ones // 255) >> dtype.bits - 8


def _dot(dot: Dot, *words: Term) -> Term:
    def part(word: Term, is_signed: bool, place: int) -> Term:
        signed = word.apply("shl", 32 - dot.bits * (place + 1)) >> 32 - dot.bits
        field: Term = signed if is_signed else word >> dot.bits * place & 2**dot.bits - 1
        return field

    a, b = (
        [part(word, values.start < 0, place) for place in range(dot.terms)]
        for word, values in zip(words, dot.ranges, strict=True)
    )
    first, *others = (left * right for left, right in zip(a, b, strict=True))
    total: Term = sum(others, first)
    return total


_FORMULAS: dict[str, Callable[..., Term]] = {
    "hypot": _hypot,
    "cbrt": _cbrt,
    "tf32": lambda x: x,
    "lgamma": _lgamma,
    "erfinv": _erfinv,
    "logaddexp": _logaddexp,
    "popcount": _popcount,
    **{name: partial(_dot, dot) for name, dot in DOTS.items()},
}
