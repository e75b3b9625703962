"""Reducing runs of terms, one run for each result."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from opkiln.ir.expressions import Reducer
from opkiln.reference.floats import Precision
from opkiln.reference.values import Array, Value, distance
from opkiln.spec.dtypes import DType

MOST_SUM_ROUNDINGS = 32  # pairwise and blocked sums do not lose more as they grow longer
_EXACT_WHOLE_NUMBERS = 2.0**24


@dataclass(frozen=True)
class Runs:
    """Terms in the order of evaluation. `owner` never falls; `position` is the first range's variable."""

    owner: Array
    position: Array
    terms: Value

    @cached_property
    def starts(self) -> Array:
        return np.flatnonzero(np.diff(self.owner, prepend=-1))

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.starts, append=len(self.owner))

    def fold(self, function: np.ufunc, values: Array) -> Array:
        folded: Array = function.reduceat(values, self.starts, dtype=values.dtype.type)
        return folded

    def for_each_term(self, results: Array) -> Array:
        return results.repeat(self.lengths)


def identity(reducer: Reducer, dtype: DType) -> bool | int | float:
    return {
        Reducer.SUM: 0,
        Reducer.PROD: 1,
        Reducer.MAX: dtype.lowest,
        Reducer.MIN: dtype.highest,
        Reducer.ANY: False,
        Reducer.ALL: True,
        Reducer.ARGMAX: -1,
        Reducer.ARGMIN: -1,
    }[reducer]


def reduce_runs(reducer: Reducer, runs: Runs, precision: Precision | None) -> Value:
    """`precision` is that of float terms."""
    if reducer in (Reducer.ANY, Reducer.ALL):
        return _quantify(runs, decisive=reducer is Reducer.ANY)
    if reducer in (Reducer.SUM, Reducer.PROD):
        if precision is not None:
            return (_float_sum if reducer is Reducer.SUM else _float_product)(runs, precision)
        total = runs.fold(np.add if reducer is Reducer.SUM else np.multiply, runs.terms.data)
        return Value(total).unknown_where(runs.fold(np.add, runs.terms.bound) > 0)

    best = runs.fold(np.maximum if reducer in (Reducer.MAX, Reducer.ARGMAX) else np.minimum, runs.terms.data)
    return _position_of(best, runs) if reducer.finds_index else _extreme(best, runs)


def _quantify(runs: Runs, decisive: bool) -> Value:
    hits, doubtful = runs.terms.data == decisive, runs.terms.bound > 0
    settled = runs.fold(np.logical_or, hits & ~doubtful)
    result = Value(runs.fold(np.logical_or, hits) == decisive)
    return result.unknown_where(runs.fold(np.logical_or, doubtful) & ~settled)


def _float_sum(runs: Runs, precision: Precision) -> Value:
    terms = runs.terms.data
    total = runs.fold(np.add, terms) + 0.0
    scale = runs.fold(np.add, np.where(np.isfinite(terms), np.abs(terms), 0.0))
    inherited = runs.fold(np.add, runs.terms.bound)

    roundings = np.minimum(np.minimum(runs.lengths, 4 + np.sqrt(runs.lengths)), MOST_SUM_ROUNDINGS)
    whole = runs.fold(np.logical_and, terms == np.rint(terms)) & (scale < _EXACT_WHOLE_NUMBERS)
    error = inherited + np.where(whole & (inherited == 0), 0.0, roundings * precision.epsilon * scale)
    error = np.where(np.isfinite(total), error, 0.0)
    return Value.within(total, error).unknown_where(scale + inherited > precision.largest)


def _float_product(runs: Runs, precision: Precision) -> Value:
    terms, bound = runs.terms.data, runs.terms.bound
    total = runs.fold(np.multiply, terms)
    finite = np.where(np.isfinite(terms), np.abs(terms), 1.0)
    upper = runs.fold(np.multiply, finite + bound)
    error = upper - np.abs(total) + 2 * runs.lengths * precision.epsilon * upper

    # In another order, a partial product can overflow or underflow where the whole does not.
    growth = runs.fold(np.multiply, np.maximum(finite + bound, 1.0))
    decay = runs.fold(np.multiply, np.where(finite + bound > 0, np.clip(finite - bound, 0.0, 1.0), 1.0))
    underflows = decay < precision.smallest_normal
    error = np.where(np.isfinite(total), error + underflows * precision.smallest_normal * growth, 0.0)
    unknown = (growth > precision.largest) | (underflows & np.isinf(total))
    return Value.within(total, error).unknown_where(unknown)


def _winners(best: Array, runs: Runs) -> tuple[Array, Array]:
    """The first best term of each run, and which terms are near enough that a kernel could prefer them."""
    gap = distance(runs.terms.data, runs.for_each_term(best))
    first = runs.fold(np.minimum, np.where(gap == 0, np.arange(len(gap)), len(gap)))
    reach = runs.terms.bound + runs.for_each_term(runs.terms.bound[first])
    return first, (reach > 0) & (gap <= reach)


def _extreme(best: Array, runs: Runs) -> Value:
    if runs.terms.error is None:
        return Value(best)
    _, rivals = _winners(best, runs)
    return Value.within(best, runs.fold(np.maximum, np.where(rivals, runs.terms.error, 0.0)))


def _position_of(best: Array, runs: Runs) -> Value:
    first, rivals = _winners(best, runs)
    position = runs.position[first]
    apart = distance(runs.position, runs.for_each_term(position))
    return Value.within(position, runs.fold(np.maximum, np.where(rivals, apart, 0.0)))
