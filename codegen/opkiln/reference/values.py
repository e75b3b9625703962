"""Numbers with an error bound."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opkiln.spec.dtypes import DType

Array = NDArray[Any]


def storage_dtype(dtype: DType) -> np.dtype[Any]:
    """The dtype of the arrays that a kernel takes and returns."""
    if dtype is DType.BFLOAT16:
        import ml_dtypes  # slow to import, and every build loads this module

    return np.dtype(ml_dtypes.bfloat16 if dtype is DType.BFLOAT16 else dtype.value)


def as_pairs(array: Array) -> Array:
    """A view of complex numbers as a program has them, with a last axis for their parts."""
    return array[..., None].view(array.real.dtype)


def as_complex(pairs: Array) -> Array:
    """The reverse. It is a copy if the parts do not lie side by side."""
    pairs = pairs if pairs.strides[-1] == pairs.itemsize else pairs.copy()
    return pairs.view(f"c{2 * pairs.itemsize}")[..., 0]


@cache
def working_dtype(dtype: DType) -> np.dtype[Any]:
    return np.dtype("float64" if dtype.is_float else dtype.value)


@dataclass(frozen=True, slots=True)
class Value:
    """A right kernel's value lies within `error` of `data`. `None` stands for all zeros.

    An infinite error allows anything, NaN included. Any error on a bool means that it could go either way.
    In an expression, `data` has one element for each lane, or a single one that all lanes share.
    """

    data: Array
    error: Array | None = None

    @staticmethod
    def within(data: Array, error: Array) -> Value:
        if not np.count_nonzero(error):  # on a few lanes, several times faster than `any`
            return Value(data)
        error = np.where(np.isnan(error), np.inf, error)
        return Value(data, error) if data.shape == error.shape else Value(*np.broadcast_arrays(data, error))

    @staticmethod
    def constant(number: bool | int | float, dtype: DType) -> Value:
        return Value(np.array([number], working_dtype(dtype)))

    @property
    def bound(self) -> Array:
        return np.zeros(self.data.shape) if self.error is None else self.error

    def take(self, lanes: Array) -> Value:
        if len(self.data) == 1:
            return self
        return Value(self.data[lanes], None if self.error is None else self.error[lanes])

    def spread(self, lanes: int) -> Value:
        if len(self.data) == lanes:
            return self
        return Value(self.data.repeat(lanes), None if self.error is None else self.error.repeat(lanes))

    def unknown_where(self, unknown: Array) -> Value:
        return Value.within(self.data, np.where(unknown, np.inf, self.bound))

    def extremes(self) -> tuple[Array, ...]:
        """The ends of a float's interval."""
        if self.error is None:
            return (self.data,)
        # Only an error of a few float64 roundings could be lost in the rounding of these ends.
        size = np.abs(self.data)
        reach = np.where(self.error < size * 2.0**-40, self.error + size * 2.0**-52, self.error)
        moves = (self.error > 0) & np.isfinite(self.data)
        return np.where(moves, self.data - reach, self.data), np.where(moves, self.data + reach, self.data)


def all_exact(values: Sequence[Value]) -> bool:
    return all(value.error is None for value in values)


def total_error(values: Sequence[Value]) -> Array:
    return sum((value.error for value in values if value.error is not None), np.zeros(1))


def distance(a: Array, b: Array) -> Array:
    """`|a - b|` as float64, where NaN is at no distance from NaN and infinitely far from all else."""
    if a.dtype.kind in "iu":
        unsigned = np.dtype(f"u{a.dtype.itemsize}")
        gap: Array = np.maximum(a, b).astype(unsigned) - np.minimum(a, b).astype(unsigned)
        return gap.astype(np.float64)
    a, b = a.astype(np.float64), b.astype(np.float64)
    gap = np.abs(a - b)
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0.0, np.where(np.isnan(gap), np.inf, gap))


def deviation(function: Callable[..., Array], result: Array, operands: Sequence[Value]) -> Array:
    """How far `function` moves from `result` over the corners of its float operands' intervals."""
    error = np.zeros(result.shape)
    if all_exact(operands):
        return error
    for corner in product(*(operand.extremes() for operand in operands)):
        error = np.maximum(error, distance(function(*corner), result))
    return np.where(np.isinf(total_error(operands)), np.inf, error)
