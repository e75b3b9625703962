"""Forward mode and higher derivatives on the evaluator: against differences, or by hand at their edges."""

import math

import numpy as np
import pytest

from gradients import test_graphs, test_rules, test_written
from gradients.evaluated import (
    assert_derivatives_match,
    derivative_verdicts,
    first_variant,
    function_of,
    verdicts,
)
from opkiln.backends.cpu.schedule.pipeline import schedule
from opkiln.frontend import read_ops
from opkiln.graph.gradient import derivative_ops, gradient_ops
from opkiln.graph.gradient.higher import Derivatives, up_to
from opkiln.ir.traverse import reductions, statement_expressions
from opkiln.target.isa import AVX2
from properties.statements import random_spec
from support import SPECS, quick_trials


def sampled(cases, step):
    """All but every `step`-th are exhaustive."""
    return [pytest.param(c, marks=[pytest.mark.exhaustive] * bool(n % step)) for n, c in enumerate(cases)]


def library(path):
    return first_variant(*read_ops([SPECS / path]))


@pytest.mark.parametrize("formula", sampled(test_rules.FORMULAS, 9))
def test_primitives(formula, op):
    body = f"def f(a, b):\n    return {formula}\ny[i] = f(x[i], z[i])"
    ranges = "examples:\n  - {sizes: {N: 4}, ranges: {x: [0.1, 0.9], z: [0.1, 0.9]}}"
    assert_derivatives_match(op(body, "x: T[N]; z: T[N]", more=ranges))


@pytest.mark.parametrize("case", sampled(test_rules.SUBSCRIPTS, 7))
def test_subscripts_and_reductions(case, op):
    assert_derivatives_match(op(f"y[i, j] = {case[0]}", "x: T[H, W]", f"y: T[{case[1]}]"))


@pytest.mark.parametrize("body", sampled(test_rules.LOOPS, 4))
def test_recurrences_and_loops(body, op):
    assert_derivatives_match(op(body))


@pytest.mark.parametrize("name", sampled(["UPDATES", "NETWORK", "VIEWS", "FORMATS"], 4))
def test_whole_graphs(name, read):
    assert_derivatives_match(*read(getattr(test_graphs, name)))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves(dtype, op):
    body = "y[i] = sin(x[i]) * x[0]\nfor k in range(N):\n    y[0] += x[k] * x[k]"
    assert_derivatives_match(op(body, dtypes=dtype))


def test_names_never_clash(op):
    sample = op(
        "t_y[i] = x[i] * t_x[i] ** 2 * sin(d_t_t_y[i])", "x: T[N]; t_x: T[N]; d_t_t_y: T[N]", "t_y: T[N]"
    )
    assert_derivatives_match(sample)


@pytest.mark.parametrize(
    ("body", "x", "expected"),
    [
        ("y = prod(x[k] for k in range(N))", [0, 2, 3], [[0, 3, 2], [3, 0, 0], [2, 0, 0]]),
        ("y = prod(x[k] for k in range(N))", [0, 0, 3], [[0, 3, 0], [3, 0, 0], [0, 0, 0]]),
        pytest.param(
            "y = prod(x[k] for k in range(N))",
            [0, 0, 0],
            np.fromfunction(np.vectorize(lambda *at: len({*at}) == 3), (3, 3, 3)),
            marks=pytest.mark.exhaustive,
        ),
        ("y = logaddexp(x[0], x[1])", [1, 1], [[0.25, -0.25], [-0.25, 0.25]]),
        ("y = max(x[0], 0) + log1p(exp(-abs(x[0])))", [0], [0.5]),
        ("y = max(x[0], 0) + log1p(exp(-abs(x[0])))", [0], [[0.25]]),
        ("y = min(-x[0], 0) - log1p(exp(-abs(-x[0])))", [0], [[[[0.125]]]]),
        ("y = max(x[0], x[1]) + log1p(exp(-abs(x[1] - x[0])))", [2, 2], [[0.25, -0.25], [-0.25, 0.25]]),
        ("y = max(x[0], 0) + abs(x[0])", [0], [0.5]),
        ("y = max(x[0], 0)", [0], [0]),
        ("y = x[0] ** 2 * x[1] ** 3", [0, 1], [[2, 0], [0, 0]]),
        ("y = sqrt(x[0]) if x[0] > 0 else x[1] * x[1]", [-1, 5], [[0, 0], [0, 2]]),
        ("y = sqrt(x[0]) + x[1]", [0, 1], [math.inf, 1]),
        ("y = max(x[k] ** 2 for k in range(N))", [1, 3, 3], [[0, 0, 0], [0, 2, 0], [0, 0, 0]]),
    ],
)
def test_edges(body, x, expected, op):
    """The rank of `expected` is the order. Both modes must give it."""
    x, expected = np.array(x, float), np.array(expected, float)
    derivatives, units = Derivatives(op(body, outputs="y: T[]"), {}), np.eye(len(x))

    def run(derivative, *arrays):
        names = (port.name for port in derivative.signature.inputs)
        return function_of(derivative)(**dict(zip(names, (x, *arrays), strict=True)))[0]

    forward, reverse = derivatives.tangent(expected.ndim), derivatives.gradient(expected.ndim - 1)
    for *others, last in np.ndindex(expected.shape):
        along = [units[n] for n in others]
        assert run(forward, *along, units[last]) == pytest.approx(expected[(*others, last)])
        assert run(reverse, *along, np.ones(()))[last] == pytest.approx(expected[(*others, last)])


@pytest.mark.exhaustive
@pytest.mark.parametrize("formula", ["1 / z", "exp(z)", "log(z)", "sqrt(z)", "tanh(z)", "sin(z)", "z ** z"])
def test_complex_functions_on_the_axes(formula, op, torch):
    z = np.array([0.5, 0.7j, -0.3j, 1, 0.5 + 0.5j, 3])
    tangent = Derivatives(op(f"y[i] = {formula.replace('z', 'x[i]')}", dtypes="complex128"), {}).tangent(2)
    t, u = np.full(6, 1 + 2j), np.full(6, 3 - 1j)

    def slope(z):
        return torch.func.jvp(lambda z: eval(formula, {**vars(torch), "z": z}), (z,), (torch.tensor(t),))[1]

    expected = torch.func.jvp(slope, (torch.tensor(z),), (torch.tensor(u),))[1]
    np.testing.assert_allclose(
        function_of(tangent)(x=z, t_x=t, t_x2=u)[0], torch.view_as_real(expected), atol=1e-9
    )


def test_a_time_loop_keeps_no_tape(op):
    body = "y[i] = x[i]\nfor t in range(steps):\n    y[i] = sin(y[(i + 1) % N]) * y[i]"
    (program,) = Derivatives(op(body, more="attrs: {steps: 3}"), {}).tangent(2).programs
    assert {tensor.shape for tensor in program.tensors.values()} == {program.tensors["x"].shape}


@pytest.mark.parametrize(("path", "products"), [("linear/matmul.yaml", 2), ("vision/conv2d.yaml", 2)])
def test_the_tangent_of_a_product_is_tiled(path, products):
    plan = schedule(Derivatives(library(path), {}).tangent(1).programs[0], AVX2).plans[0]
    assert sum(len(nest.products) for nest in plan.nests) >= products


def test_a_maximum_that_cancels_is_never_searched():
    softmax = library("activations/softmax.yaml")
    statements = [s for op in derivative_ops(softmax, [], up_to(2))[0] for s in op.programs[0].statements]
    found = {
        each.reducer for s in statements for expr in statement_expressions(s) for each in reductions(expr)
    }
    assert found == {"max", "sum"}


def test_a_hand_written_gradient_decides_the_tangent(read):
    ops = read(test_written.SQUARE.replace("2 * x[i] * d_y[i]", "5 * x[i] ** 3 * d_y[i]"))
    derivatives, x = Derivatives(ops[0], {"backward": ops[1]}), np.float32([2])
    assert function_of(derivatives.tangent(1))(x=x, t_x=x)[0] == 80
    assert function_of(derivatives.gradient(1))(x=x, t_x=x, d_t_y=x)[0] == 240


def test_refusals(read, op):
    passthrough = "passthrough: [{language: c, function: 'return 0;'}]"
    opaque = test_written.SQUARE.replace("compute: |\n      d_x[i] = 2 * x[i] * d_y[i]", passthrough)
    for ops, taken, reason in [
        (read(opaque), [], "its gradient `backward` has only passthrough bodies; add `compute`"),
        (read(test_graphs.OPAQUE)[1:], [], "its node `copy` (opaque) has none: it has only passthrough"),
        ([op("y[i] = x[i]")], ["sample_jvp"], "another op is called `sample_jvp`"),
    ]:
        found, reasons = derivative_ops(ops[0], ops, up_to(2)[:2], taken)
        assert found == []
        assert [reason in each for each in reasons.values()] == [True, True]


def test_verify_tells_a_wrong_tangent(op):
    right, other = op("y[i] = x[i] ** 3"), op("y[i] = 1.01 * x[i] ** 3")
    (verdict,) = verdicts(right, Derivatives(other, {}).tangent(1))
    assert (verdict.passed, verdict.detail.partition(" gives")[0]) == (False, "t_x")


@pytest.mark.parametrize("seed", sampled(range(20), 20))
def test_random_specs(seed, read):
    sample = first_variant(*read(random_spec(seed)))
    with quick_trials(steps=100):
        found = derivative_verdicts(sample) if gradient_ops([sample])[0] else []
    assert [v.detail for v in found if not (v.passed or v.detail.startswith("compared nothing"))] == []


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "path", sorted(str(p.relative_to(SPECS)) for p in SPECS.glob("*/*.yaml") if p.parent.name != "models")
)
def test_the_library(path):
    for each in map(first_variant, read_ops([SPECS / path])):
        if gradient_ops([each])[0]:
            assert_derivatives_match(each)
