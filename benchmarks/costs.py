"""What opkiln costs besides its calls: building, loading, importing and memory, each in fresh processes."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

from benchmarks.groups import GROUPS, STREAMING
from benchmarks.processes import Failure, environment
from benchmarks.rows import LIBRARY, OWN_SPECS, ROOT

FIRST_RESULT = """
import sys, numpy, opkiln
x = numpy.ones((8, 100), numpy.float32)
opkiln.load(sys.argv[1]).rms_norm(x, x[0])
"""

IMPORT = """
import sys, time, numpy
sys.path.insert(0, sys.argv[1])
start = time.perf_counter()
from library import softmax
print(time.perf_counter() - start)
"""


@dataclass(frozen=True)
class Cost:
    name: str
    what: str
    goal: str
    unit: str = "seconds"
    value: float | None = None
    failure: str | None = None


class Trials:
    """Times are those of whole processes, Python's start included, except for the import."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def new_op_empty_cache(self) -> float:
        return self._first_result(self._new_cache())

    def new_op_used_cache(self) -> float:
        cache = self._new_cache()
        _python(cache, "-c", "import sys, opkiln; opkiln.load(sys.argv[1])", OWN_SPECS / "swiglu.yaml")
        return self._first_result(cache)

    def cached_load(self) -> float:
        return self._first_result(self._cache_with_op)

    def cold_build(self) -> float:
        return self._library[1]

    def no_change_build(self) -> float:
        return self._build(self._library[0])

    def import_library(self) -> float:
        return float(_python(self._library[0], "-c", IMPORT, self._folder))

    def memory(self, row: str) -> float:
        return float(_python(self._folder / "memory", "-m", "benchmarks.memory", row))

    @cached_property
    def _cache_with_op(self) -> Path:
        cache = self._new_cache()
        self._first_result(cache)
        return cache

    @cached_property
    def _library(self) -> tuple[Path, float]:
        """Its cache, and the seconds that it took to build. That is long, so it is done once."""
        cache = self._new_cache()
        return cache, self._build(cache)

    def _new_cache(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._folder))

    def _first_result(self, cache: Path) -> float:
        return _seconds(cache, "-c", FIRST_RESULT, OWN_SPECS / "rms_norm.yaml")

    def _build(self, cache: Path) -> float:
        command = "from opkiln.cli import main; main()"
        return _seconds(cache, "-c", command, "build", LIBRARY, "-o", self._folder / "library")


def _memory_cost(op: str, goal: str = "scratch only") -> tuple[Cost, Callable[[Trials], float]]:
    cost = Cost(f"memory_{op}", "peak of one call, less inputs and outputs", goal, "bytes")
    return cost, partial(Trials.memory, row=op)


COSTS = (
    (Cost("new_op_empty_cache", "YAML to first result, empty cache", "< 2 s"), Trials.new_op_empty_cache),
    (Cost("new_op_used_cache", "YAML to first result, after another op", "< 2 s"), Trials.new_op_used_cache),
    (Cost("cached_load", "cached `load` to first result", "< 0.5 s"), Trials.cached_load),
    (Cost("cold_build", "`opkiln build specs`, empty cache, once", "< 120 s"), Trials.cold_build),
    (Cost("no_change_build", "`opkiln build specs` again", "< 0.5 s"), Trials.no_change_build),
    (Cost("import", "an op from the built library, after NumPy", "< 50 ms"), Trials.import_library),
    *map(_memory_cost, (*STREAMING, "nearest_centroid")),
    *(_memory_cost(row.name, "< 16 MB") for row in GROUPS["attention"]),
)


def measure_costs(only: Collection[str], rounds: int) -> Iterator[Cost]:
    with tempfile.TemporaryDirectory(prefix="opkiln-costs-") as folder:
        trials = Trials(Path(folder))
        for cost, trial in COSTS:
            if only and cost.name not in only:
                continue
            try:
                yield replace(cost, value=statistics.median(trial(trials) for _ in range(rounds)))
            except Failure as failure:
                yield replace(cost, failure=str(failure))


def _python(cache: Path, *arguments: str | Path) -> str:
    env = environment(OPKILN_CACHE_DIR=str(cache))
    done = subprocess.run([sys.executable, *arguments], cwd=ROOT, env=env, capture_output=True, text=True)
    if done.returncode:
        raise Failure(f"status {done.returncode}: {' '.join(done.stderr.split())[-300:]}")
    return done.stdout


def _seconds(cache: Path, *arguments: str | Path) -> float:
    start = time.perf_counter()
    _python(cache, *arguments)
    return time.perf_counter() - start
