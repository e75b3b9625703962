"""Comparing speeds on a noisy host. Entrants take turns, and only times of the same round are compared."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from opkiln.reference import Array
from opkiln.tune.runs import Timer

MARGIN = 1.03  # a smaller gain can come from where code and arrays happen to lie
_DEVIATIONS = 2.5  # in the sign test: an equal candidate wins as many rounds less than once in a hundred
_MOST_ROUNDS = 400


@dataclass(frozen=True)
class Race:
    """`times` is by round, entrant and step."""

    times: Array

    @staticmethod
    def run(timers: Sequence[Timer], rounds: int, seconds: float) -> "Race":
        """At least so many `rounds`, and more for as long as `seconds` last. Each has its own order."""
        random, deadline = Random(0), time.perf_counter() + seconds
        times: list[list[Sequence[float]]] = []
        while len(times) < rounds or (len(times) < _MOST_ROUNDS and time.perf_counter() < deadline):
            taken = {n: timers[n]() for n in random.sample(range(len(timers)), len(timers))}
            times.append([taken[n] for n in range(len(timers))])
        return Race(np.array(times) + 1e-12)

    def __add__(self, later: "Race") -> "Race":
        return Race(np.concatenate([self.times, later.times]))

    def seconds(self, entrant: int) -> Array:
        """Of each step."""
        seconds: Array = np.median(self.times[:, entrant], axis=0)
        return seconds

    def speedup(self, entrant: int, over: int, steps: Sequence[int] | slice = slice(None)) -> float:
        return float(np.median(self._ratios(entrant, over, steps)))

    def is_surely_faster(self, entrant: int, over: int) -> bool:
        """By `MARGIN`, and in more rounds than chance explains."""
        ratios = self._ratios(entrant, over, slice(None))
        needed = (len(ratios) + _DEVIATIONS * math.sqrt(len(ratios))) / 2
        return bool(np.count_nonzero(ratios > 1) >= needed and np.median(ratios) >= MARGIN)

    def _ratios(self, entrant: int, over: int, steps: Sequence[int] | slice) -> Array:
        totals = self.times[:, :, steps].sum(axis=2)
        ratios: Array = totals[:, over] / totals[:, entrant]
        return ratios
