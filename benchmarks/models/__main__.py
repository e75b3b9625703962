"""Imports and builds ONNX models, times them beside ONNX Runtime, and prints Markdown.

The batch is 1. A ratio above 1 means that opkiln is faster. The exit status is 1 if a model fails, or if its
result is further from ONNX Runtime's than its tolerance, which is 1e-4 for float32 models.
"""

import argparse
import json
import pickle
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.models import distances
from benchmarks.models.shipped import KOKORO, SHIPPED
from benchmarks.models.task import Task
from benchmarks.models.zoo import MODELS, Model
from benchmarks.processes import Failure, Process, environment
from benchmarks.report import duration, times
from benchmarks.rows import ROOT
from opkiln.resources import RUNTIME

OURS, THEIRS = "benchmarks.models.with_opkiln", "benchmarks.models.with_onnxruntime"
TOLERANCE = 1e-4
ROUND_SECONDS = 0.5
ALL_MODELS = MODELS | SHIPPED | {KOKORO.name: KOKORO}


@dataclass
class Figures:
    first_seconds: float
    peak_bytes: int
    rounds: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return statistics.median(self.rounds)


@dataclass
class Outcome:
    name: str
    shape: str
    build_seconds: float
    error: float
    opkiln: Figures
    onnxruntime: Figures


def _python(*arguments: object, given: bytes = b"", **variables: str) -> str:
    command = [sys.executable, "-m", *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, env=environment(**variables), input=given, capture_output=True)
    if done.returncode:
        raise Failure(done.stderr.decode()[-2000:])
    return done.stdout.decode()


def _build(model: Model, folder: Path, is_cold: bool) -> tuple[Task, float]:
    """The two commands that a user runs, and how long they take together."""
    file, specs, package = model.file(), folder / "specs", folder / f"built_{model.name}"
    cache = {"OPKILN_CACHE_DIR": str(folder / "cache")} if is_cold else {}
    start = time.perf_counter()
    _python("opkiln", "import-onnx", file, "-o", specs, "--name", model.name)
    _python("opkiln", "build", specs, "-o", package, **cache)
    seconds = time.perf_counter() - start
    threads = runpy.run_path(str(RUNTIME / "python/threads.py"))["thread_limit"]()
    return Task(model.name, file, package, threads), seconds


def _first_result(module: str, task: Task, inputs: list[np.ndarray]) -> Figures:
    given = pickle.dumps((module, task, inputs))
    runs = [_python("benchmarks.models.first_result", given=given).split() for _ in range(3)]
    return Figures(statistics.median(float(run[0]) for run in runs), max(int(run[1]) for run in runs))


def measure(model: Model, rounds: int, is_cold: bool) -> Outcome:
    inputs = model.inputs()
    with ExitStack() as stack:
        task, build_seconds = _build(model, Path(stack.enter_context(tempfile.TemporaryDirectory())), is_cold)
        figures = {module: _first_result(module, task, inputs) for module in (OURS, THEIRS)}
        processes = {module: stack.enter_context(closing(Process(module))) for module in figures}
        ours, theirs = (each.ask("prepare", task, inputs, ROUND_SECONDS)[0] for each in processes.values())
        for _ in range(rounds):
            for module, process in processes.items():
                figures[module].rounds.append(process.ask("time", ROUND_SECONDS))
    if ours.shape != theirs.shape:
        raise Failure(f"its result has the shape {ours.shape}, not {theirs.shape}")
    error = (model.distance if model.tolerance else distances.greatest)(ours, theirs)
    return Outcome(model.name, model.shape, build_seconds, error, figures[OURS], figures[THEIRS])


def report(outcomes: list[Outcome]) -> str:
    header = ["model", "input", "opkiln", "ONNX Runtime", "ratio", "error", "import and build"]
    header += ["first result (opkiln / ORT)", "peak memory (opkiln / ORT)"]
    rows = [header, ["---"] * len(header)]
    for outcome in outcomes:
        ours, theirs = both = outcome.opkiln, outcome.onnxruntime
        speed = [duration(ours.seconds), duration(theirs.seconds), times(theirs.seconds / ours.seconds)]
        first = " / ".join(duration(each.first_seconds) for each in both)
        peak = " / ".join(f"{each.peak_bytes / 2**20:.0f} MiB" for each in both)
        build = duration(outcome.build_seconds)
        rows.append([outcome.name, outcome.shape, *speed, f"{outcome.error:.1e}", build, first, peak])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.models", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ALL_MODELS, help=f"default: {' '.join(MODELS)}")
    parser.add_argument(
        "--shipped", action="store_true", help="run the thirteen of shipped.py; it needs torch"
    )
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    parser.add_argument("--warm", action="store_true", help="build with the usual cache, not an empty one")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every round's time here")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    outcomes, names = [], options.only or list(SHIPPED if options.shipped else MODELS)
    for name in names:
        try:
            outcomes.append(measure(ALL_MODELS[name], options.rounds, not options.warm))
        except Failure as failure:
            print(f"{name}: {failure}", file=sys.stderr)
    print(report(outcomes))
    if ratios := [each.onnxruntime.seconds / each.opkiln.seconds for each in outcomes]:
        print(f"\nGeometric mean {times(statistics.geometric_mean(ratios))}, worst {times(min(ratios))}.")
    if options.json:
        options.json.write_text(json.dumps(list(map(asdict, outcomes)), indent=2) + "\n")
    are_close = all(each.error <= (ALL_MODELS[each.name].tolerance or TOLERANCE) for each in outcomes)
    return 0 if len(outcomes) == len(names) and are_close else 1


if __name__ == "__main__":
    sys.exit(main())
