"""The derivative of each primitive.

Higher derivatives differentiate these formulas, so each must hold around a point and not only at it.
"""

import math
from collections.abc import Callable

from opkiln.ir.expressions import CHAIN_RULE, Const
from opkiln.ir.terms import Term


def _pow(g: Term, y: Term, a: Term, b: Term) -> tuple[Term, Term]:
    # 0 ** b is flat for b >= 0, where the formula would give NaN.
    is_flat = a.apply("eq", 0).apply("and", b.apply("ge", 0))
    for_exponent = g.times(y * a.apply("log")).unless(is_flat)
    if isinstance(b.expr, Const) and b.expr.value != 0:
        lower = a if b.expr.value == 2 else a.apply("pow", b.expr.value - 1)
        return (g * b).times(lower), for_exponent
    return g.times(b.times(a.apply("pow", b - 1))), for_exponent


def _atan2(g: Term, y: Term, a: Term, b: Term) -> tuple[Term, Term]:
    # Scaled by the larger, so that the squares neither overflow nor vanish.
    size = a.apply("abs").apply("max", b.apply("abs"))
    a, b = a.over(size), b.over(size)
    scaled = g.over((a * a + b * b) * size)
    return scaled.times(b), -scaled.times(a)


def _root_of_square(a: Term, shift: float) -> Term:
    """`sqrt(a * a + shift)` for a shift of 1 or -1, also where the square overflows."""
    square = a * a + 1 if shift > 0 else (a - 1) * (a + 1)
    return square.apply("sqrt").unless(square.apply("isinf"), a.apply("abs"))


def _gaussian(a: Term) -> Term:
    return (-(a * a)).apply("exp") * (2 / math.sqrt(math.pi))


def _digamma(a: Term) -> Term:
    """By its asymptotic series, once the recurrence has moved the argument to 10 or more."""
    x = (1 - a).unless(a >= 0, a)
    far = x + 10
    inverse_square = 1 / (far * far)
    series = inverse_square / 12
    for coefficient in (-691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + coefficient) * inverse_square
    value = far.apply("log") - 0.5 / far - series
    for step in reversed(range(10)):
        value -= 1 / (x + step)
    return value - (math.pi / ((a - a.apply("round")) * math.pi).apply("tan")).unless(a >= 0)


def _logaddexp(g: Term, y: Term, a: Term, b: Term) -> tuple[Term, Term]:
    gap = (a - b).unless(a.apply("eq", b).apply("and", a.apply("isinf")))  # equal infinities share it too
    return g.times(gap.apply("sigmoid")), g.times((-gap).apply("sigmoid"))


def _shared(g: Term, a: Term, b: Term, loses: str) -> Term:
    return g.unless(a.apply(loses, b)).unless(a.apply("eq", b), g * 0.5)


# From a gradient or a tangent `g`, the result `y` and the operands, to `g` times the slope in each operand.
DERIVATIVES: dict[str, Callable[..., tuple[Term | None, ...]]] = {
    "add": lambda g, y, a, b: (g, g),
    "sub": lambda g, y, a, b: (g, -g),
    "neg": lambda g, y, a: (-g,),
    "mul": lambda g, y, a, b: (g.times(b), g.times(a)),
    "div": lambda g, y, a, b: (g.over(b), -g.over(b).times(y)),
    "fma": lambda g, y, a, b, c: (g.times(b), g.times(a), g),
    "mod": lambda g, y, a, b: (g, -g.times(a.apply("floordiv", b))),
    "fmod": lambda g, y, a, b: (g, -g.times((a / b).apply("trunc"))),
    "pow": _pow,
    "abs": lambda g, y, a: (g.times(a.apply("sign")),),
    "copysign": lambda g, y, a, b: (g.times(a.apply("sign") * y.apply("sign")), None),
    "max": lambda g, y, a, b: (_shared(g, a, b, "lt"), _shared(g, b, a, "lt")),
    "min": lambda g, y, a, b: (_shared(g, a, b, "gt"), _shared(g, b, a, "gt")),
    "sqrt": lambda g, y, a: (g.over(y + y),),
    "rsqrt": lambda g, y, a: (g.times(y).times(y * y) * -0.5,),
    "exp": lambda g, y, a: (g.times(y),),
    "expm1": lambda g, y, a: (g.times(a.apply("exp")),),
    "exp2": lambda g, y, a: (g.times(y) * math.log(2),),
    "log": lambda g, y, a: (g.over(a),),
    "log1p": lambda g, y, a: (g.over(a + 1),),
    "log2": lambda g, y, a: (g.over(a * math.log(2)),),
    "log10": lambda g, y, a: (g.over(a) / math.log(10),),
    "erf": lambda g, y, a: (g.times(_gaussian(a)),),
    "erfc": lambda g, y, a: (-g.times(_gaussian(a)),),
    "erfinv": lambda g, y, a: (g.over(_gaussian(y)),),
    "lgamma": lambda g, y, a: (g.times(_digamma(a)),),
    "logaddexp": _logaddexp,
    "hypot": lambda g, y, a, b: (g.times(a.over(y)), g.times(b.over(y))),
    "tf32": lambda g, y, a: (g,),
    "cbrt": lambda g, y, a: (g.over(y * y * 3),),
    "sigmoid": lambda g, y, a: (g.times(y * (1 - y)),),
    "sin": lambda g, y, a: (g.times(a.apply("cos")),),
    "cos": lambda g, y, a: (-g.times(a.apply("sin")),),
    "tan": lambda g, y, a: (g.times(y * y + 1),),
    "asin": lambda g, y, a: (g.times(((1 - a) * (a + 1)).apply("rsqrt")),),
    "acos": lambda g, y, a: (-g.times(((1 - a) * (a + 1)).apply("rsqrt")),),
    "atan": lambda g, y, a: (g.over(a * a + 1),),
    "atan2": _atan2,
    "sinh": lambda g, y, a: (g.times(a.apply("cosh")),),
    "cosh": lambda g, y, a: (g.times(a.apply("sinh")),),
    "tanh": lambda g, y, a: (g.times(1 - y * y),),
    "asinh": lambda g, y, a: (g.over(_root_of_square(a, 1)),),
    "acosh": lambda g, y, a: (g.over(_root_of_square(a, -1)),),
    "atanh": lambda g, y, a: (g.over((1 - a) * (a + 1)),),
}
DERIVATIVES |= {chained: DERIVATIVES[plain] for chained, plain in CHAIN_RULE.items()}

# Where the other operand has no gradient, it is a threshold, and it wins a tie: relu has slope 0 at 0.
THRESHOLDS: dict[str, Callable[..., tuple[Term | None, ...]]] = {
    "max": lambda g, y, a, b: (g.unless(a.apply("le", b)), g.unless(b.apply("le", a))),
    "min": lambda g, y, a, b: (g.unless(a.apply("ge", b)), g.unless(b.apply("ge", a))),
}

PIECEWISE_CONSTANT = frozenset({"floor", "ceil", "trunc", "round", "sign", "floordiv"})
