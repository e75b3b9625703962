"""Casts. That of a literal is done here, exactly."""

import math
from fractions import Fraction

from opkiln.ir.expressions import Cast, Const, Expr
from opkiln.spec.dtypes import DType

Number = bool | int | float

# The bits of the significand, and the largest exponent.
_FLOAT_FORMATS = {
    DType.FLOAT16: (11, 15),
    DType.BFLOAT16: (8, 127),
    DType.FLOAT32: (24, 127),
    DType.FLOAT64: (53, 1023),
}


def convert(expr: Expr, dtype: DType) -> Expr:
    if expr.dtype == dtype:
        return expr
    expr = widened(expr)
    if isinstance(expr, Cast) and _keeps_every_value(expr):
        return convert(expr.value, dtype)
    if isinstance(expr, Const):
        expr = Const(cast_number(expr.value, dtype), dtype.computed_as)
    return expr if expr.dtype == dtype else Cast(expr, dtype)


def _keeps_every_value(cast: Cast) -> bool:
    source, target = cast.value.dtype, cast.dtype
    is_whole = source.is_integer and target.is_integer
    return is_whole and target.lowest <= source.lowest and source.highest <= target.highest


def widened(expr: Expr) -> Expr:
    """A 16-bit float as float32, and anything else as it is."""
    if not expr.dtype.is_half:
        return expr
    if isinstance(expr, Cast) and isinstance(expr.value, Const):
        return expr.value  # `convert` has rounded it already.
    return Cast(expr, DType.FLOAT32)


def cast_number(value: Number, dtype: DType) -> Number:
    if dtype == DType.BOOL:
        return bool(value)
    if dtype.part.is_float:
        return _nearest(value, dtype.part)
    if isinstance(value, float):
        return 0 if math.isnan(value) else int(max(dtype.lowest, min(value, dtype.highest)))
    return int((value - dtype.lowest) % (1 << dtype.bits) + dtype.lowest)


def fits(value: Number | complex, dtype: DType) -> bool:
    """Whether `dtype` holds `value`: exactly if it is an integer type, and without overflow if not."""
    if not isinstance(value, int | float):
        return dtype.is_complex and fits(value.real, dtype) and fits(value.imag, dtype)
    dtype = dtype.part
    if isinstance(value, float) and not math.isfinite(value):
        return dtype.is_float
    if dtype.is_float:
        return math.isfinite(_nearest(value, dtype))
    return dtype.lowest <= value <= dtype.highest and value == int(value)


def _nearest(value: Number, dtype: DType) -> float:
    """Rounds once, to even: going through a Python float would round a large integer twice."""
    if isinstance(value, float) and (dtype == DType.FLOAT64 or value == 0 or not math.isfinite(value)):
        return value
    precision, largest = _FLOAT_FORMATS[dtype]
    exponent = (math.frexp(value)[1] if isinstance(value, float) else value.bit_length()) - 1
    spacing = Fraction(2) ** (max(exponent, 1 - largest) - precision + 1)
    rounded = round(abs(Fraction(value)) / spacing) * spacing
    magnitude = math.inf if rounded >= 2 ** (largest + 1) else float(rounded)
    return -magnitude if value < 0 else magnitude
