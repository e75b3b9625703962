"""Conversions between dtypes."""

from functools import partial

import numpy as np

from opkiln.reference.values import Array, Value, deviation, storage_dtype, working_dtype
from opkiln.spec.dtypes import DType

_FLOAT32_EPSILON = 2.0**-23


def cast(value: Value, source: DType, target: DType) -> Value:
    if target.is_float:
        return rounded(value if source.is_float else _integer_as_float(value, target), target)
    if source.is_float:
        return _float_as_bool(value) if target is DType.BOOL else _float_as_integer(value, target)
    converted = value.data.astype(working_dtype(target))
    if target.lowest <= source.lowest and source.highest <= target.highest:
        return Value(converted, value.error)
    return Value(converted).unknown_where(value.bound > 0)


def rounded(value: Value, dtype: DType) -> Value:
    """What a store leaves. Rounding is monotonic, so the error is that of the interval's ends."""
    if not dtype.is_float or dtype is DType.FLOAT64:
        return value
    if dtype.is_half:  # which may be reached through float32, rounding twice
        inexact = (_round(DType.FLOAT32, value.data) != value.data) & np.isfinite(value.data)
        slip = np.where(inexact, _FLOAT32_EPSILON * np.abs(value.data), 0.0)
        value = Value.within(value.data, value.bound + slip)
    result = _round(dtype, value.data)
    return Value.within(result, deviation(partial(_round, dtype), result, [value]))


def _round(dtype: DType, data: Array) -> Array:
    return data.astype(storage_dtype(dtype)).astype(np.float64)


def _integer_as_float(value: Value, target: DType) -> Value:
    # Straight to float32: a 64-bit integer would round twice by way of float64.
    direct = value.data.astype(np.float32) if target is DType.FLOAT32 else value.data
    return Value(direct.astype(np.float64), value.error)


def _float_as_bool(value: Value) -> Value:
    near_zero = (value.bound > 0) & (np.abs(value.data) <= value.bound)
    return Value(value.data != 0).unknown_where(near_zero | np.isinf(value.bound))


def _float_as_integer(value: Value, target: DType) -> Value:
    def truncate(data: Array) -> Array:
        above, below = data >= float(target.highest + 1), data <= float(target.lowest)
        whole = np.where(above | below | np.isnan(data), 0.0, data).astype(working_dtype(target))
        whole[above], whole[below] = target.highest, target.lowest
        return whole

    result = truncate(value.data)
    return Value.within(result, deviation(truncate, result, [value]))
