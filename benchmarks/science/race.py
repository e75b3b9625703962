"""Races a kernel: checks each contestant's results against NumPy's, then times them in alternating rounds."""

import math
import time
from dataclasses import dataclass, field
from typing import Self

from benchmarks.processes import Failure, Process
from benchmarks.science.cases import Case

NUMPY, NUMBA, PARALLEL_NUMBA = "numpy", "numba", "numba, parallel"
OPKILN, SERIAL_OPKILN = "opkiln", "opkiln, one thread"
ROUND_SECONDS = 0.05


@dataclass
class Result:
    """`seconds` has the best time of each contestant that gave the right results."""

    name: str
    seconds: dict[str, float] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    same_bits: bool | None = None  # Whether opkiln's results on several threads are those on one.

    def ratio(self, *others: str) -> float | None:
        """How many times faster opkiln is than the fastest of the others."""
        theirs = [self.seconds[name] for name in others if name in self.seconds]
        return min(theirs) / self.seconds[OPKILN] if theirs and OPKILN in self.seconds else None


class Race:
    def __init__(self, threads: int, rounds: int, small: bool) -> None:
        def process(module: str, threads: int = threads) -> Process:
            return Process(module, worker=f"{__package__}.worker", threads=threads)

        self._rounds = rounds
        self._small = small
        # On one thread, CPU time leaves out what other programs take.
        self._clock = time.process_time if threads == 1 else time.perf_counter
        self._processes = {
            NUMPY: process(f"{__package__}.with_numpy"),
            NUMBA: process(f"{__package__}.with_numba"),
            OPKILN: process("opkiln"),
        }
        if threads > 1:
            self._processes[PARALLEL_NUMBA] = process(f"{__package__}.with_parallel_numba")
            self._processes[SERIAL_OPKILN] = process("opkiln", threads=1)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for process in self._processes.values():
            process.close()

    def run(self, case: Case) -> Result:
        result = Result(case.name)
        self._admit(case, result)
        for _ in range(self._rounds):
            for name, best in list(result.seconds.items()):
                try:
                    seconds = self._processes[name].ask("time", self._clock, ROUND_SECONDS)
                    result.seconds[name] = min(best, seconds)
                except Failure as failure:
                    result.failures[name] = str(failure)
                    del result.seconds[name]
        return result

    def _admit(self, case: Case, result: Result) -> None:
        outputs = {}
        for name, process in self._processes.items():
            try:
                outputs[name] = process.ask("prepare", case.name, self._small)
            except Failure as failure:
                result.failures[name] = str(failure)
        if NUMPY not in outputs:
            return
        for name, arrays in outputs.items():
            if difference := case.disagreement(arrays, outputs[NUMPY]):
                result.failures[name] = f"disagrees with NumPy: {difference}"
            else:
                result.seconds[name] = math.inf
        if {OPKILN, SERIAL_OPKILN} <= outputs.keys():
            several, one = ([array.tobytes() for array in outputs[name]] for name in (OPKILN, SERIAL_OPKILN))
            result.same_bits = several == one
