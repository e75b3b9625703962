"""Ways to fill an input. Each gives `count` numbers, which the caller shapes and casts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from opkiln.reference import Array
from opkiln.spec.dtypes import DType
from opkiln.verify.roles import Role


@dataclass(frozen=True)
class Order:
    """`limit` is the shortest axis that the input indexes, and `total` what it should add up to."""

    generator: np.random.Generator
    count: int
    dtype: DType
    limit: int
    total: int

    def integers(self, low: int, high: int) -> Array:
        """Without `high`, and within the dtype."""
        low, high = max(low, int(self.dtype.lowest)), min(high, int(self.dtype.highest) + 1)
        return self.generator.integers(low, max(high, low + 1), self.count, self.dtype.value)


Fill = Callable[[Order], Array]


def fills_for(dtype: DType, role: Role) -> list[Fill]:
    """The most searching first; the later ones are for ops that refuse it, or answer it with NaN."""
    if dtype.is_float:
        return [signed, positive, fractions, rising, above_one]
    if dtype is DType.BOOL:
        return [coins, ones, zeros]
    fallbacks = [small, counts, ones, zeros]
    if role.total is not None:
        return [shares, *fallbacks]
    if role.limits:
        spans: list[Fill] = [offsets, indices] if role.bounds_a_range else [indices, offsets]
        return [*spans, distinct, shares, low_indices, *fallbacks]
    return [*fallbacks, offsets] if role.bounds_a_range else [mixed, *fallbacks]


def between(low: float, high: float, order: Order) -> Array:
    """A range that small sizes leave empty gives `low`."""
    if order.dtype.is_float:
        return order.generator.uniform(low, max(high, low), order.count)
    if order.dtype is DType.BOOL:
        return order.generator.integers(int(low), max(int(high), int(low) + 1), order.count)
    return order.integers(int(np.ceil(low)), int(np.ceil(high)))


def signed(order: Order) -> Array:
    return order.generator.standard_normal(order.count)


def positive(order: Order) -> Array:
    return between(0.1, 2, order)


def fractions(order: Order) -> Array:
    return between(0.02, 0.98, order)


def above_one(order: Order) -> Array:
    return between(1.1, 4, order)


def rising(order: Order) -> Array:
    return np.sort(positive(order))


def coins(order: Order) -> Array:
    return order.generator.random(order.count) < 0.5


def zeros(order: Order) -> Array:
    return np.zeros(order.count, np.int64)


def ones(order: Order) -> Array:
    return np.ones(order.count, np.int64)


def small(order: Order) -> Array:
    return order.integers(0, 4)


def counts(order: Order) -> Array:
    return order.integers(1, 6)


def mixed(order: Order) -> Array:
    """Small values, which tie and repeat, among larger ones of both signs."""
    return np.where(coins(order), small(order), order.integers(-200, 256))


def indices(order: Order) -> Array:
    return order.integers(0, order.limit)


def low_indices(order: Order) -> Array:
    return order.integers(0, order.limit // 4)


def distinct(order: Order) -> Array:
    return np.resize(order.generator.permutation(max(order.limit, 1)), order.count)


def offsets(order: Order) -> Array:
    """From 0 up to the limit itself, as in a CSR matrix."""
    values = np.sort(order.generator.integers(0, order.limit + 1, order.count))
    values[:1], values[1:][-1:] = 0, order.limit
    return values


def shares(order: Order) -> Array:
    """Uneven parts of the total."""
    cuts = np.sort(order.generator.integers(0, order.total + 1, max(order.count - 1, 0)))
    return np.diff(cuts, prepend=0, append=order.total)[: order.count]
