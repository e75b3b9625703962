"""Interval analysis: the least and the greatest value that an integer expression can have."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import add, floordiv, lshift, mul, rshift, sub
from typing import NamedTuple

from opkiln.ir.expressions import Apply, Cast, Const, Expr, Let, Reduce, Reducer, Select, Var
from opkiln.spec.dtypes import DType


class Interval(NamedTuple):
    low: int
    high: int

    @staticmethod
    def of(dtype: DType) -> Interval:
        return Interval(int(dtype.lowest), int(dtype.highest))

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def is_within(self, other: Interval) -> bool:
        return other.low <= self.low and self.high <= other.high

    def join(self, other: Interval) -> Interval:
        return Interval(min(self.low, other.low), max(self.high, other.high))


@dataclass
class Intervals:
    """`known` has the variables that are known better than by their dtype."""

    known: dict[Var, Interval] = field(default_factory=dict)
    _found: dict[int, tuple[Expr, Interval]] = field(default_factory=dict)  # by identity: hashing is slow

    def __call__(self, expr: Expr) -> Interval:
        if id(expr) not in self._found:
            whole = Interval.of(expr.dtype)
            exact = self._unwrapped(expr) or whole
            self._found[id(expr)] = expr, exact if exact.is_within(whole) else whole
        return self._found[id(expr)][1]

    def define(self, var: Var, value: Expr) -> None:
        """For a variable that never changes."""
        if var in self.known:
            self._found.clear()
        if var.dtype.is_integer:
            self.known[var] = self(value)

    def _unwrapped(self, expr: Expr) -> Interval | None:
        match expr:
            case Const(value):
                return Interval(int(value), int(value))
            case Var():
                return self.known.get(expr)
            case Cast(value) if not value.dtype.is_float:
                return self(value)
            case Select(_, then, otherwise):
                return self(then).join(self(otherwise))
            case Let(_, _, body):
                return self(body)
            case Reduce(Reducer.MAX | Reducer.MIN, _, value):
                ends = Interval.of(value.dtype)
                empty = ends.low if expr.reducer is Reducer.MAX else ends.high
                return self(value).join(Interval(empty, empty))
            case Apply(function, (a,)) if expr.dtype.is_integer:
                return _unary(function, self(a))
            case Apply(function, (a, b)) if expr.dtype.is_integer:
                return _binary(function, self(a), self(b))
        return None


_MONOTONIC: Mapping[str, Callable[[int, int], int]] = {
    "add": add,
    "sub": sub,
    "mul": mul,
    "min": min,
    "max": max,
}


def _corners(function: Callable[[int, int], int], a: Interval, b: Interval) -> Interval:
    values = [function(x, y) for x in a for y in b]
    return Interval(min(values), max(values))


def _unary(function: str, a: Interval) -> Interval | None:
    return {
        "neg": Interval(-a.high, -a.low),
        "not": Interval(~a.high, ~a.low),
        "abs": Interval(max(a.low, 0), a.magnitude),
        "sign": Interval(-1, 1),
    }.get(function)


def _binary(function: str, a: Interval, b: Interval) -> Interval | None:
    match function:
        case _ if function in _MONOTONIC:
            return _corners(_MONOTONIC[function], a, b)
        case "floordiv":
            return _corners(floordiv, a, b) if b.low > 0 else Interval(-a.magnitude, a.magnitude)
        case "mod":
            return Interval(min(b.low + 1, 0), max(b.high - 1, 0))
        case "fmod":
            return a.join(Interval(0, 0))
        case "shr":
            return _corners(rshift, a, b) if b.low >= 0 else a.join(Interval(0, 0))
        case "shl" if b.is_within(Interval(0, 64)):
            return _corners(lshift, a, b)
        case "pow" if b.is_within(Interval(0, 64)):
            top = max(a.magnitude, 1) ** b.high
            return Interval(0 if a.low >= 0 else -top, top)
        case "and" if a.low >= 0 or b.low >= 0:
            return Interval(0, min(side.high for side in (a, b) if side.low >= 0))
        case "and" | "or" | "xor":
            low, high = a.join(b)
            limit = 1 << max(max(high, 0).bit_length(), max(~low, 0).bit_length())
            return Interval(0 if low >= 0 else -limit, limit - 1)
    return None
