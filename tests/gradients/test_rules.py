"""Each construct of the language, on the evaluator: against differences, or by hand at its edges."""

import math

import numpy as np
import pytest

from gradients.evaluated import assert_matches_differences, function_of, gradient_of, slopes
from opkiln.autodiff.derivatives import DERIVATIVES, PIECEWISE_CONSTANT
from opkiln.graph.gradient import gradient_ops
from opkiln.ir.expressions import ARITHMETIC, CHAIN_RULE, FLOAT_ARITHMETIC, TRANSCENDENTAL, Apply
from opkiln.ir.statements import Loop
from opkiln.ir.traverse import statement_expressions, walk

NAN, INF = math.nan, math.inf


def nodes_of(op):
    statements = gradient_of(op).programs[0].statements
    return [
        node for statement in statements for expr in statement_expressions(statement) for node in walk(expr)
    ]


def has_loop(op):
    return any(isinstance(statement, Loop) for statement in gradient_of(op).programs[0].statements)


def test_every_float_primitive_has_a_rule():
    assert DERIVATIVES.keys() | PIECEWISE_CONSTANT == {
        *ARITHMETIC,
        *FLOAT_ARITHMETIC,
        *TRANSCENDENTAL,
        *CHAIN_RULE,
        "tf32",
    }


FORMULAS = [
    *(f"{name}(a)" for name in sorted(TRANSCENDENTAL - {"atan2", "acosh", "hypot", "logaddexp"})),
    *("lgamma(30 * a)", "lgamma(-2 - a)", "cbrt(-a)"),
    *(f"{name}(a - 0.5) * b" for name in ("abs", "sign", "floor", "ceil", "trunc", "round")),
    *(
        f"{name}(3 * a - 1, b - 1)"
        for name in ("atan2", "copysign", "fmod", "min", "max", "hypot", "logaddexp")
    ),
    *(f"(3 * a - 1) {operator} b" for operator in ("+", "-", "*", "/", "//", "%")),
    *(
        "acosh(1 + a)",
        "sqrt(a)",
        "rsqrt(a)",
        "-a",
        "fma(a, b, a)",
        "a ** b",
        "(-a) ** 3",
        "2 ** a",
        "a ** -0.5",
    ),
    *("float64(float32(a) * b)", "a * int32(4 * b)"),
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_primitives(formula, op):
    body = f"def f(a, b):\n    return {formula}\ny[i] = f(x[i], z[i])"
    ranges = "examples:\n  - {sizes: {N: 4}, ranges: {x: [0.1, 0.9], z: [0.1, 0.9]}}"
    assert_matches_differences(op(body, "x: T[N]; z: T[N]", more=ranges))


@pytest.mark.parametrize(
    ("body", "x", "expected"),
    [
        ("y[i] = sqrt(x[i]) if x[i] > 0 else 0", [-1, 0, 4, NAN], [0, 0, 0.25, 0]),
        (
            "def pick(v):\n    return v if x[0] > 0 else 0\ny[i] = pick(log(x[i]) * x[i])",
            [-1, 0, NAN],
            [0, 0, 0],
        ),
        ("y[i] = max(sqrt(x[i]), 1)", [0, 4], [0, 0.25]),
        ("y[i] = sum(log(x[k]) for k in range(N) if x[k] > 0)", [0, 2, -1], [0, 1.5, 0]),
        ("y[i] = max(x[k] * (inf if k == 0 else 1) for k in range(N))", [-1, 2], [0, 2]),
        ("y[i] = max(x[i], 0)", [-1, 0, 1, NAN], [0, 0, 1, 1]),
        ("y[i] = max(x[i], 0) + log1p(exp(-abs(x[i])))", [0], [0.5]),
        ("y[i] = max(x[i], 0) + min(expm1(x[i]), 0)", [0], [1]),
        ("y[i] = max(x[i], 0) - max(-x[i], 0)", [-1, 0, 1], [1, 1, 1]),
        ("y[i] = min(max(x[i], 0), 6)", [0, 3, 6], [0, 1, 0]),
        ("y[i] = max(x[i], 0) if i == 0 else min(x[i], 0)", [0, 0], [0, 0]),
        ("y[i] = min(0, x[i])", [-1, 0, 1], [1, 0, 0]),
        ("y[i] = max(x[i], x[0])", [1, 1, 0], [2.5, 0.5, 0]),
        ("y[i] = max(x[k] for k in range(N))", [1, 3, 3], [0, 3, 0]),
        ("y[i] = min(x[k] for k in range(N))", [1, NAN, NAN], [0, 3, 0]),
        ("y[i] = max(x[k] for k in range(i))", [1, 2], [1, 0]),
        ("y[i] = prod(x[k] for k in range(i + 1))", [2, 0, 3], [1, 8, 0]),
        ("y[i] = x[i] ** 0", [0, 2], [0, 0]),
        ("y[i] = sqrt(x[i])", [0], [INF]),
    ],
)
def test_edges(body, x, expected, op):
    assert slopes(op(body), x=x) == [expected]


def test_a_branch_not_taken_in_a_later_statement_gives_nothing(op):
    sample = op("root[i] = sqrt(x[i])\ny[i] = root[i] if x[i] > 0 else 0", more="workspaces:\n  root: T[N]")
    assert slopes(sample, x=[-1, 0, 4]) == [[0, 0, 0.25]]


def test_locals_used_twice_do_not_double_the_gradient(op):
    def size(length):
        steps = "    a, b = (a * b if a > b else sin(b)), a + b\n" * length
        return len(nodes_of(op(f"def f(a, b):\n{steps}    return a * b\ny[i] = f(x[i], 0.5)")))

    assert size(24) < 2.5 * size(12)


def test_each_transcendental_is_computed_once(op):
    sample = op("y[i, j] = erf(x[i, j] + b[j]) * (x[i, j] + b[j])", "x: T[M, N]; b: T[N]", "y: T[M, N]")
    functions = [node.function for node in nodes_of(sample) if isinstance(node, Apply)]
    assert sorted(name for name in functions if name in TRANSCENDENTAL) == ["erf", "exp"]


@pytest.mark.parametrize(
    ("last", "cancels"),
    [
        ("exp(x[i] - top) / total", True),
        ("x[i] - top - log(total)", True),
        ("top + log(total)", True),
        ("exp(x[i] - top)", False),
        ("exp(x[i] - top) / (total + 1)", False),
        ("exp(x[i] - top) / total ** 2", False),
    ],
)
def test_a_maximum_is_searched_only_if_it_matters(last, cancels, op):
    sample = op(
        f"top = max(x[k] for k in range(N))\ntotal = sum(exp(x[k] - top) for k in range(N))\ny[i] = {last}"
    )
    assert any(getattr(node, "reducer", None) == "argmax" for node in nodes_of(sample)) != cancels
    assert_matches_differences(sample)


SUBSCRIPTS = [
    ("x[j, i]", "W, H", True),
    ("x[i, W - 1 - j] * x[0, j]", "H, W", True),
    ("x[min(i, j), min(i, j)] if min(i, j) < min(H, W) else 0", "H, W", False),
    ("x[i, i] * j if i < W else 0", "H, W", True),
    ("x[i, (j + 2) % W]", "H, W", True),
    ("x[i, min(j + 1, W - 1)]", "H, W", True),
    ("x[max(i - 2, 0), min(max(j - 1, 0), W - 1)]", "H, W", True),
    ("x[i, min(2 * j, W - 1)]", "H, W", False),
    ("x[i // 2, j // 3]", "2 * H, 3 * W", True),
    ("x[j // W, j % W] * i", "2, H * W", True),
    ("x[(i * H + j) // W, (i * H + j) % W]", "W, H", True),
    ("sum(x[i, k] * x[i, j] for k in range(j, -1, -2))", "H, W", True),
    ("sum(x[i, j - k] * x[i, k] for k in range(j + 1))", "H, W", True),
    ("sum(x[i, 2 * j + k] ** 2 for k in range(2))", "H, W // 2", True),
    ("sum(max(x[k, m] * x[i, j] for m in range(W)) for k in range(H))", "H, W", True),
    ("prod(1 + x[k, m] for k in range(i) for m in range(k, W) if m != j)", "H, W", True),
    ("min(x[k, m] for k in range(H) if k <= i for m in range(j + 1))", "H, W", True),
    ("x[i, argmax(x[i, k] for k in range(W))] * x[i, j]", "H, W", False),
]


@pytest.mark.parametrize(("element", "shape", "is_gather"), SUBSCRIPTS)
def test_subscripts(element, shape, is_gather, op):
    sample = op(f"y[i, j] = {element}", "x: T[H, W]", f"y: T[{shape}]")
    assert has_loop(sample) != is_gather
    assert_matches_differences(sample)


LOOPS = [
    "y[i] = tanh(x[i] * y[i - 1]) if i > 0 else x[0]",
    "y[i] = x[i] + sum(sin(y[k]) * x[k] for k in range(i))",
    "y[i] = x[i] * x[i]\nfor k in range(N - 2, -1, -1):\n    y[k] = y[k] * sin(y[k + 1])",
    "total = T(1)\nfor k in range(N):\n    total = total * cos(x[k] + total)\n"
    "    y[k] = total\ny[0] += total",
    "for k in range(N):\n    if x[k] > 0.8:\n        break\n    y[k] = x[k] * (y[k - 1] if k > 0 else 1)",
    "a, b = x[0], x[N - 1]\nfor k in range(5):\n    a, b = sin(a * b), a\ny[i] = a * x[i] + b",
    "y[i] = x[i]\nfor k in range(N):\n    for m in range(1, N - k):\n"
    "        if y[m] < y[m - 1]:\n            y[m], y[m - 1] = y[m - 1], y[m]",
    "for k in range(N):\n    if x[k] > 0:\n        y[k // 2] += x[k] ** 2\n"
    "    else:\n        y[0] -= exp(x[k])",
    "y[i] = x[i]\nfor k in range(N):\n    if k > 1:\n        break\n    y[k] += 1",
    "y[i] = x[i]\nfor k in range(N):\n    y[argmin(y[m] for m in range(N))] = exp(x[k])",
]


@pytest.mark.parametrize("body", LOOPS)
def test_recurrences_and_loops(body, op):
    assert_matches_differences(op(body))


def test_a_reshape_whose_row_length_is_a_sum(op):
    more = "dims:\n  Rows: N // (W + 1)"
    sample = op("y[i, j] = x[i * (W + 1) + j] * w[0]", "x: T[N]; w: T[W]", "y: T[Rows, W + 1]", more)
    assert slopes(sample, x=[1] * 7, w=[2, 0]) == [[2] * 6 + [0], [6, 0]]


def test_a_recurrence_along_two_axes(op):
    body = "y[i, j] = x[i, j] + tanh((y[i - 1, j] if i > 0 else 0) * (y[i, j - 1] if j > 0 else 1))"
    assert_matches_differences(op(body, "x: T[H, W]", "y: T[H, W]"))


def test_an_update_means_the_old_values(op):
    assert slopes(op("new[i] = x[i] * x[0]", outputs="new: {updates: x}"), x=[2, 3]) == [[7, 2]]


def test_halves_accumulate_in_float32(op):
    sample = op("y[i] = x[rows[i]] + b", "x: T[R]; rows: int64[N]; b: T[]", dtypes="float16")
    ones = np.ones(2100, np.float16)
    d_x, d_b = function_of(gradient_of(sample))(
        x=ones[:1], rows=np.zeros(2100, int), b=ones[0, ...], d_y=ones
    )
    assert (d_x.dtype, d_x.tolist(), d_b.tolist()) == (np.float16, [2100], 2100)


def test_the_signature(op):
    inputs = "x: T[..., N]; n: int32[N]; w: {type: 'T[N]', default: 1}"
    body = "new[..., i] = x[..., i] * w[i] * k\ncount[i] = n[i]"
    sample = op(
        body, inputs, "new: {updates: x}; count: int32[N]", "attrs: {k: 2}", "int32, float32, float16"
    )
    signature = gradient_of(sample).signature
    assert (signature.name, signature.gradient_of) == ("sample_grad", "sample")
    assert [(port.name, port.default) for port in signature.inputs] == [
        ("x", None),
        ("n", None),
        ("w", 1),
        ("d_new", None),
    ]
    assert [(port.name, port.batched, port.updates) for port in signature.outputs] == [
        ("d_x", True, None),
        ("d_w", False, None),
    ]
    shown = tuple(attr for attr in signature.attrs if not attr.is_hidden)
    assert (signature.types, shown) == ({"T": ("float32", "float16")}, sample.signature.attrs)


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        (("y[i] = x[i] * d_x[i]", "x: T[N]; d_x: T[N]"), "the gradient of `x` is called `d_x`"),
        (
            ("y[i] = x0[i]", ";".join(f"x{n}: T[N]" for n in range(32))),
            "65 inputs and outputs, and the limit is 64",
        ),
        (
            (
                "for i in range(N):\n    y[K] = x[i]\n    K += 1",
                "x: T[N]",
                "y: T[K]",
                "dims:\n  K: {at_most: N}",
            ),
            "data decides its size `K`",
        ),
        (
            ("y[i] = x[i]\nfor k in range(n):\n    y[0] = sin(y[0])", "x: T[N]; n: int64[]"),
            "no size bounds the iterations of `k`",
        ),
    ],
)
def test_refusals(arguments, reason, op):
    gradients, reasons = gradient_ops([op(*arguments)])
    assert gradients == ()
    assert reason in reasons["sample"]


def test_a_bounded_count_from_data_is_reversed(op):
    sample = op("y[i] = x[i]\nfor k in range(min(n, N)):\n    y[0] = y[0] * y[0]", "x: T[N]; n: int64[]")
    assert slopes(sample, x=[2, 1, 1], n=np.array(2)) == [[32, 1, 1]]


def test_a_while_that_only_searches_has_a_gradient(op):
    body = """
        for i in range(N):
            assert x[i] < 99
            k = 0
            while k < i and x[k] < x[i]:
                k += 1
            if k == 1:
                continue
            y[i] = x[k] * sin(x[i])
    """
    assert_matches_differences(op(body))


def test_a_while_that_carries_a_gradient_says_how_to_bound_it(op):
    _, reasons = gradient_ops([op("h = x[0]\nwhile h > 1:\n    h = sqrt(h) / 2\ny[i] = h")])
    assert "write it as `for k in range(limit)`" in reasons["sample"]


def test_helpers_with_loops_and_several_results(op):
    body = """
        def horner(c, t):
            value, slope = T(0), T(0)
            for k in range(len(c)):
                value, slope = value * t + c[k], slope * t + value
            return value, slope

        def first_above(v, t):
            k = 0
            while k < len(v) - 1 and v[k] <= t:
                k += 1
            return k

        y[i], z[i] = horner(x, tanh(x[i]) / 2)
        z[i] += x[first_above(x, x[i] + 0.25)]
    """
    assert_matches_differences(op(body, outputs="y: T[N]; z: T[N]"))


def test_definitions_in_a_time_loop(op):
    body = """
        y[i] = x[i]
        for t in range(3):
            y[i] = sin(y[(i + 1) % N]) * y[i] + x[N - 1 - i]
    """
    assert_matches_differences(op(body))
