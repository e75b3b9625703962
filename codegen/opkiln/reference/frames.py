"""Vectorised evaluation: each *lane* of a NumPy array is one evaluation of an expression.

There are no masks. A branch or a filter narrows the lanes to those that take it, and a range widens them to
one for each iteration, so that what is not taken is never computed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from opkiln.reference.values import Array, Value

CHUNK = 1 << 15  # lanes at a time


@dataclass
class Frame:
    """The variables of `lanes` evaluations. Lane `i` inherits from lane `origin[i]` of `parent`."""

    lanes: int = 1
    variables: dict[str, Value] = field(default_factory=dict)
    parent: Frame | None = None
    origin: Array | None = None

    def __getitem__(self, name: str) -> Value:
        if name not in self.variables:
            if self.parent is None:
                raise KeyError(name)
            inherited = self.parent[name]
            self.variables[name] = inherited if self.origin is None else inherited.take(self.origin)
        return self.variables[name]

    def binding(self, name: str, value: Value) -> Frame:
        return Frame(self.lanes, {name: value}, self)

    def pick(self, origin: Array) -> Frame:
        return Frame(len(origin), {}, self, origin)


@dataclass(frozen=True)
class Trips:
    """A range, evaluated in each lane. `doubtful` marks the lanes whose bounds hang on a near-tie."""

    start: Array
    step: Array
    count: Array
    doubtful: Array

    def chunks(self) -> Iterator[tuple[Array, Array]]:
        """Every iteration of every lane, in order, as `(lane, value of the variable)`."""
        ends = np.cumsum(self.count)
        total = int(ends[-1])
        for first in range(0, total, CHUNK):
            serial = np.arange(first, min(first + CHUNK, total))
            lane = np.searchsorted(ends, serial, side="right")
            trip = serial - ends[lane] + self.count[lane]
            yield lane, self.start[lane] + trip * self.step[lane]
