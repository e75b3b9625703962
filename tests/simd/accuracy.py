"""The error bounds of the math functions, and the references that they are held to."""

from functools import cache

import mpmath as mp
import numpy as np
from scipy import special

from simd.samples import pairs, singles

# In units in the last place, for float32 and float64.
BOUNDS = {
    "exp": (2.5, 1.5),
    "expm1": (2, 2.5),
    "exp2": (2.5, 1.5),
    "log": (1.5, 2),
    "log1p": (2, 2),
    "log2": (2.5, 2),
    "log10": (3, 2.5),
    "sin": (2, 3),
    "cos": (2, 3),
    "tan": (4, 4),
    "asin": (2.5, 2.5),
    "acos": (1.5, 1.5),
    "atan": (2, 2),
    "atan2": (2.5, 2.5),
    "sinh": (2, 2),
    "cosh": (2, 2),
    "tanh": (3, 3),
    "asinh": (3, 3),
    "acosh": (3, 3),
    "atanh": (3, 3),
    "erf": (5.5, 1.5),
    "erfc": (4.5, 4.5),
    "sigmoid": (4, 3),
    "rsqrt": (1.5, 1.5),
    "pow": (1, 1),
}

# Of the functions that lowering writes in terms of those.
COMPOSITE_BOUNDS = {
    "hypot": (1.5, 1.5),
    "cbrt": (1, 1),
    "erfinv": (4, 4),
    "lgamma": (5, 5),
    "logaddexp": (2, 2),
}

BINARY = ("atan2", "pow")
_FLOAT64 = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": special.erf,
    "erfc": special.erfc,
    "sigmoid": lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
}
_EXACT = {
    "rsqrt": lambda x: 1 / mp.sqrt(x),
    "exp2": lambda x: 2**x,
    "log2": lambda x: mp.log(x, 2),
    "pow": mp.power,
}


def inputs(function, dtype):
    """mpmath is slow, so float64 gets fewer."""
    count = 30000 if dtype == np.float32 else 1200
    random = np.random.default_rng(0)
    info = np.finfo(dtype)
    if function in BINARY:
        a, b = pairs(dtype, count)
        # Powers that span the type's range, subnormals included.
        bases = np.abs(a[-count:])
        exponents = random.uniform(info.minexp - info.nmant, info.maxexp, count) / np.log2(bases)
        return np.concatenate([a, bases]), np.concatenate([b, exponents.astype(dtype)])

    overflow, underflow = np.log(float(info.max)), np.log(float(info.smallest_subnormal))
    limits = np.array([overflow, info.maxexp, underflow, info.minexp - info.nmant, np.sqrt(-underflow)])
    extra = [
        random.uniform(-1, 1, count // 3),
        1 + random.normal(size=100) * 2.0 ** random.uniform(-info.nmant, 0, 100),
        (limits[:, None] * random.uniform(0.94, 1.01, 60)).ravel(),
        np.round(2 ** random.uniform(0, 21, 200)) * (np.pi / 2),
    ]
    return (np.concatenate([singles(dtype, count), np.concatenate(extra).astype(dtype)]),)


@cache
def reference(function, dtype):
    """The inputs, their results in float64, and how far the true results lie from those, in ULPs."""
    operands = inputs(function, dtype)
    rounded = (_FLOAT64.get(function) or getattr(np, function))(*(x.astype(np.float64) for x in operands))
    offsets = np.zeros_like(rounded)
    if dtype == np.float64:
        exact = _EXACT.get(function) or getattr(mp, function)
        ordinary = np.isfinite([rounded, *operands]).all(axis=0) & np.all(operands, axis=0)
        # SciPy gives up on erfc before it underflows.
        ordinary &= (rounded != 0) if function != "erfc" else (abs(operands[0]) < 30)
        with mp.workprec(120):
            for i in np.flatnonzero(ordinary):
                value = mp.re(exact(*(mp.mpf(x[i]) for x in operands)))
                rounded[i] = float(value)
                offsets[i] = (value - rounded[i]) / ulp(rounded[i], dtype)
    return operands, rounded, offsets


def ulp(value, dtype):
    info = np.finfo(dtype)
    exponent = np.frexp(np.maximum(abs(value), info.smallest_normal))[1]
    return np.ldexp(1.0, exponent - 1 - info.nmant)


def errors(function, actual):
    """In ULPs. A wrong sign, or a missed NaN, infinity or exact zero, is an infinite error."""
    _, rounded, offsets = reference(function, actual.dtype)
    distance = abs((actual - rounded) / ulp(rounded, actual.dtype) - offsets)
    distance[np.isnan(distance) | (np.signbit(actual) != np.signbit(rounded))] = np.inf
    distance[(rounded == 0) & (actual != 0)] = np.inf
    overflowed = np.isinf(actual) & (actual == rounded.astype(actual.dtype))
    distance[overflowed | np.isnan(actual) & np.isnan(rounded)] = 0
    return distance
