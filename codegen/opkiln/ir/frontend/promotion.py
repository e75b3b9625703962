"""Which dtype an operation works in: NumPy 2's rules, except that nothing becomes float64 unasked."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opkiln.ir.expressions import Const, Expr
from opkiln.ir.frontend.conversion import Number, convert, fits
from opkiln.ir.frontend.mistakes import Mistake
from opkiln.spec.dtypes import DType


class Kind(NamedTuple):
    dtype: DType
    weak: bool


@dataclass(frozen=True)
class Value:
    """A weak value is like a Python scalar: it has 64 bits until it meets a strong one, whose type it takes.

    It is bool, int64 or float64. Only a literal too large for int64 is a weak uint64.
    """

    expr: Expr
    weak: bool = False

    @property
    def dtype(self) -> DType:
        return self.expr.dtype

    @property
    def kind(self) -> Kind:
        return Kind(self.dtype.computed_as, self.weak)


def literal(value: Number) -> Value:
    if isinstance(value, bool | float):
        return Value(Const(value, DType.BOOL if isinstance(value, bool) else DType.FLOAT64), weak=True)
    for dtype in (DType.INT64, DType.UINT64):
        if fits(value, dtype):
            return Value(Const(value, dtype), weak=True)
    raise Mistake("this integer does not fit in 64 bits", "write a float, such as `1e30`")


def promote(kinds: Collection[Kind], float_type: DType) -> Kind:
    """`float_type` is what strong integers become where a float is needed and no strong one is at hand."""
    strong = {kind.dtype for kind in kinds if not kind.weak}
    weak = {kind.dtype for kind in kinds if kind.weak}
    if not strong:
        if DType.FLOAT64 in weak:
            return Kind(DType.FLOAT64, weak=True)
        return Kind(DType.BOOL if weak == {DType.BOOL} else DType.INT64, weak=True)
    if floats := [dtype for dtype in strong if dtype.is_float]:
        return Kind(max(floats, key=lambda dtype: dtype.bits), weak=False)
    if DType.FLOAT64 in weak:
        return Kind(float_type, weak=False)
    if integers := strong - {DType.BOOL}:
        return Kind(_common_integer(integers), weak=False)
    return Kind(DType.INT64 if weak - {DType.BOOL} else DType.BOOL, weak=False)


def common(values: Sequence[Value], float_type: DType) -> Kind:
    return promote([value.kind for value in values], float_type)


def as_float(kind: Kind, float_type: DType) -> Kind:
    if kind.dtype.is_float:
        return kind
    return Kind(DType.FLOAT64 if kind.weak else float_type, kind.weak)


def as_number(kind: Kind) -> Kind:
    """Bools count as NumPy's smallest integer or, when weak, as Python's."""
    if kind.dtype != DType.BOOL:
        return kind
    return Kind(DType.INT64 if kind.weak else DType.INT8, kind.weak)


def operand(value: Value, dtype: DType) -> Expr:
    """`value` as an operand of type `dtype`. Unlike a cast, this never wraps a literal."""
    expr = value.expr
    if value.weak and isinstance(expr, Const) and dtype.is_integer and not fits(expr.value, dtype):
        wider = "uint64" if expr.dtype == DType.UINT64 else "int64"
        raise Mistake(
            f"{expr.value} does not fit {dtype}, which holds {dtype.lowest} to {dtype.highest}",
            f"cast the other operand with `{wider}(...)`, or write `{dtype}({expr.value})` to wrap it",
        )
    return convert(expr, dtype)


def _common_integer(dtypes: set[DType]) -> DType:
    signed = max((dtype.bits for dtype in dtypes if not dtype.is_unsigned), default=0)
    unsigned = max((dtype.bits for dtype in dtypes if dtype.is_unsigned), default=0)
    if not signed:
        return DType(f"uint{unsigned}")
    if unsigned == 64:
        raise Mistake(
            f"no integer type holds both uint64 and int{signed}",
            "cast one side with `int64(...)` or `uint64(...)`",
        )
    return DType(f"int{max(signed, 2 * unsigned)}")
