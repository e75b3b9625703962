"""Which dtype an operation works in. `docs/compute.md` states the rules."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from opkiln.frontend.mistakes import Mistake
from opkiln.ir.conversion import Number, convert, fits
from opkiln.ir.expressions import Const, Expr
from opkiln.ir.intervals import Interval, Intervals
from opkiln.spec.dtypes import DType

_EXACT_IN_FLOAT32 = Interval(-(2**24), 2**24)
_ANY_32_BITS = Interval(-(2**31), 2**32 - 1)
TAKE_A_PART = "say which real number is meant: `z.real`, `z.imag` or `abs(z)`"


class Origin(Enum):
    """What a value was made from, where that decides how it meets the next one."""

    LITERALS = auto()  # a weak integer, which takes a strong one's type
    UNSIGNED = auto()  # a signed integer, which takes the type of an unsigned one that is as wide
    INTEGERS = auto()  # a float64, which takes a strong float's type unless the target is wider


class Kind(NamedTuple):
    dtype: DType
    weak: bool
    origin: Origin | None = None

    @property
    def part(self) -> "Kind":
        return self._replace(dtype=self.dtype.part)

    def complex_beside(self, kinds: Iterable["Kind"]) -> "Kind":
        """Complex numbers promote as their parts do. This is what the parts of `kinds` promote to."""
        return self._replace(dtype=self.dtype.complex) if any(k.dtype.is_complex for k in kinds) else self


@dataclass(frozen=True)
class Value:
    """A weak value is like a Python scalar: bool, int64, float64 or complex128, with no tensor behind it.

    Only a literal too large for int64 is a weak uint64. An integer with a power in it, which a negative
    exponent makes a fraction, has its float64 form in `real`.
    """

    expr: Expr
    weak: bool = False
    origin: Origin | None = None
    real: Expr | None = None

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    @property
    def kind(self) -> Kind:
        return Kind(self.dtype.computed_as, self.weak, self.origin)


@dataclass(frozen=True)
class Typing:
    """The rules in one statement. Small integers become `target_float` where a float is needed."""

    target_float: DType
    intervals: Intervals

    def common(self, values: Sequence[Value], *, needs_float: bool = False) -> Kind:
        kinds = [self.kind_of(value).part for value in values]
        if needs_float:
            kinds.append(Kind(DType.FLOAT64, weak=True))
        floats = [kind for kind in kinds if kind.dtype.is_float]
        if floats and all(kind.weak for kind in floats) and not all(map(self._is_small, values)):
            kinds.append(WIDE_FLOAT)
        return promote(kinds, self.target_float).complex_beside(value.kind for value in values)

    def kind_of(self, value: Value) -> Kind:
        """`1 << 40` is not cut to 32 bits. A plain literal that large is an error instead."""
        if value.origin is Origin.LITERALS and not isinstance(value.expr, Const):
            fits_32_bits = self.intervals(value.expr).is_within(_ANY_32_BITS)
            return value.kind if fits_32_bits else Kind(value.dtype, weak=True)
        return value.kind

    def _is_small(self, value: Value) -> bool:
        if value.weak or not value.dtype.is_integer:
            return True
        return self.intervals(value.expr).is_within(_EXACT_IN_FLOAT32)


WIDE_FLOAT = Kind(DType.FLOAT64, weak=False, origin=Origin.INTEGERS)


def literal(value: Number) -> Value:
    if isinstance(value, bool | float):
        return Value(Const(value, DType.BOOL if isinstance(value, bool) else DType.FLOAT64), weak=True)
    for dtype in (DType.INT64, DType.UINT64):
        if fits(value, dtype):
            return Value(Const(value, dtype), weak=True, origin=Origin.LITERALS)
    raise Mistake("this integer does not fit in 64 bits", "write a float, such as `1e30`")


def promote(kinds: Collection[Kind], target_float: DType) -> Kind:
    if any(kind.dtype.is_float for kind in kinds):
        return _common_float(kinds, target_float)
    is_weak = all(kind.weak for kind in kinds)
    integers = [kind for kind in kinds if kind.dtype.is_integer]
    if not integers:
        return Kind(DType.BOOL, is_weak)
    if all(kind.weak for kind in integers):
        are_literals = is_weak and all(kind.origin is Origin.LITERALS for kind in integers)
        return Kind(DType.INT64, is_weak, Origin.LITERALS if are_literals else None)
    return _common_integer([kind for kind in integers if kind.origin is not Origin.LITERALS])


def as_number(kind: Kind) -> Kind:
    """Bools count as small integers or, when weak, as Python's."""
    if kind.dtype != DType.BOOL:
        return kind
    return Kind(DType.INT64, True, Origin.LITERALS) if kind.weak else Kind(DType.INT32, weak=False)


def converted(value: Value, dtype: DType) -> Expr:
    """As a cast or a store converts it."""
    if value.dtype.is_complex and not dtype.is_complex and dtype is not DType.BOOL:
        raise Mistake(f"a cast to {dtype} would drop the imaginary part", TAKE_A_PART)
    return convert(value.real if value.real and dtype.part.is_float else value.expr, dtype)


def operand(value: Value, dtype: DType) -> Expr:
    """`value` as an operand of type `dtype`. Unlike a cast, this never wraps a literal."""
    expr = value.expr
    if value.weak and isinstance(expr, Const) and dtype.is_integer and not fits(expr.value, dtype):
        wider = "uint64" if expr.dtype == DType.UINT64 else "int64"
        raise Mistake(
            f"{expr.value} does not fit {dtype}, which holds {dtype.lowest} to {dtype.highest}",
            f"cast the other operand with `{wider}(...)`, or write `{dtype}({expr.value})` to wrap it",
        )
    return converted(value, dtype)


def as_int64(value: Value) -> Value:
    """How a subscript reads a strong integer."""
    if value.weak or not value.dtype.is_integer or value.dtype.bits == 64:
        return value
    return Value(convert(value.expr, DType.INT64), origin=_origin_of_signed([value.kind]), real=value.real)


def _common_float(kinds: Collection[Kind], target_float: DType) -> Kind:
    floats = [k.dtype for k in kinds if k.dtype.is_float and not k.weak and k != WIDE_FLOAT]
    if floats:
        floats += [target_float] if WIDE_FLOAT in kinds else []
        return Kind(max(floats, key=lambda dtype: dtype.bits), weak=False)
    if all(kind.weak for kind in kinds):
        return Kind(DType.FLOAT64, weak=True)
    return WIDE_FLOAT if WIDE_FLOAT in kinds else Kind(target_float, weak=False)


def _origin_of_signed(kinds: Collection[Kind]) -> Origin | None:
    are_unsigned = all(
        kind.weak or kind.dtype.is_unsigned or kind.origin is Origin.UNSIGNED for kind in kinds
    )
    return Origin.UNSIGNED if are_unsigned else None


def _common_integer(kinds: Collection[Kind]) -> Kind:
    """At least int32. Weak ones here are indices, sizes and attrs, which keep their 64 bits."""
    bits = max(32, *(kind.dtype.bits for kind in kinds))
    origin = _origin_of_signed(kinds)
    if not any(kind.dtype.is_unsigned and kind.dtype.bits == bits for kind in kinds):
        return Kind(DType(f"int{bits}"), weak=False, origin=origin)
    if origin:
        return Kind(DType(f"uint{bits}"), weak=False)
    if bits == 64:
        signed = next(kind.dtype for kind in kinds if not _origin_of_signed([kind]))
        raise Mistake(
            f"no integer type holds both uint64 and {signed}",
            "cast one side with `int64(...)` or `uint64(...)`",
        )
    return Kind(DType.INT64, weak=False)
