"""The `gradient` key, and `verify_gradient`'s power to tell a wrong gradient from a right one."""

import numpy as np
import pytest

from gradients.evaluated import gradient_of, verdicts
from opkiln import SpecError
from opkiln.graph.gradient import SUM_AXIS, check_gradient_keys, gradient_ops
from opkiln.verify.gradients import verify_gradient

pytestmark = pytest.mark.usefixtures("quick_cc")

PASSTHROUGH = """
    op: grow
    attrs: {rate: 2.0}
    inputs:
      x: float64[..., N]
      shift: {type: 'float64[N]', default: 1}
    outputs:
      y: {updates: x}
    gradient: grow_grad
    passthrough:
      - language: c
        preamble: '#include <math.h>'
        function: |
          for (int64_t i = 0; i < Batch * N; i++) y[i] = exp(rate * x[i] + shift[i % N]);
          return 0;
    ---
    op: grow_grad
    attrs: {rate: 0.0}
    inputs:
      y: float64[..., Width]
      d_y: float64[..., Width]
    outputs:
      d_shift: float64[Width]
      d_x: float64[..., Width]
    compute: |
      d_x[..., i] = rate * y[..., i] * d_y[..., i]
      for i in range(Width):
          d_shift[i] += y[..., i] * d_y[..., i]
    ---
    graph: twice
    inputs:
      x: float64[B, N]
    nodes:
      small: {op: tanh, inputs: {x: x}}
      grown: {op: grow, inputs: {x: small}, attrs: {rate: 0.5}}
    outputs: {y: grown}
"""

SQUARE = """
    op: square
    inputs:
      x: float32[N]
    outputs:
      y: float32[N]
    gradient: backward
    compute: |
      y[i] = x[i] * x[i]
    ---
    op: backward
    inputs:
      x: float32[M]
      d_y: float32[M]
    outputs:
      d_x: float32[M]
    compute: |
      d_x[i] = 2 * x[i] * d_y[i]
"""


@pytest.fixture(scope="module")
def package(load_spec):
    return load_spec(PASSTHROUGH, gradients=True)


def test_a_passthrough_gets_its_gradient_with_the_usual_signature(package):
    x = np.array([[0.0, 0.5], [1.0, -1.0]])
    d_x, d_shift = package.grow_grad(x, np.ones(2), np.ones((2, 2)), rate=3)
    assert x.tolist() == [[0, 0.5], [1, -1]]
    np.testing.assert_allclose(d_x, 3 * np.exp(3 * x + 1))
    np.testing.assert_allclose(d_shift, np.exp(3 * x + 1).sum(0))
    without_shift = package.grow_grad(x, None, np.ones((2, 2)), rate=3)
    np.testing.assert_array_equal(without_shift.d_x, d_x)
    assert without_shift.d_shift is None


def test_a_node_uses_the_hand_written_gradient(package):
    x = np.array([[0.0, 0.5], [1.0, -1.0]])
    expected = 0.5 * np.exp(0.5 * np.tanh(x) + 1) / np.cosh(x) ** 2
    np.testing.assert_allclose(package.twice_grad(x, np.ones((2, 2))).d_x, expected)


def test_an_op_without_compute_is_differenced_through_its_kernel(package, read):
    grow, written, _ = read(PASSTHROUGH)
    (verdict,) = verify_gradient(grow, gradient_of(grow, written), package)
    assert verdict.passed, verdict.detail
    assert not verdict.skipped


def test_the_internal_op_sums_any_axis(package):
    x = np.arange(24.0).reshape(2, 3, 4)
    np.testing.assert_array_equal(getattr(package, SUM_AXIS)(x, axis=1), x.sum(1))
    assert SUM_AXIS not in package.__all__


@pytest.mark.parametrize(
    ("formula", "is_right"),
    [
        ("2 * x[i] * d_y[i]", True),
        ("2.01 * x[i] * d_y[i]", False),
        ("2 * x[i] * d_y[i] if i < M - 1 else 0", False),
        ("2 * x[i] * d_y[0]", False),
        ("nan", False),
        ("0", False),
    ],
)
def test_verify_tells_right_from_wrong(formula, is_right, read):
    ops = read(SQUARE.replace("2 * x[i] * d_y[i]", formula))
    (verdict,) = verdicts(ops[0], gradient_of(*ops))
    assert verdict.passed == is_right, verdict.detail
    assert is_right or verdict.detail.startswith("d_x gives the slope")


NEWTON = """
    op: root
    inputs: {x: "float32[]"}
    outputs: {y: "float32[]"}
    compute: |
      guess = x**2 + 1
      for step in range(8):
          better = (guess + (x**2 + 1) / guess) / 2
          if better >= guess:
              break
          guess = better
      y = guess
    gradient: backward
    ---
    op: backward
    inputs: {x: "float32[]", y: "float32[]", d_y: "float32[]"}
    outputs: {d_x: "float32[]"}
    compute: |
      d_x = d_y * x / y
"""


@pytest.mark.parametrize(("factor", "is_right"), [("1", True), ("1.01", False)])
def test_verify_judges_a_loop_that_runs_until_it_converges(factor, is_right, read):
    ops = read(NEWTON.replace("= d_y", f"= {factor} * d_y"))
    (verdict,) = verdicts(ops[0], gradient_of(*ops))
    assert verdict.passed == is_right, verdict.detail


def test_verify_fails_if_it_meets_only_kinks(read):
    ops = read(
        SQUARE.replace(
            "x[i] * x[i]", "abs(x[i] - 1)\n    examples: [{sizes: {N: 2}, ranges: {x: [1, 1.00000001]}}]"
        )
    )
    (verdict,) = verdicts(ops[0], gradient_of(*ops))
    assert not verdict.passed
    assert verdict.detail.startswith("compared nothing of d_x")


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("gradient: backward", "gradient: backwards", "gradient: backwards", "there is no such op"),
        ("gradient: backward", "gradient: square", "gradient: square", "cannot be the gradient of `square`"),
        ("d_y", "dy", "dy: float32[M]", "it cannot have the input `dy`"),
        ("d_x", "dx", "op: backward", "it lacks `d_x`"),
        ("d_x: float32[M]", "d_x: float32[M - 1]", "d_x: float32[M - 1]", "must have the shape that `x` has"),
        ("d_x: float32[M]", "d_x: {updates: d_y}", "d_x: {updates: d_y}", "it cannot update `d_y`"),
        ("float32[M]", "float64[M]", "op: backward", "has no kernel for `square`"),
        (
            "op: backward",
            "op: backward\n    attrs: {k: {type: int}}",
            "op: backward",
            "`k` of `backward` has no default",
        ),
    ],
)
def test_mistakes(old, new, line, message, read):
    with pytest.raises(SpecError) as caught:
        check_gradient_keys(read(SQUARE.replace(old, new)))
    assert [each.location.text.strip() for each in caught.value.diagnostics if message in each.message] == [
        line
    ]


def test_an_unrelated_op_with_the_gradients_name_is_kept(read):
    text = SQUARE.replace("    gradient: backward\n", "").replace("backward", "square_grad")
    _, reasons = gradient_ops(read(text))
    assert reasons["square"].startswith("another op is called `square_grad`")
