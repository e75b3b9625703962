"""Times every spelling of each job, as an op and as a graph of one node, and prints Markdown.

The exit status is 1 if a spelling takes over twice as long as its job's fastest.
"""

import argparse
import statistics
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path

import yaml

import opkiln
from benchmarks.spellings.jobs import JOBS, Job

GOAL = 2
ROUND_SECONDS = 0.05


def one_node_graph(op: dict) -> dict:
    node = {"op": op["op"], "inputs": {name: name for name in op["inputs"]}}
    return {"graph": f"{op['op']}_graph", "inputs": op["inputs"], "nodes": {"n": node}, "outputs": {"y": "n"}}


def seconds(calls: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The median of rounds in which all the calls take turns."""
    counts = {name: 1 + int(ROUND_SECONDS / timeit.timeit(call, number=1)) for name, call in calls.items()}
    times = [
        {name: timeit.timeit(calls[name], number=count) / count for name, count in counts.items()}
        for _ in range(rounds)
    ]
    return {name: statistics.median(each[name] for each in times) for name in calls}


def race(job: Job, rounds: int) -> dict[str, tuple[float, float]]:
    """For each spelling, the seconds of the op and of its graph."""
    ops = list(yaml.safe_load_all(job.path.read_text(encoding="utf-8")))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, job.path.name)
        path.write_text(yaml.safe_dump_all([*ops, *map(one_node_graph, ops)], sort_keys=False), "utf-8")
        kernels = opkiln.load(path)
    inputs, names = job.draw(job.shapes), [op["op"] for op in ops]
    calls = {n: partial(getattr(kernels, n), *inputs) for name in names for n in (name, f"{name}_graph")}
    for call in calls.values():
        job.check(call(), inputs)
    times = seconds(calls, rounds)
    return {name.removeprefix(f"{job.name}_"): (times[name], times[f"{name}_graph"]) for name in names}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.spellings", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[job.name for job in JOBS], metavar="JOB")
    parser.add_argument("--rounds", type=int, default=7, help="default: 7")
    options = parser.parse_args()
    print("| job | ms for each spelling | slowest over fastest | op over its graph, at worst |")
    print("| --- | --- | --- | --- |")
    worst = 0.0
    for job in (job for job in JOBS if not options.only or job.name in options.only):
        times = race(job, options.rounds)
        alone = [op for op, _ in times.values()]
        each = ", ".join(f"{name} {op * 1e3:.2f}" for name, (op, _) in times.items())
        spread, gap = max(alone) / min(alone), max(op / graph for op, graph in times.values())
        print(f"| `{job.name}` | {each} | {spread:.2f}x | {gap:.2f}x |", flush=True)
        worst = max(worst, spread)
    return 0 if worst <= GOAL else 1


if __name__ == "__main__":
    sys.exit(main())
