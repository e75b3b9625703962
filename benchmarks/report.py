"""Results as Markdown."""

from collections.abc import Iterable, Sequence
from statistics import geometric_mean

from benchmarks.contest import Outcome
from benchmarks.contestants import COPY, DEFERRED, FLEX, OPKILN, PEERS
from benchmarks.costs import Cost
from benchmarks.groups import STREAMING


def duration(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.2f} {unit}"
    return f"{seconds * 1e6:.2f} µs"


def times(ratio: float | None) -> str:
    return f"{ratio:.2f}x" if ratio else "-"


def contest_report(group: str, outcomes: Sequence[Outcome]) -> str:
    entered = {name for outcome in outcomes for name in (*outcome.rounds, *outcome.failures)}
    names = [name for name in (OPKILN, DEFERRED, *PEERS, FLEX) if name in entered]
    header = ["row", "shape", *names, "fastest peer", "ratio", "opkiln's rate", "copy"]
    failures = [
        f"{outcome.name}, {name}: {reason}"
        for outcome in outcomes
        for name, reason in outcome.failures.items()
    ]
    lines = [_cells(outcome, names) for outcome in outcomes]
    return section(group, header, lines, [*_summary(outcomes), *failures])


def costs_report(costs: Sequence[Cost]) -> str:
    def amount(cost: Cost) -> str:
        if cost.value is None:
            return "failed"
        return duration(cost.value) if cost.unit == "seconds" else f"{cost.value / 1024:.0f} KiB"

    lines = [[cost.name, cost.what, amount(cost), cost.goal] for cost in costs]
    failures = [f"{cost.name}: {cost.failure}" for cost in costs if cost.failure]
    return section("costs", ["cost", "what", "measured", "goal"], lines, failures)


def section(title: str, header: list[str], lines: list[list[str]], notes: Iterable[str]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *lines, strict=True)]
    rule = ["-" * width for width in widths]
    table = [f"| {' | '.join(map(str.ljust, cells, widths))} |" for cells in (header, rule, *lines)]
    return "\n".join([f"## {title}", "", *table, "", *(f"- {note}" for note in notes)]).rstrip() + "\n"


def _cells(outcome: Outcome, names: Sequence[str]) -> list[str]:
    def time(name: str) -> str:
        if seconds := outcome.seconds(name):
            return duration(seconds)
        return "failed" if name in outcome.failures else "-"

    def rate(name: str, flops: int | None = None) -> str:
        if not (seconds := outcome.seconds(name)):
            return "-"
        if flops:
            return f"{flops / seconds / 1e9:.1f} GFLOP/s"
        return f"{outcome.traffic / seconds / 1e9:.1f} GB/s"

    verdict = outcome.fastest_peer or "-", times(outcome.ratio())
    return [outcome.name, outcome.shape, *map(time, names), *verdict, rate(OPKILN, outcome.flops), rate(COPY)]


def _summary(outcomes: Sequence[Outcome]) -> list[str]:
    ratios = {outcome.name: ratio for outcome in outcomes if (ratio := outcome.ratio())}
    if not ratios:
        return []
    mean, worst = geometric_mean(ratios.values()), min(ratios, key=ratios.__getitem__)
    notes = [
        f"Geometric mean of {len(ratios)} of {len(outcomes)} rows: {times(mean)}",
        f"Worst row: {worst}, {times(ratios[worst])}",
    ]
    if ratios.keys() >= set(STREAMING):
        streaming = geometric_mean(ratios[name] for name in STREAMING)
        notes.append(f"Geometric mean of {', '.join(STREAMING)}: {times(streaming)}")
    yardsticks = {"add": "numpy.add", "matmul": "NumPy's OpenBLAS"}
    return notes + [
        f"{outcome.name} against {yardsticks[outcome.name]}: {times(outcome.ratio('numpy'))}"
        for outcome in outcomes
        if outcome.name in yardsticks and "numpy" in {*outcome.rounds, *outcome.failures}
    ]
