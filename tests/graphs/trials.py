"""Holding random graphs against NumPy: on the reference evaluator, once simplified, and once compiled."""

import traceback

import numpy as np

import opkiln
from graphs.moves import SMALL, WIDE, random_graph
from opkiln.graph.inline import whole_program
from opkiln.graph.plan import Options
from opkiln.graph.planning import plan_graph
from opkiln.graph.reading import read_all
from opkiln.graph.simplify import simplify
from opkiln.reference import evaluate
from opkiln.target.devices import DeviceKind


def write(seeds, folder, device=None):
    path = folder / f"random_{seeds[0]}_{len(seeds)}_{device or 'cpu'}.yaml"
    path.write_text(
        "---\n".join(random_graph(seed, device=device).text() for seed in seeds), encoding="utf-8"
    )
    return path


def expected_outputs(op, draft):
    """The reference's results, which must themselves agree with NumPy's."""
    outputs = evaluate(op.programs[0], draft.inputs, {"gain": draft.gain}).outputs
    for name, array in draft.outputs.items():
        assert_within(array, outputs[name], f"NumPy's {name}")
    return outputs


def assert_within(actual, expected, what):
    """The reference's bound holds for any right kernel. A little is added for rounding `actual` itself."""
    assert np.shape(actual) == expected.value.shape, f"{what} has the shape {np.shape(actual)}"
    gap = np.abs(np.asarray(actual, np.float64) - expected.value)
    allowed = 2 * expected.error + 1e-6 * np.abs(expected.value) + 1e-9
    wrong = ~(gap <= allowed)
    assert not wrong.any(), (
        f"{what} is off by up to {gap[wrong].max()} in {wrong.sum()} of {wrong.size} places"
    )


def check_plan(seed, folder):
    """Compiles nothing."""
    draft = random_graph(seed)
    op = read_all([write([seed], folder)])[-1]
    expected = expected_outputs(op, draft)
    simpler = evaluate(whole_program(simplify(op.graphs[0])), draft.inputs, {"gain": draft.gain}).outputs
    for name in expected:
        assert_within(simpler[name].value, expected[name], f"the simplified {name}")
    plan_graph(op.graphs[0], Options((DeviceKind.CPU,)))


def check_call(function, op, draft, order):
    expected = expected_outputs(op, draft)
    inputs = {name: array.copy(order) for name, array in draft.inputs.items()}
    results = function(**inputs, gain=draft.gain)
    for name, result in zip(draft.outputs, results if len(draft.outputs) > 1 else [results], strict=True):
        assert_within(result, expected[name], name)
    updates = {port.updates: port.name for port in op.signature.outputs}
    for name, array in inputs.items():
        if draft.final_inputs[name] is draft.inputs[name]:
            np.testing.assert_array_equal(array, draft.inputs[name], f"{name} has changed")
        else:
            assert_within(draft.final_inputs[name], expected[updates[name]], f"NumPy's updated {name}")
            assert_within(array, expected[updates[name]], f"the updated {name}")


def check_kernels(seeds, folder, device=None, fusing=(True, False)):
    """Builds the graphs as one package for each of `fusing`. Returns a report of each failure."""
    path = write(seeds, folder, device)
    ops = {op.signature.name: op for op in read_all([path])}
    failures = []
    for fuse in fusing:
        package = opkiln.load(path, devices=["cpu", device] if device else ["cpu"], fuse=fuse)
        for seed in seeds:
            for sizes, order in ((SMALL, "F"), (WIDE, "C")):
                draft = random_graph(seed, sizes, device)
                try:
                    check_call(getattr(package, draft.name), ops[draft.name], draft, order)
                except Exception:
                    failures.append(f"seed {seed}, fuse={fuse}, {sizes}\n{traceback.format_exc(limit=-1)}")
                    break
    return failures
