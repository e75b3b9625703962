"""One contestant's process: `python -m benchmarks.worker MODULE SOCKET`.

It answers each `(method, arguments)` with `(value, None)`, or with `(None, what went wrong)`.
"""

import importlib
import statistics
import sys
import time
from collections.abc import Callable
from itertools import repeat
from multiprocessing.connection import Connection
from types import ModuleType

import numpy as np

from benchmarks.rows import Arrays, Task

# Shorter calls are timed in batches, so that reading the clock counts for nothing.
SHORTEST_SAMPLE = 1e-4
# Queued calls are waited for once in a batch, which must be long enough to hide that wait.
SHORTEST_QUEUE = 1e-2


def time_round(
    call: Callable[[], object], seconds: float, wait: Callable[[object], object] | None = None
) -> float:
    """A warm-up call, then the median time of the calls that fit in `seconds`."""
    (wait or id)(call())
    samples, batch = [], 1
    deadline = time.perf_counter() + seconds
    while not samples or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in repeat(None, batch - bool(wait)):
            call()
        if wait:
            wait(call())
        elapsed = time.perf_counter() - start
        if elapsed < (SHORTEST_QUEUE if wait else SHORTEST_SAMPLE):
            batch *= 2
        else:
            samples.append(elapsed / batch)
    return statistics.median(samples)


class Worker:
    def __init__(self, module: str) -> None:
        self._module = module
        self._call = self._wait = None

    def prepare(self, task: Task, inputs: Arrays, seconds: float) -> Arrays:
        """Keeps the contestant's fastest way of doing the task, and returns that way's first results."""
        contestant = importlib.import_module(self._module)
        self._wait = contestant.wait if task.device else None
        ways = [_first_call(contestant, function, task, inputs) for function in contestant.ways(task)]
        if len(ways) > 1:
            ways.sort(key=lambda way: time_round(way[0], seconds, self._wait))
        self._call, results = ways[0]
        return results

    def time(self, seconds: float) -> float:
        return time_round(self._call, seconds, self._wait)

    def forget(self) -> None:
        self._call = None


def aligned_copy(array: np.ndarray) -> np.ndarray:
    """JAX aligns its own copy of an input to a cache line, so every contestant gets that."""
    block = np.empty(array.nbytes + 64, np.uint8)
    aligned = np.ndarray(array.shape, array.dtype, block, -block.ctypes.data % 64, array.strides)
    aligned[...] = array
    return aligned


def _first_call(
    contestant: ModuleType, function: Callable, task: Task, inputs: Arrays
) -> tuple[Callable[[], object], Arrays]:
    copies = list(map(aligned_copy, inputs))
    out = None if task.out_shape is None else aligned_copy(np.full(task.out_shape, np.nan, inputs[0].dtype))
    call = contestant.bind(function, task, copies, out)
    results = call()
    to_numpy = getattr(contestant, "to_numpy", np.asarray)
    return call, [to_numpy(each).copy() for each in (results if isinstance(results, tuple) else [results])]


def serve(worker: object, connection: Connection) -> None:
    while True:
        try:
            method, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send((getattr(worker, method)(*arguments), None))
        except Exception as error:
            connection.send((None, f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"))
        del arguments


if __name__ == "__main__":
    serve(Worker(sys.argv[1]), Connection(int(sys.argv[2])))
