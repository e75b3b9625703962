"""Tunes ten ops that are not in the library, times each beside its default schedule, and prints Markdown.

The specs are copied to a temporary folder. The exit status is 1 if a tuned op is slower than its default.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import opkiln
from opkiln.build.schedule_file import Entry, read_entries
from opkiln.build.selection import select_ops
from opkiln.spec.files import schedules_path
from opkiln.target.devices import HOST
from opkiln.tune import Wishes, workload_of

ROUND_SECONDS = 0.05
NOISE = 0.97  # two timings of the same code differ by this much


@dataclass(frozen=True)
class Job:
    op: str
    spec: str
    sizes: dict[str, int]


JOBS = [
    Job("laplacian_3d", "specs/laplacian_3d.yaml", {"D": 128, "H": 128, "W": 128}),
    Job("harris_corners", "specs/harris_corners.yaml", {"H": 1080, "W": 1920}),
    Job("unsharp_mask", "specs/unsharp_mask.yaml", {"H": 1080, "W": 1920}),
    Job("window_attention", "specs/window_attention.yaml", {"H": 8, "S": 1024, "D": 64}),
    Job("depthwise_conv", "specs/depthwise_conv.yaml", {"N": 8, "C": 96, "H": 28, "W": 28}),
    Job("fir_sum", "spellings/fir.yaml", {"N": 1 << 20, "K": 9}),
    Job("nearest_formula", "spellings/nearest.yaml", {"N": 200_000, "D": 3, "K": 16}),
    Job("l1_distance", "specs/l1_distance.yaml", {"M": 1024, "N": 768, "D": 64}),
    Job("gram_triangle", "spellings/gram.yaml", {"N": 768, "D": 256}),
    Job("centre_workspace", "spellings/centre.yaml", {"N": 100_000, "D": 12}),
]


def race(calls: list[Callable[[], object]], rounds: int) -> list[list[float]]:
    """The seconds of each call in each round. Every other round runs them backwards."""
    count = 1 + int(ROUND_SECONDS / min(timeit.repeat(calls[0], number=1, repeat=3)))
    times: list[list[float]] = [[] for _ in calls]
    for turn in range(rounds):
        for call, own in list(zip(calls, times, strict=True))[:: -1 if turn % 2 else 1]:
            own.append(timeit.timeit(call, number=count) / count)
    return times


def winning_choices(entry: Entry | None) -> str:
    if entry is None:
        return "the default"
    choices = [f"`{site.key}: {value}`" for site, value in entry.choices.items()]
    return ", ".join(["hints"] * entry.has_hints + choices)


def measure(job: Job, budget: float, rounds: int) -> tuple[float, float, float, Entry | None]:
    """The seconds by default and tuned, the median of their ratio in each round, and the winner."""
    with tempfile.TemporaryDirectory() as folder:
        spec = shutil.copy(Path(__file__).parent / job.spec, folder)
        case = workload_of(select_ops([spec], [job.op])[0], HOST, Wishes(job.sizes)).case
        packages = [opkiln.load(spec, ops=job.op)]
        options = ["--op", job.op, f"--budget={budget}", *(f"--size={k}={n}" for k, n in job.sizes.items())]
        subprocess.run(
            [sys.executable, "-m", "opkiln", "tune", spec, *options], stdout=sys.stderr, check=True
        )
        packages.append(opkiln.load(spec, ops=job.op))
        entry = next(iter(read_entries(schedules_path(spec))), None)

    calls = [partial(getattr(package, job.op), **case.inputs, **case.attrs) for package in packages]
    expected, actual = (call() for call in calls)
    assert np.mean(np.isclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max())) > 0.999
    default, tuned = race(calls, rounds)
    speedup = (
        statistics.median(np.divide(default, tuned)) if entry else 1.0
    )  # without one, the code is the same
    return statistics.median(default), statistics.median(tuned), speedup, entry


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tuning", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[job.op for job in JOBS], metavar="OP")
    parser.add_argument("--budget", type=float, default=60, help="seconds for each op; default: 60")
    parser.add_argument("--rounds", type=int, default=21, help="default: 21")
    options = parser.parse_args()
    print("| op | sizes | default, ms | tuned, ms | speedup | winning choices |")
    print("| --- | --- | --- | --- | --- | --- |", flush=True)
    speedups = []
    for job in (job for job in JOBS if not options.only or job.op in options.only):
        default, tuned, speedup, entry = measure(job, options.budget, options.rounds)
        sizes = ", ".join(f"{name}={size}" for name, size in job.sizes.items())
        figures = f"{default * 1e3:.2f} | {tuned * 1e3:.2f} | {speedup:.2f}x"
        print(f"| `{job.op}` | {sizes} | {figures} | {winning_choices(entry)} |", flush=True)
        speedups.append(speedup)
    print(f"\nGeometric mean: {statistics.geometric_mean(speedups):.2f}x. Lowest: {min(speedups):.2f}x.")
    return 0 if min(speedups) >= NOISE else 1


if __name__ == "__main__":
    sys.exit(main())
