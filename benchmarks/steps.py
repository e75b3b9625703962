"""Times sequential loops on one thread, on two, and on two beside a busy process, and prints Markdown.

The exit status is 1 if a result's bits depended on the threads.
"""

import argparse
import hashlib
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path

import numpy as np

import opkiln
from benchmarks.report import duration, section, times

HERE = Path(__file__).parent
CALLS = 15
SPIN = "import os\nos.sched_setaffinity(0, [max(os.sched_getaffinity(0))])\nwhile True: pass"


def _grids(count, *shape, dtype=np.float64):
    return lambda rng: list(rng.random((count, *shape), dtype) / 2)


# Each with its spec, its inputs and its attrs.
JOBS = {
    "jacobi_2d, 2 x 2 MB": ("science/specs/jacobi_2d.yaml", _grids(2, 500, 500), {"steps": 100}),
    "jacobi_2d, 2 x 72 MB": ("science/specs/jacobi_2d.yaml", _grids(2, 3000, 3000), {"steps": 8}),
    "cavity_flow, 7 x 0.7 MB": (
        "science/specs/cavity_flow.yaml",
        lambda rng: list(np.zeros((3, 300, 300))),
        {"steps": 10, "sweeps": 30, "dt": 1e-5, "h": 0.01},
    ),
    "gray_scott, 2 x 2 MB": (
        "../examples/reaction_diffusion.yaml",
        _grids(2, 700, 700, dtype=np.float32),
        {"steps": 100},
    ),
    "nbody, 1000 bodies": (
        "science/specs/nbody.yaml",
        lambda rng: [*rng.random((2, 1000, 3)), rng.random(1000) / 1000],
        {"steps": 10},
    ),
    "monte_carlo, 100,000 paths": (
        "science/specs/monte_carlo.yaml",
        lambda rng: [],
        {"paths": 100_000, "steps": 50},
    ),
}


def measure(names):
    """For each job, the median seconds of a call and a digest of its result."""
    found = {}
    for name in names:
        spec, draw, attrs = JOBS[name]
        package = opkiln.load(HERE / spec)
        op, inputs, seconds = getattr(package, name.split(",")[0]), draw(np.random.default_rng(0)), []
        for _ in range(CALLS):
            arrays = [array.copy() for array in inputs]
            start = time.perf_counter()
            result = op(*arrays, **attrs)
            seconds.append(time.perf_counter() - start)
        found[name] = statistics.median(seconds), hashlib.sha256(np.array(result)).hexdigest()
    return found


@contextmanager
def busy_core():
    with subprocess.Popen([sys.executable, "-c", SPIN]) as process:
        try:
            yield
        finally:
            process.kill()


def in_process(threads, is_busy):
    env = {**os.environ, "OPKILN_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
    with busy_core() if is_busy else nullcontext():
        return json.loads(subprocess.check_output([sys.executable, "-m", __spec__.name, "--worker"], env=env))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.steps", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="default: 3")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(measure(JOBS)))
        return 0
    settings = ((1, False), (2, False), (2, True))
    rounds = [[in_process(*setting) for setting in settings] for _ in range(options.rounds)]
    rows = []
    for name in JOBS:
        one, two, busy = (
            statistics.median(run[name][0] for run in runs) for runs in zip(*rounds, strict=True)
        )
        is_same = len({run[name][1] for runs in rounds for run in runs}) == 1
        rows.append([name, duration(one), times(one / two), times(one / busy), "yes" if is_same else "no"])
    columns = ["kernel", "one thread", "speed on two", "on two, with one core busy", "same bits"]
    print(section("sequential loops", columns, rows, []))
    return int(any(row[-1] == "no" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
