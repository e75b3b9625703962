"""opkiln on a machine with a GPU, in three groups:

- `workloads`: the table's rows with their leading sizes times 16, against torch, torch.compile and JAX. Calls
  are queued as a training loop would queue them. opkiln runs twice: its function tests values at once, and
  its bound call defers the tests.
- `handwritten`: ops that people write by hand, against torch, torch.compile and FlexAttention. A row named
  `_backward` is forward plus backward through autograd.
- `cpu`: the table's rows on all of the machine's cores, against every peer.

The exit status is 1 if a contestant failed or disagreed, or if a goal was missed. `--device cpu` is a dry run
at small sizes, with no goals.
"""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from statistics import geometric_mean

from benchmarks import contestants
from benchmarks import workloads as w
from benchmarks.contest import Contest, Outcome
from benchmarks.contestants import COPY, DEFERRED, DEVICE_MODULES, FLEX, OPKILN
from benchmarks.groups import MI, STREAMING
from benchmarks.handwritten.rows import rows as handwritten_rows
from benchmarks.processes import Failure, Process
from benchmarks.report import contest_report, times
from benchmarks.rows import Row

PEERS = ("torch", "torch.compile", "jax")
TORCH_PEERS = ("torch", "torch.compile", FLEX)
SCALES = {"cuda": 16, "cpu": 1 / 16}

Goal = tuple[
    str, float | None, float
]  # what is measured, its value if it could be, and the least it should be


def table(scale: float, device: str | None) -> list[Row]:
    def scaled(size: int) -> int:
        return max(int(size * scale), 2)

    rows = (
        w.add(16),
        w.bias_gelu(scaled(4096), 1024),
        w.add_layer_norm(scaled(4096), 1024),
        w.softmax(scaled(4096), 1024),
        w.adam(scaled(4 * MI)),
        w.heat_step(scaled(2048), 2048),
        w.fed_avg(scaled(16), MI),
        w.sparse_lengths_sum(scaled(200_000), 64, runs=scaled(4096)),
        w.nearest_centroid(scaled(20_000), 16, centroids=64),
        w.matmul(scaled(1024), 1024, 1024),
    )
    return [replace(row, task=replace(row.task, device=device)) for row in rows]


def run_workloads(options: argparse.Namespace) -> Iterator[Outcome]:
    device, peers = options.device, [DEFERRED, *(peer for peer in PEERS if peer in options.peers)]
    with Contest(peers, options.rounds, modules=DEVICE_MODULES, device=device) as contest:
        yield from (contest.run(row) for row in table(SCALES[device], device) if row.name in options.only)


def run_handwritten(options: argparse.Namespace) -> Iterator[Outcome]:
    process = Process(options.device, options.device, worker="benchmarks.handwritten.worker")
    try:
        for name in (name for name in handwritten_rows(options.device) if name in options.only):
            try:
                outcome = process.ask("measure", name, options.peers, options.rounds)
            except Failure as failure:
                outcome = Outcome(name, "", None, failures={OPKILN: str(failure)})
            if outcome.failures:
                process.close()  # after a fault, a device refuses all work of that process
            yield outcome
    finally:
        process.close()


def run_cpu(options: argparse.Namespace) -> Iterator[Outcome]:
    rows = table(min(SCALES[options.device], 1), None)
    with Contest(options.peers, options.rounds) as contest:
        yield from (contest.run(row) for row in rows if row.name in options.only)


GROUPS = {"workloads": run_workloads, "handwritten": run_handwritten, "cpu": run_cpu}


def against_torch(outcome: Outcome) -> float | None:
    return min(filter(None, map(outcome.ratio, TORCH_PEERS)), default=None)


def goals(group: str, outcomes: Sequence[Outcome]) -> Iterator[Goal]:
    ratios = list(map(Outcome.ratio if group == "cpu" else against_torch, outcomes))
    mean, worst = (geometric_mean(ratios), min(ratios)) if all(ratios) else (None, None)
    if group == "cpu":
        yield "geometric mean against the fastest peer", mean, 1.3
        return
    least_mean, least = (1.15, 0.85) if group == "workloads" else (1.1, 0.5)
    yield "geometric mean against torch's fastest", mean, least_mean
    yield "worst row against torch's fastest", worst, least
    for outcome in outcomes:
        if group == "workloads" and outcome.name in STREAMING:
            yield f"{outcome.name} against a copy", outcome.ratio(COPY), 0.85
        if outcome.name == "add":
            yield "a call on 16 elements against torch.add", outcome.ratio("torch"), 1.0
        if outcome.name == "gated_dense":
            yield "gated_dense against torch's fastest", against_torch(outcome), 0.8
        if outcome.name == "window_attention":
            yield "window_attention against FlexAttention", outcome.ratio(FLEX), 0.9


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.gpu", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    names = list(dict.fromkeys([*(row.name for row in table(1, None)), *handwritten_rows("cpu")]))
    parser.add_argument("--device", choices=SCALES, default="cuda", help="default: cuda")
    parser.add_argument("--group", nargs="+", choices=GROUPS, default=list(GROUPS), help="default: all")
    parser.add_argument("--only", nargs="+", choices=names, default=names, metavar="NAME", help="rows")
    parser.add_argument(
        "--peers",
        nargs="+",
        choices=contestants.PEERS,
        default=contestants.PEERS,
        help="default: all; FlexAttention runs with torch.compile",
    )
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every round's time here")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    return options


def main() -> int:
    options = parse_options()
    records, sound, is_judged = {}, True, options.device == "cuda"
    for group in options.group:
        outcomes = []
        for outcome in GROUPS[group](options):
            outcomes.append(outcome)
            print(f"{group}: {outcome.name} {times(outcome.ratio())}", file=sys.stderr)
        if not outcomes:
            continue
        print(contest_report(group, outcomes), end="")
        # A peer that did not run would flatter the ratios, so any failure counts.
        sound &= all(OPKILN in outcome.rounds and not outcome.failures for outcome in outcomes)
        for what, value, least in goals(group, outcomes):
            is_met = value is not None and value >= least
            verdict = f" (goal {times(least)}: {'met' if is_met else 'MISSED'})" if is_judged else ""
            print(f"- {what}: {times(value)}{verdict}")
            sound &= is_met or not is_judged
        print(flush=True)
        records[group] = list(map(asdict, outcomes))
        if options.json:
            options.json.write_text(json.dumps(records, indent=2) + "\n")
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
