"""Ways to fill an input. Each gives `count` numbers, which the caller shapes and casts."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from opkiln.reference import Array
from opkiln.spec.dtypes import DType
from opkiln.verify.roles import Role


@dataclass(frozen=True)
class Request:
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


Fill = Callable[[Request], Array]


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


def between(low: float, high: float, request: Request) -> Array:
    """A range that small sizes leave empty gives `low`."""
    if request.dtype.is_float:
        return request.generator.uniform(low, max(high, low), request.count)
    if request.dtype is DType.BOOL:
        return request.generator.integers(int(low), max(int(high), int(low) + 1), request.count)
    return request.integers(int(np.ceil(low)), int(np.ceil(high)))


def signed(request: Request) -> Array:
    return request.generator.standard_normal(request.count)


def positive(request: Request) -> Array:
    return between(0.1, 2, request)


def fractions(request: Request) -> Array:
    return between(0.02, 0.98, request)


def above_one(request: Request) -> Array:
    return between(1.1, 4, request)


def rising(request: Request) -> Array:
    return np.sort(positive(request))


def coins(request: Request) -> Array:
    return request.generator.random(request.count) < 0.5


def zeros(request: Request) -> Array:
    return np.zeros(request.count, np.int64)


def ones(request: Request) -> Array:
    return np.ones(request.count, np.int64)


def small(request: Request) -> Array:
    return request.integers(0, 4)


def counts(request: Request) -> Array:
    return request.integers(1, 6)


def mixed(request: Request) -> Array:
    """Small values, which tie and repeat, among larger ones of both signs."""
    return np.where(coins(request), small(request), request.integers(-200, 256))


def indices(request: Request) -> Array:
    return request.integers(0, request.limit)


def low_indices(request: Request) -> Array:
    return request.integers(0, request.limit // 4)


def distinct(request: Request) -> Array:
    return np.resize(request.generator.permutation(max(request.limit, 1)), request.count)


def offsets(request: Request) -> Array:
    """From 0 up to the limit itself, as in a CSR matrix."""
    values = np.sort(request.generator.integers(0, request.limit + 1, request.count))
    values[:1], values[1:][-1:] = 0, request.limit
    return values


def shares(request: Request) -> Array:
    """Uneven parts of the total."""
    cuts = np.sort(request.generator.integers(0, request.total + 1, max(request.count - 1, 0)))
    return np.diff(cuts, prepend=0, append=request.total)[: request.count]
