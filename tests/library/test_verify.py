"""`verify` passes on every kernel of the standard library, on every device."""

import pickle
from functools import cache, lru_cache

import pytest

import opkiln.verify.trials
from opkiln.graph.reading import read_all
from opkiln.reference import Budget, OverBudget, evaluate
from opkiln.verify import verify_op
from support import SPECS, require_device

CASES = [(path, device) for path in sorted(SPECS.rglob("*.yaml")) for device in ("cpu", "opencl", "cuda")]
# Room for the cases that reach threads, but not for the examples that are sized for `bench`.
MOST = Budget(terms=1_000_000, steps=12_000)


@lru_cache(1)
def ops_and_results(path):
    return read_all([path]), {}


@pytest.fixture(scope="module")
def library_for(library, load_library, quick_cc):
    """What the C compiler sees of a device's kernels is only the code that launches them."""
    portable = [op.signature.name for op in read_all([SPECS]) if op.programs[0].statements]
    return cache(lambda device: library if device == "cpu" else load_library(devices=device, ops=portable))


@pytest.mark.parametrize(("path", "device"), CASES, ids=lambda value: getattr(value, "stem", value))
def test_every_kernel_verifies(library_for, path, device, monkeypatch):
    require_device(device)
    ops, results = ops_and_results(path)

    def evaluate_once(program, inputs, attrs, *, budget, slack):
        """One seed draws the same cases for each device, and the reference is the slow part."""
        key = (id(program), pickle.dumps((inputs, attrs)), budget, slack)
        if key not in results:
            budget = Budget(min(budget.terms, MOST.terms), min(budget.steps, MOST.steps))
            try:
                results[key] = program, evaluate(program, inputs, attrs, budget=budget, slack=slack)
            except OverBudget:
                results[key] = program, None
        if results[key][1] is None:
            raise OverBudget
        return results[key][1]

    monkeypatch.setattr(opkiln.verify.trials, "evaluate", evaluate_once)
    monkeypatch.setenv("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
    assert path.stem in ("examples", *(op.signature.name for op in ops))
    verdicts = [verdict for op in ops for verdict in verify_op(op, library_for(device), device=device)]
    assert [f"{verdict.variant}: {verdict.detail}" for verdict in verdicts if not verdict.passed] == []
    assert len(verdicts) == sum(len(op.programs) for op in ops)
    has_body = device == "cpu" or all(op.programs[0].statements for op in ops)
    assert not (has_body and any(verdict.skipped for verdict in verdicts))
