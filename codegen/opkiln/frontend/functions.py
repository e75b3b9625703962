"""The built-in scalar functions and constants, and their typing rules."""

import math
from collections.abc import Sequence
from functools import reduce

from opkiln.frontend.complex.rules import COMPLEX_FUNCTIONS, complex_call
from opkiln.frontend.mistakes import Mistake, counted
from opkiln.frontend.operators import ON_BOOLS, apply, binary
from opkiln.frontend.promotion import Kind, Origin, Typing, Value, as_number
from opkiln.frontend.random_numbers import DISTRIBUTIONS
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import (
    COMPOSITE,
    FLOAT_ARITHMETIC,
    FLOAT_TESTS,
    TRANSCENDENTAL,
    Apply,
    Const,
    Reducer,
)
from opkiln.spec.dtypes import DType

CONSTANTS = {"inf": math.inf, "nan": math.nan, "pi": math.pi}
DTYPES = {dtype.value: dtype for dtype in DType}
REDUCERS = {reducer.value: reducer for reducer in Reducer}

_ROUNDINGS = frozenset({"floor", "ceil", "trunc", "round"})
_ARGUMENT_COUNTS = {
    **dict.fromkeys(("atan2", "complex", "copysign", "fmod", "hypot", "logaddexp"), 2),
    "fma": 3,
}

SCALAR_FUNCTIONS = (
    TRANSCENDENTAL
    | FLOAT_TESTS
    | COMPLEX_FUNCTIONS
    | FLOAT_ARITHMETIC - {"div"}
    | {"abs", "sign", "fmod", "min", "max", "popcount", "tf32"}
)
BUILT_INS = frozenset({*SCALAR_FUNCTIONS, *REDUCERS, *DTYPES, *DISTRIBUTIONS, "index", "len", "range"})
ONLY_IN_KERNELS = frozenset(
    {*COMPOSITE, *DISTRIBUTIONS, *COMPLEX_FUNCTIONS, "complex64", "complex128", "index"}
)


def call_function(name: str, arguments: Sequence[Value], typing: Typing) -> Value:
    if name not in ("min", "max"):
        check_count(name, _ARGUMENT_COUNTS.get(name, 1), len(arguments))
    if name in COMPLEX_FUNCTIONS or any(argument.dtype.is_complex for argument in arguments):
        return complex_call(name, arguments, typing)
    if name in ("min", "max"):
        return _extreme(name, arguments, typing)
    if name == "fmod":
        return binary(name, arguments[0], arguments[1], typing)

    kind = typing.common(arguments)
    if name == "popcount":
        return _popcount(arguments[0], as_number(kind))
    if name in ("abs", "sign"):
        return arguments[0] if kind.dtype == DType.BOOL else apply(name, arguments, kind)
    if name in _ROUNDINGS and not kind.dtype.is_float:
        return arguments[0]
    if name in FLOAT_TESTS and not kind.dtype.is_float:
        return Value(Const(name == "isfinite", DType.BOOL), kind.weak)
    return apply(name, arguments, typing.common(arguments, needs_float=True))


def check_count(name: str, expected: int, given: int) -> None:
    if given != expected:
        raise Mistake(
            f"`{name}` takes {counted(expected, 'argument')}, but this call gives {given}",
            f"write `{name}({', '.join('abcdefgh'[:expected])})`",
        )


def _popcount(value: Value, kind: Kind) -> Value:
    if kind.dtype.is_float:
        raise Mistake(f"`popcount` takes an integer, not {kind.dtype}", "cast with `int32(...)`")
    count = Apply("popcount", (convert(value.expr, DType(f"uint{kind.dtype.bits}")),))
    if kind.weak:
        return Value(convert(count, DType.INT64), weak=True)
    return Value(convert(count, DType.INT32), origin=Origin.UNSIGNED)


def _extreme(name: str, arguments: Sequence[Value], typing: Typing) -> Value:
    if len(arguments) < 2:
        raise Mistake(
            f"`{name}` takes two or more values, or a generator",
            f"write `{name}(a, b)` or `{name}(x[k] for k in range(K))`",
        )
    kind = typing.common(arguments)
    function = ON_BOOLS[name] if kind.dtype is DType.BOOL else name
    return reduce(lambda left, right: apply(function, (left, right), kind), arguments)
