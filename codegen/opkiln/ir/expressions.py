"""Typed scalar expressions.

Nothing is implicit here: weak types are resolved, every conversion is a `Cast`, and helpers are inlined.
A 16-bit float exists only as the result of a `Load` or a `Cast`, and only a `Cast` or a store consumes it.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType

# Primitives, by the names that `Apply.function` holds. All operands of one have the same dtype.
COMPARISONS = frozenset({"lt", "le", "gt", "ge", "eq", "ne"})
FLOAT_TESTS = frozenset({"isnan", "isinf", "isfinite"})
BITWISE = frozenset({"and", "or", "xor", "not"})  # the only primitives on bools, with `eq` and `ne`
SHIFTS = frozenset({"shl", "shr"})
ARITHMETIC = frozenset(
    {"add", "sub", "mul", "floordiv", "mod", "fmod", "pow", "neg", "abs", "sign", "min", "max"}
)
FLOAT_ARITHMETIC = frozenset({"div", "floor", "ceil", "trunc", "round", "sqrt", "rsqrt", "fma", "copysign"})
# Lowering writes these in terms of the others. `popcount` takes a uint32 or a uint64.
# `tf32` gives its operand, and lets a contraction round both of its own to 11 bits.
COMPOSITE = frozenset({"hypot", "cbrt", "lgamma", "erfinv", "logaddexp", "popcount", "tf32"})
TRANSCENDENTAL = frozenset(
    {"exp", "expm1", "exp2", "log", "log1p", "log2", "log10", "erf", "erfc", "sigmoid"}
    | {"sin", "cos", "tan", "asin", "acos", "atan", "atan2"}
    | {"sinh", "cosh", "tanh", "asinh", "acosh", "atanh"}
    | COMPOSITE - {"popcount", "tf32"}
)
# The chain rule's product and quotient, in which zero times anything is zero; each with its plain form.
CHAIN_RULE = {"chain_mul": "mul", "chain_div": "div"}
RANDOM = "random"  # 64 bits from a seed and a counter, all uint64


@dataclass(frozen=True, eq=False)
class Const:
    """`value` is exactly representable in `dtype`."""

    value: bool | int | float
    dtype: DType

    # By spelling, so that 0.0 differs from -0.0 and NaN equals itself.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and (repr(self.value), self.dtype) == (repr(other.value), other.dtype)

    def __hash__(self) -> int:
        return hash((repr(self.value), self.dtype))


@dataclass(frozen=True)
class Var:
    """A size, an attr, an index or a local. Two variables spelt alike differ in a suffix: `d`, `d.2`."""

    name: str
    dtype: DType = DType.INT64

    def __hash__(self) -> int:
        return hash(self.name)


@dataclass(frozen=True)
class Load:
    """One element. Subscripts are int64; a tensor with `...` takes the batch index as its first."""

    tensor: str
    indices: tuple[Expr, ...]
    dtype: DType
    location: Location | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Apply:
    function: str
    operands: tuple[Expr, ...]

    @cached_property
    def dtype(self) -> DType:
        if self.function in COMPARISONS or self.function in FLOAT_TESTS:
            return DType.BOOL
        return self.operands[0].dtype

    def with_operands(self, operands: tuple[Expr, ...]) -> Apply:
        return Apply(self.function, operands)


@dataclass(frozen=True)
class Cast:
    value: Expr
    dtype: DType


@dataclass(frozen=True)
class Select:
    """Only the branch that is taken reads anything. `and`, `or` and comparison chains are selects too."""

    condition: Expr
    then: Expr
    otherwise: Expr

    @property
    def dtype(self) -> DType:
        return self.then.dtype


@dataclass(frozen=True)
class Let:
    """A helper's argument or local. Whether an unused `value` is evaluated is unspecified."""

    var: Var
    value: Expr
    body: Expr

    @property
    def dtype(self) -> DType:
        return self.body.dtype


@dataclass(frozen=True)
class Range:
    """`for var in range(start, stop, step)`; the bounds are int64 and evaluated once."""

    var: Var
    start: Expr
    stop: Expr
    step: Expr


class Reducer(StrEnum):
    SUM = "sum"
    PROD = "prod"
    MAX = "max"
    MIN = "min"
    ANY = "any"
    ALL = "all"
    ARGMAX = "argmax"
    ARGMIN = "argmin"

    @property
    def finds_index(self) -> bool:
        return self in (Reducer.ARGMAX, Reducer.ARGMIN)


@dataclass(frozen=True)
class Reduce:
    """A generator expression. `clauses` are its ranges and bool filters in source order, a range first.

    `value` already has the accumulator's dtype. It is bool for `any` and `all`, and for no other reducer.
    Every term is evaluated: `any` and `all` do not stop early.
    """

    reducer: Reducer
    clauses: tuple[Range | Expr, ...]
    value: Expr

    @property
    def dtype(self) -> DType:
        return DType.INT64 if self.reducer.finds_index else self.value.dtype

    @property
    def ranges(self) -> tuple[Range, ...]:
        return tuple(clause for clause in self.clauses if isinstance(clause, Range))

    @property
    def filters(self) -> tuple[Expr, ...]:
        return tuple(clause for clause in self.clauses if not isinstance(clause, Range))


Expr = Const | Var | Load | Apply | Cast | Select | Let | Reduce

ZERO = Const(0, DType.INT64)
ONE = Const(1, DType.INT64)
TRUE = Const(True, DType.BOOL)
FALSE = Const(False, DType.BOOL)

# All the axes of `...` are one axis here, in row-major order. As a value, its index is `index(...)`.
BATCH_SIZE = Var("Batch")
BATCH_INDEX = Var("...")

TINY_TRIP = 4  # a range this short is unrolled rather than parallelised
ENDLESS = Const(2**62, DType.INT64)  # where the range of a `while` loop stops: only `break` ends it
