"""One contestant's process: `python -m benchmarks.science.worker MODULE SOCKET`.

MODULE is `opkiln`, or has a function named after each kernel.
"""

import importlib
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection

import numpy as np

from benchmarks.rows import Arrays
from benchmarks.science.cases import CASES
from benchmarks.worker import serve


class Worker:
    def __init__(self, module: str) -> None:
        self._module = module

    def prepare(self, name: str, small: bool) -> Arrays:
        """Returns the first call's results."""
        self._case = case = CASES[name]
        module = importlib.import_module(self._module)
        if self._module == "opkiln":
            self._kernel = case.wrap(getattr(module.load(case.spec), name))
        else:
            self._kernel = getattr(module, name)
        self._inputs = case.inputs(small)
        results = self._kernel(*self._fresh_inputs(), **case.attrs)
        return [np.array(each) for each in (results if isinstance(results, tuple) else [results])]

    def time(self, clock: Callable[[], float], seconds: float) -> float:
        """The best of the calls that fit in `seconds`."""
        samples, deadline = [], time.perf_counter() + seconds
        while not samples or time.perf_counter() < deadline:
            inputs = self._fresh_inputs()
            start = clock()
            self._kernel(*inputs, **self._case.attrs)
            samples.append(clock() - start)
        return min(samples)

    def _fresh_inputs(self) -> Arrays:
        return [array.copy() if i < self._case.updates else array for i, array in enumerate(self._inputs)]


if __name__ == "__main__":
    serve(Worker(sys.argv[1]), Connection(int(sys.argv[2])))
