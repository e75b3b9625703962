"""Primitives on floats: worked out in float64, with the error that the kernel's own dtype may have."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from opkiln.reference.integers import COMPARISONS
from opkiln.reference.values import Array, Value, all_exact, deviation, total_error

FUNCTION_ROUNDINGS = 8  # what a math function may be off by, counted in roundings
_TF32_ERROR = (1 + 2.0**-11) ** 2 - 1  # of a product whose factors are both rounded
_SIMPLE_FRACTION = 2.0**-8


@dataclass(frozen=True)
class Precision:
    """`epsilon` is the relative error allowed to one rounding. A kernel that `regroups` adds in any order."""

    epsilon: float
    smallest_normal: float
    largest: float
    regroups: bool = False

    @staticmethod
    def of(dtype: type[np.float32] | type[np.float64], slack: float) -> "Precision":
        limits = np.finfo(dtype)
        return Precision(
            slack * float(limits.eps), float(limits.smallest_normal), float(limits.max), slack > 1
        )

    def settle(self, result: Array, error: Array) -> Value:
        """Overflows as the dtype would."""
        size = np.abs(result)
        near = (size + error > self.largest) & np.isfinite(result)
        if np.count_nonzero(near):
            beyond = size - error > self.largest
            result = np.where(beyond, np.copysign(np.inf, result), result)
            error = np.where(beyond, 0.0, np.where(near, np.inf, error))
        return Value.within(result, error)


def _each(function: Callable[[float], float]) -> Callable[[Array], Array]:
    return lambda x: np.fromiter(map(function, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _power(base: Array, exponent: Array) -> Array:
    base, exponent = np.broadcast_arrays(base, exponent)
    # The exponent is copied, because NumPy takes a lone 0.5 for a square root, which differs at -inf.
    power: Array = base * base if (exponent == 2).all() else np.power(np.array(base), np.array(exponent))
    return power


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))
    result: Array = np.where(x < 0, small, 1.0) / (1 + small)
    return result


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):
        return math.inf


def _erfinv(x: float) -> float:
    size = abs(x)
    if not size < 1:
        return x * math.inf if size == 1 else math.nan
    y = -NormalDist().inv_cdf((1 - size) / 2) / math.sqrt(2)
    for _ in range(2):  # Newton's steps bring back the digits that `1 - size` lost
        excess = math.erf(y) - size if size < 0.5 else 1 - size - math.erfc(y)
        y -= excess * math.exp(y * y) * (math.sqrt(math.pi) / 2)
    return math.copysign(y, x)


_TESTS: dict[str, Callable[..., Array]] = {"isnan": np.isnan, "isinf": np.isinf, "isfinite": np.isfinite}

_EXACT: dict[str, Callable[..., Array]] = {
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "min": np.minimum,
    "max": np.maximum,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "round": np.rint,
    "copysign": np.copysign,
}

_ROUNDED_ONCE: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "chain_mul": lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b),
    "chain_div": lambda a, b: np.where((a == 0) | np.isinf(b), 0.0, a / b),
    "sqrt": np.sqrt,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "fmod": np.fmod,
}

_APPROXIMATED: dict[str, Callable[..., Array]] = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "exp2", "log", "log1p", "log2", "log10")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "atan2": np.arctan2,
    "pow": _power,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": _each(math.erf),
    "erfc": _each(math.erfc),
    "sigmoid": _sigmoid,
    **{name: getattr(np, name) for name in ("hypot", "cbrt", "logaddexp")},
    "lgamma": _each(_lgamma),
    "erfinv": _each(_erfinv),
    "tf32": np.positive,
}

_FUNCTIONS = _EXACT | _ROUNDED_ONCE | _APPROXIMATED | {"fma": lambda a, b, c: a * b + c}


def plain_float(function: str, operands: Sequence[Array]) -> Array:
    """In float64, with no account of errors."""
    return (COMPARISONS.get(function) or _TESTS.get(function) or _FUNCTIONS[function])(*operands)


def apply_float(function: str, operands: Sequence[Value], precision: Precision) -> Value:
    data = [operand.data for operand in operands]
    if all_exact(operands) and (test := COMPARISONS.get(function) or _TESTS.get(function)):
        return Value(test(*data))
    if function in COMPARISONS:
        error = total_error(operands)
        close = (error > 0) & (np.abs(data[0] - data[1]) <= error)
        return Value(COMPARISONS[function](*data)).unknown_where(close | np.isinf(error))
    if function in _TESTS:
        return Value(_TESTS[function](*data)).unknown_where(np.isinf(total_error(operands)))

    result = _FUNCTIONS[function](*data)
    inherited = _inherited_error(function, result, operands)
    if function in _EXACT:
        return Value.within(result, inherited)
    own = _own_error(function, result, inherited, data, precision)
    return precision.settle(result, inherited + np.where(np.isfinite(result), own, 0.0))


def _own_error(
    function: str, result: Array, inherited: Array, data: Sequence[Array], precision: Precision
) -> Array:
    size = np.abs(result) + inherited
    if function in _ROUNDED_ONCE:
        # Whole numbers and simple fractions stay exact, so that `floor(i / 2)` is no near-tie.
        exact = (inherited == 0) & (result.astype(np.float32) == result)
        if precision.regroups and function in ("add", "sub"):
            # A sum that is exact by luck in this order need not be in another.
            exact &= result % _SIMPLE_FRACTION == 0
            # Nor need its terms cancel.
            size = np.abs(data[0]) + np.abs(data[1]) + inherited
        return np.where(exact, 0.0, precision.epsilon * (size + precision.smallest_normal))
    if function == "tf32":
        rounded: Array = size * _TF32_ERROR + precision.smallest_normal
        return rounded
    if function == "fma":
        terms: Array = size + np.abs(data[0] * data[1]) + precision.smallest_normal
        return precision.epsilon * terms
    if function in ("lgamma", "logaddexp"):  # near their zeros, larger terms cancel
        size += 1 + (_each(_lgamma)(1 - np.minimum(data[0], 0)) if function == "lgamma" else 0)
    exact = (inherited == 0) & (result == 0) & (data[0] == 0)
    return np.where(exact, 0.0, FUNCTION_ROUNDINGS * precision.epsilon * size + precision.smallest_normal)


def _inherited_error(function: str, result: Array, operands: Sequence[Value]) -> Array:
    """How far the operands' errors can move the result."""
    if all_exact(operands):
        return np.zeros(result.shape)
    error = _by_formula(function, operands)
    if error is None:
        error = deviation(_FUNCTIONS[function], result, operands)
    elif not (regular := np.isfinite(error + result)).all():
        error = np.where(regular, error, deviation(_FUNCTIONS[function], result, operands))
    jumps = _jumps(function, operands)
    return error if jumps is None else np.where(jumps, np.inf, error)


def _by_formula(function: str, operands: Sequence[Value]) -> Array | None:
    if function in ("add", "sub", "neg", "abs", "sin", "cos", "hypot", "logaddexp"):  # slopes of at most 1
        return total_error(operands)
    if function in ("mul", "chain_mul"):
        a, b = operands
        error: Array = np.abs(a.data) * b.bound + (np.abs(b.data) + b.bound) * a.bound
        return error
    return None


def _jumps(function: str, operands: Sequence[Value]) -> Array | None:
    """Where a pole or a jump lies inside the operands' intervals, unseen from their corners."""
    first, last = operands[0], operands[-1]
    match function:
        case "div" | "chain_div" | "floordiv":
            return _reaches_zero(last.data, last)
        case "mod" | "fmod":
            quotient = deviation(np.floor_divide, first.data // last.data, operands)
            return np.logical_or(quotient > 0, _reaches_zero(last.data, last))
        case "pow":
            return np.logical_and(_reaches_zero(first.data, first), last.data <= last.bound)
        case "lgamma":
            return _reaches_zero(first.data - np.minimum(np.rint(first.data), 0), first)
        case "tan":
            return _reaches_zero(np.cos(first.data), first)
        case "atan2":
            return np.logical_and(_reaches_zero(first.data, first), last.data <= last.bound)
    return None


def _reaches_zero(data: Array, operand: Value) -> Array:
    return np.logical_and(operand.bound > 0, np.abs(data) <= operand.bound)
