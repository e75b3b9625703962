"""Runs the node tests of the onnx package, compiled, and writes docs/onnx-coverage.md.

Tests go through `opkiln.onnx.backend`, and are judged by onnx's own comparison. To save time, tests that
import to the same graph share it, and many graphs are built into one package. The exit status is 1 if a test
gave a wrong value or failed in any way but a refusal.
"""

import argparse
import hashlib
import json
import multiprocessing
import os
import re
import shlex
import sys
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.case.test_case import TestCase
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

import opkiln.build.pipeline  # noqa: F401 (imported once, and not by every forked process)
from opkiln.onnx import ModelError
from opkiln.onnx.backend import Prepared, load_drafts
from opkiln.onnx.documents import specs_of
from opkiln.onnx.draft import Draft
from opkiln.settings import cache_folder

PAGE = Path(__file__).resolve().parents[1] / "docs" / "onnx-coverage.md"
QUICK_CC = Path(__file__).resolve().with_name("quick-cc")
PASSED, REFUSED, WRONG, FAILED = KINDS = ("passed", "refused", "wrong", "failed")
NODES_PER_PACKAGE = 300
# These expect a float32 FFT's rounding error of 2e-7 where the exact result is 0, and allow only 1e-7.
NOISY_TESTS, NOISY_ATOL = ("test_dft_inverse", "test_dft_inverse_opset19"), 1e-6

# A kind, and what was said.
Verdict = tuple[str, str]


@dataclass(frozen=True)
class Trial:
    """One data set of a test that the importer accepts."""

    test: TestCase
    prepared: Prepared
    arrays: dict[str, np.ndarray]
    expected: list[np.ndarray]
    draft: Draft
    graph: str

    def judge(self, results: Sequence[np.ndarray]) -> Verdict:
        expected: Sequence[np.ndarray] = self.expected
        if self.draft.random_streams:
            expected, results = ([np.zeros_like(y) for y in each] for each in (expected, results))
        atol = NOISY_ATOL if self.test.name in NOISY_TESTS else self.test.atol
        try:
            Runner.assert_similar_outputs(expected, results, self.test.rtol, atol)
        except AssertionError as error:
            return WRONG, _one_line(error)
        return PASSED, ""


def node_tests() -> list[TestCase]:
    with warnings.catch_warnings(action="ignore"):
        return sorted(load_model_tests(kind="node"), key=lambda test: test.name)


def _one_line(error: BaseException) -> str:
    return " ".join(str(error).split())[:400]


def _array(value: object) -> np.ndarray:
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def graph_name(draft: Draft) -> str:
    """The same for drafts that differ only in names, such as a function's call and its expansion."""
    specs = specs_of(draft, "graph")
    graph = specs.graph
    values = [*graph.get("inputs", ()), *graph.get("constants", ()), *graph["nodes"]]
    numbers = {name: str(n) for n, name in enumerate(values)}

    def numbered(wiring: object) -> str:
        return re.sub(r"(?<=')\w+", lambda name: numbers[name[0]], repr(wiring))

    parts = [
        specs.ops,
        graph.get("dims"),
        graph.get("requires"),
        list(graph.get("inputs", {}).values()),
        [(each["type"], each.get("value")) for each in graph.get("constants", {}).values()],
        [array.tobytes() for array in specs.weights.values()],
        [
            (node["op"], node.get("attrs"), {port: numbered(x) for port, x in node.get("inputs", {}).items()})
            for node in graph["nodes"].values()
        ],
        [(node.get("if"), node["shapes"]) for node in graph["nodes"].values() if "shapes" in node],
        numbered(list(graph["outputs"].values())),
    ]
    return "g" + hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def trials_of(test: TestCase) -> list[Trial]:
    """Raises `ModelError` for a test that is refused."""
    prepared, trials = Prepared(test.model), []
    for inputs, outputs in test.data_sets:
        arrays = prepared.arrays(list(map(_array, inputs)))
        draft = prepared.draft(arrays)
        trials.append(Trial(test, prepared, arrays, list(map(_array, outputs)), draft, graph_name(draft)))
    return trials


def run_compiled(trials: Sequence[Trial]) -> list[Verdict]:
    """Builds one package for them all."""
    kernels = load_drafts({trial.graph: trial.draft for trial in trials})
    verdicts = []
    for trial in trials:
        try:
            verdicts.append(trial.judge(trial.prepared.call(kernels[trial.graph], trial.arrays)))
        except (ValueError, TypeError, IndexError, RuntimeError) as error:
            verdicts.append((FAILED, _one_line(error)))
    return verdicts


# What the forked process is to run: trials do not pickle.
_inherited: list[Trial] = []


def _run_inherited() -> list[Verdict]:
    try:
        return run_compiled(_inherited)
    except Exception as error:
        raise RuntimeError(f"{type(error).__name__}: {_one_line(error)}") from None


def _run_apart(groups: Sequence[list[Trial]]) -> Iterator[tuple[Trial, Verdict]]:
    """Runs in a process of its own. If the build fails or the process dies, each half is tried alone."""
    trials = _inherited[:] = [trial for group in groups for trial in group]
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
            verdicts = pool.submit(_run_inherited).result()
    except RuntimeError as error:
        if len(groups) > 1:
            yield from _run_apart(groups[: len(groups) // 2])
            yield from _run_apart(groups[len(groups) // 2 :])
            return
        verdicts = [(FAILED, _one_line(error))] * len(trials)
    yield from zip(trials, verdicts, strict=True)


def _packages(trials: Iterable[Trial]) -> Iterator[list[list[Trial]]]:
    """The trials of each graph stay together. Small graphs come first."""
    by_graph = defaultdict(list)
    for trial in trials:
        by_graph[trial.graph].append(trial)
    sized = sorted(
        ((len(group[0].draft.live_nodes()), group) for group in by_graph.values()), key=lambda pair: pair[0]
    )
    package, nodes = [], 0
    for size, group in sized:
        package.append(group)
        nodes += size + 4  # a graph costs about as much as four nodes
        if nodes >= NODES_PER_PACKAGE:
            yield package
            package, nodes = [], 0
    if package:
        yield package


def run_all(tests: Sequence[TestCase], record: Path, resume: bool) -> dict[str, Verdict]:
    """`record` lists each test that has passed, with the graphs that it was imported to."""
    passed = json.loads(record.read_text()) if resume and record.exists() else {}
    verdicts, pending = {}, {}
    for test in tests:
        try:
            trials = trials_of(test)
        except ModelError as error:
            verdicts[test.name] = REFUSED, error.problems[0].message if error.problems else str(error)
            continue
        if passed.get(test.name) == [trial.graph for trial in trials]:
            verdicts[test.name] = PASSED, ""
        else:
            pending[test.name] = trials
    partial = defaultdict(list)
    for package in _packages(trial for trials in pending.values() for trial in trials):
        for trial, verdict in _run_apart(package):
            name = trial.test.name
            partial[name].append(verdict)
            if verdict[0] != PASSED:
                print(f"{name}: {': '.join(verdict)}", flush=True)
            if len(partial[name]) == len(pending[name]):
                verdicts[name] = max(partial[name], key=lambda each: each[0] != PASSED)
                if verdicts[name][0] == PASSED:
                    passed[name] = [each.graph for each in pending[name]]
        record.write_text(json.dumps(passed))
        print(f"{len(verdicts)} of {len(tests)}", file=sys.stderr, flush=True)
    return verdicts


def _operators(tests: Sequence[TestCase]) -> dict[str, str]:
    """The operator that each test is about. An expanded test goes with the test that it expands."""
    last = {test.name: test.model.graph.node[-1].op_type for test in tests}
    return {name: last.get(name.partition("_expanded")[0], operator) for name, operator in last.items()}


def page(tests: Sequence[TestCase], verdicts: dict[str, Verdict], is_quick: bool) -> str:
    counts, reasons = defaultdict(Counter), defaultdict(Counter)
    for name, operator in _operators(tests).items():
        kind, reason = verdicts[name]
        counts[operator][kind] += 1
        if kind == REFUSED:
            reason = re.sub(r"dtype \w+ is", "dtype is", reason.removeprefix(f"{operator}: "))
            reasons[operator][reason.replace(f"operator {operator} ", "operator ")] += 1
    total = sum(counts.values(), Counter())
    lines = [
        "# ONNX coverage",
        "",
        "`python tools/onnx_coverage.py` writes this page. It compiles the node tests of the onnx package",
        "for the CPU through [the backend](onnx.md#the-backend), and judges them with onnx's own tolerances.",
        "There are two exceptions. Of random numbers, only the shapes and dtypes are judged.",
        f"`{'` and `'.join(NOISY_TESTS)}` expect a rounding error of 2e-7 where the exact result is 0,",
        f"so their absolute tolerance is {NOISY_ATOL} and not 1e-07.",
        *["This run used `--quick`, which compiles the same C with `-O0`."] * is_quick,
        "",
        f"Of the {len(tests):,} tests of onnx {onnx.__version__}, **{total[PASSED]:,} pass "
        f"({total[PASSED] / len(tests):.1%})**, {total[REFUSED]:,} are refused before any build,",
        f"with a wrong value in {total[WRONG]} and another failure in {total[FAILED]}.",
        "",
        f"| operator | {' | '.join(KINDS)} | commonest reason for refusal |",
        "| --- " * (len(KINDS) + 2) + "|",
    ]
    for operator, count in sorted(counts.items()):
        reason = "".join(text for text, _ in reasons[operator].most_common(1))
        lines.append(f"| {operator} | {' | '.join(str(count[kind]) for kind in KINDS)} | {reason} |")
    return "\n".join(lines) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", metavar="REGEX", help="run the tests that match, and write no page")
    parser.add_argument(
        "--resume",
        action="store_true",
        help="skip the tests that passed earlier and import to the same graph",
    )
    parser.add_argument("--quick", action="store_true", help="compile with -O0, in a third of the time")
    options = parser.parse_args()
    folder = cache_folder() / "onnx"
    folder.mkdir(parents=True, exist_ok=True)
    if options.quick:
        os.environ["CC"] = f"{shlex.quote(str(QUICK_CC))} {os.environ.get('CC') or 'cc'}"
    tests = [test for test in node_tests() if re.search(options.only or "", test.name)]
    verdicts = run_all(
        tests, folder / ("passed-quick.json" if options.quick else "passed.json"), options.resume
    )
    if not options.only:
        PAGE.write_text(page(tests, verdicts, options.quick))
    total = Counter(kind for kind, _ in verdicts.values())
    print(", ".join(f"{total[kind]} {kind}" for kind in KINDS))
    return int(bool(total[WRONG] or total[FAILED]))


if __name__ == "__main__":
    sys.exit(main())
