"""A race's results as Markdown."""

from collections.abc import Sequence
from statistics import geometric_mean

from benchmarks.report import duration, section, times
from benchmarks.science.race import NUMBA, NUMPY, OPKILN, PARALLEL_NUMBA, SERIAL_OPKILN, Result

ONE_THREAD = {"the best peer": (NUMPY, NUMBA), "Numba": (NUMBA,)}
SEVERAL_THREADS = {
    "the best peer": (NUMPY, NUMBA, PARALLEL_NUMBA),
    "Numba": (NUMBA, PARALLEL_NUMBA),
    "one thread": (SERIAL_OPKILN,),
}
SAME_BITS = {True: "yes", False: "no", None: "-"}


def race_report(threads: int, results: Sequence[Result]) -> str:
    rivals = ONE_THREAD if threads == 1 else SEVERAL_THREADS
    names = list(dict.fromkeys([OPKILN, *(name for group in rivals.values() for name in group)]))
    columns = {"kernel": [result.name for result in results]}
    columns |= {name: [_time(result, name) for result in results] for name in names}
    notes = []
    for title, group in rivals.items():
        ratios = {result.name: result.ratio(*group) for result in results}
        columns[f"against {title}"] = list(map(times, ratios.values()))
        if known := {name: ratio for name, ratio in ratios.items() if ratio}:
            mean, worst = geometric_mean(known.values()), min(known, key=known.__getitem__)
            notes.append(
                f"Against {title}: geometric mean of {len(known)} of {len(results)} kernels {times(mean)}; "
                f"least {times(known[worst])}, {worst}"
            )
    if threads > 1:
        columns["same bits"] = [SAME_BITS[result.same_bits] for result in results]
    notes += [f"{result.name}, {name}: {why}" for result in results for name, why in result.failures.items()]
    title = "science, one thread" if threads == 1 else f"science, {threads} threads"
    return section(title, list(columns), list(map(list, zip(*columns.values(), strict=True))), notes)


def _time(result: Result, name: str) -> str:
    return duration(result.seconds[name]) if name in result.seconds else "failed"
