"""Fits the polynomials of the vector math functions, and writes templates/simd/math/polynomials.json.

    python tools/fit_polynomials.py

Each fit minimises the largest relative error of the function that it serves. Coefficients are rounded to
their type one at a time, from the constant up, and the remaining ones make up for each rounding. Residuals
are computed with mpmath; float64 only has to find each correction to a few digits.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import mpmath as mp
import numpy as np
from numpy.polynomial import chebyshev

OUTPUT = Path(__file__).parents[1] / "templates/simd/math/polynomials.json"
POINTS = 300
mp.mp.dps = 60

Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Target:
    """P(x) should equal `value(x)`; an error in it, times `weight(x)`, is a relative error of the result."""

    value: Function
    weight: Function
    low: float
    high: float
    leading: tuple[float, ...] = ()  # coefficients that are given, from the constant up


def odd_tail(function: Function, limit: float) -> Target:
    """function(s) = s + s^3 P(s^2), for s up to `limit`."""
    return Target(
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        0,
        limit**2,
    )


def relative(function: Function, low: float, high: float, *leading: float) -> Target:
    return Target(function, lambda x: 1 / function(x), low, high, leading)


def scaled_erfc(limit: float) -> Target:
    def scaled(t: mp.mpf) -> mp.mpf:
        a = 2 * (1 + t) / (1 - t)
        return mp.erfc(a) * mp.exp(a * a) * (1 + 2 * a)

    return Target(lambda t: scaled(t) - 1, lambda t: 1 / scaled(t), -1, (limit - 2) / (limit + 2))


def over_root(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z)) / mp.sqrt(z)


def expm1_tail(limit: float) -> Target:
    return Target(lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / mp.expm1(r), -limit, limit)


def inverse_erf(low: float, high: float, centre: float, power: int = 1) -> Target:
    """erfinv(x) = x P(t - centre), for t from `low` to `high`, where t^power = -log(1 - x^2)."""

    @cache
    def ratio(offset: mp.mpf) -> mp.mpf:
        x = mp.sqrt(-mp.expm1(-((offset + centre) ** power)))
        return mp.erfinv(x) / x

    return relative(ratio, low - centre, high - centre)


def stirling_series(inverse_square: mp.mpf) -> mp.mpf:
    x = 1 / mp.sqrt(inverse_square)
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


HALF_LOG_2 = 0.3467
LOG_RATIO = 0.1716  # the largest f / (2 + f)
# In float32 the quadrant of a large argument is a little uncertain, so r may pass pi/4.
TRIG_LIMIT = {"f32": 0.82, "f64": 0.7855}

LOG_DIRECT = Target(lambda f: (mp.log1p(f) - f) / f**2, lambda f: f**2 / mp.log1p(f), -0.2929, 0.4143)
LOG_BY_RATIO = Target(lambda z: 2 * (over_root(mp.atanh)(z) - 1) / z, lambda z: z / 2, 0, LOG_RATIO**2)
ERF_NEAR_ZERO = Target(lambda z: over_root(mp.erf)(z) - 1, lambda z: 1 / over_root(mp.erf)(z), 0, 1)
LGAMMA = relative(lambda z: mp.loggamma(2 + z) / (z * (z + 1)), -1, 1)
STIRLING = Target(stirling_series, lambda u: mp.sqrt(u) / 8, 0, 1 / 64)

# Group, then name, then the target and the degree.
FITS = {
    "f32": {
        "exp": (relative(mp.exp, -HALF_LOG_2, HALF_LOG_2, 1), 5),
        "expm1": (expm1_tail(HALF_LOG_2), 4),
        "log": (LOG_DIRECT, 7),
        "sinh": (odd_tail(mp.sinh, 1), 2),
        "sin": (odd_tail(mp.sin, TRIG_LIMIT["f32"]), 2),
        "cos": (relative(lambda z: mp.cos(mp.sqrt(z)), 0, TRIG_LIMIT["f32"] ** 2, 1), 4),
        "asin": (odd_tail(mp.asin, 0.5), 4),
        "atan": (odd_tail(mp.atan, 1), 7),
        "erfc": (scaled_erfc(10.25), 9),
    },
    "f64": {
        "exp": (relative(mp.exp, -HALF_LOG_2, HALF_LOG_2, 1, 1), 11),
        "expm1": (expm1_tail(HALF_LOG_2), 9),
        "log": (LOG_BY_RATIO, 6),
        "sinh": (odd_tail(mp.sinh, 1), 6),
        "sin": (odd_tail(mp.sin, TRIG_LIMIT["f64"]), 5),
        "cos": (relative(lambda z: mp.cos(mp.sqrt(z)), 0, TRIG_LIMIT["f64"] ** 2, 1), 7),
        "asin": (odd_tail(mp.asin, 0.5), 11),
        "atan": (odd_tail(mp.atan, 1), 19),
        "erfc": (scaled_erfc(27.5), 25),
        "erf": (ERF_NEAR_ZERO, 11),
    },
    # The float32 pow works in float64, to about 35 bits.
    "f32_pow": {
        "logarithm": (relative(over_root(lambda s: 2 * mp.atanh(s) / mp.ln2), 0, LOG_RATIO**2), 4),
        "power": (relative(lambda r: 2**r, -0.5, 0.5, 1), 7),
    },
    # For codegen/opkiln/loops/composite.py.
    "f32_composite": {
        "lgamma": (LGAMMA, 11),
        "stirling": (STIRLING, 1),
        "erfinv": (inverse_erf(0, 5, 2.5), 8),
        "erfinv_tail": (inverse_erf(2.23, 4, 3, power=2), 8),
    },
    "f64_composite": {
        "lgamma": (LGAMMA, 26),
        "stirling": (STIRLING, 5),
        "erfinv": (inverse_erf(0, 6.25, 3.125), 22),
        "erfinv_tail": (inverse_erf(2.5, 4, 3.25, power=2), 18),
        "erfinv_end": (inverse_erf(4, 6.01, 5, power=2), 16),
    },
}
ERF_DEGREES = (3, 4)
ERF_LIMIT = 3.92
# Q(0). It puts both P and Q just below a power of two, where a rounding costs the least.
ERF_SCALE = 1.6875


def nodes(low: float, high: float) -> np.ndarray:
    return low + (high - low) * (chebyshev.chebpts1(POINTS) + 1) / 2


def minimax(columns: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The mix of the columns whose largest distance from `wanted` is least, by Lawson's iteration."""
    weights = np.ones(len(wanted))
    for _ in range(60):
        root = np.sqrt(weights)
        mix = np.linalg.lstsq(columns * root[:, None], wanted * root)[0]
        weights *= np.abs(columns @ mix - wanted) + 1e-12 * np.abs(wanted).max()
        weights /= weights.max()
    return mix


def chebyshev_to_powers(series: np.ndarray, low: float, high: float) -> np.ndarray:
    """A Chebyshev series over an interval as powers of x, with no digits lost on the way."""
    exact = np.array([mp.mpf(term) for term in series])
    to_unit = np.polynomial.Polynomial(np.array([-mp.mpf(high) - low, mp.mpf(2)]) / (mp.mpf(high) - low))
    return chebyshev.chebval(to_unit, exact).coef if len(exact) > 1 else exact


def fit(target: Target, degree: int, dtype: type[np.floating]) -> tuple[list[np.floating], float]:
    """Coefficients from the constant up, and the error that they leave."""
    x = nodes(target.low, target.high)
    exact_x = np.array([mp.mpf(point) for point in x])
    values = np.array([target.value(point) for point in exact_x])
    weights = np.array([float(target.weight(point)) for point in exact_x])
    coefficients = np.array([mp.mpf(0)] * (degree + 1))
    coefficients[: len(target.leading)] = [mp.mpf(given) for given in target.leading]

    def residuals() -> np.ndarray:
        return (values - np.polyval(coefficients[::-1], exact_x)).astype(float) * weights

    for first_free in range(len(target.leading), degree + 1):
        basis = chebyshev.chebvander(chebyshev.chebpts1(POINTS), degree - first_free)
        for _ in range(2):
            correction = minimax(basis * (weights * x**first_free)[:, None], residuals())
            coefficients[first_free:] += chebyshev_to_powers(correction, target.low, target.high)
        coefficients[first_free] = mp.mpf(float(dtype(float(coefficients[first_free]))))
    return [dtype(float(term)) for term in coefficients], np.abs(residuals()).max()


def fit_erf(top_degree: int, bottom_degree: int) -> tuple[list[np.floating], list[np.floating], float]:
    """P and Q in float32 for erf(a) = 2 t / (1 + t^2), t = a P(a^2) / Q(a^2), and their error."""
    a = nodes(0, ERF_LIMIT)
    erf, erfc = (np.array([float(function(point)) for point in a]) for function in (mp.erf, mp.erfc))
    t = erf / (1 + np.sqrt(erfc * (1 + erf)))
    sensitivity = 2 * (1 - t * t) / (1 + t * t) ** 2 / erf
    top = np.vander(a * a, top_degree + 1, increasing=True) * a[:, None]
    bottom = np.vander(a * a, bottom_degree + 1, increasing=True)
    # Multiplied by Q, the error is linear in the coefficients.
    numerator = np.hstack([top, -bottom * t[:, None]]) * sensitivity[:, None]
    denominator = np.hstack([0 * top, bottom])

    unit = top_degree + 1
    coefficients = ERF_SCALE * np.eye(denominator.shape[1])[unit]
    free = sorted(set(range(len(coefficients))) - {unit}, key=lambda index: index - unit * (index > unit))
    while free:
        for _ in range(12):
            errors = numerator / (denominator @ coefficients)[:, None]
            coefficients[free] += minimax(errors[:, free], -errors @ coefficients)
        rounded = free.pop(0)
        coefficients[rounded] = np.float32(coefficients[rounded])
    error = np.abs(numerator @ coefficients / (denominator @ coefficients)).max()
    return list(np.float32(coefficients[:unit])), list(np.float32(coefficients[unit:])), error


def literals(coefficients: list[np.floating]) -> list[str]:
    return [str(term) + ("f" if isinstance(term, np.float32) else "") for term in coefficients]


def main() -> None:
    groups: dict[str, dict[str, list[str]]] = {group: {} for group in FITS}
    for group, fits in FITS.items():
        for name, (target, degree) in fits.items():
            coefficients, error = fit(
                target, degree, np.float32 if group in ("f32", "f32_composite") else np.float64
            )
            groups[group][name] = literals(coefficients)
            print(f"{group} {name}: relative error 2^{np.log2(error):.1f}")
    top, bottom, error = fit_erf(*ERF_DEGREES)
    groups["f32"] |= {"erf_top": literals(top), "erf_bottom": literals(bottom)}
    print(f"f32 erf: relative error 2^{np.log2(error):.1f}")
    OUTPUT.write_text(json.dumps(groups, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
