"""In the chain rule, zero times anything is zero: in compiled kernels, on each device."""

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("quick_cc")

SPECS = """
op: moments
inputs: {x: "float32[N, D]"}
outputs: {mean: "float32[N]", spread: "float32[N]"}
compute: |
  mean[n] = sum(x[n, d] for d in range(D)) / D
  spread[n] = sqrt(sum((x[n, d] - mean[n]) ** 2 for d in range(D)) / D)
---
op: masked_layer
inputs: {x: "float32[N, K]", w: "float32[K, M]", keep: "bool[N]"}
workspaces: {h: "float32[N, M]"}
outputs: {y: "float32[N, M]"}
compute: |
  h[n, m] = sum(x[n, k] * w[k, m] for k in range(K))
  y[n, m] = tanh(h[n, m]) if keep[n] else 0
---
op: filtered
inputs: {x: "float32[C, L]", w: "float32[C, K]"}
outputs: {y: "float32[C, L - K + 1]"}
compute: |
  y[c, i] = sum(x[c, i + k] * w[c, k] for k in range(K))
---
op: edges
inputs: {a: "float32[N]", b: "float32[N]", c: "float32[N]"}
outputs: {y: "float32[N]"}
compute: |
  y[i] = 1 / (1 + exp(-a[i])) + asinh(b[i]) + acosh(c[i])
---
op: length
inputs: {d: "float32[N, K]"}
outputs: {y: "float32[N]"}
compute: |
  y[n] = sqrt(sum(d[n, k] ** 2 for k in range(K)))
---
op: root
inputs: {x: "float32[N]"}
outputs: {y: "float32[N]"}
compute: |
  y[i] = sqrt(x[i])
---
op: where_positive
inputs: {x: "float32[N]", value: "float32[N]"}
outputs: {y: "float32[N]"}
compute: |
  y[i] = value[i] if x[i] > 0 else 0
---
graph: safe_root
inputs: {x: "float32[N]"}
nodes:
  r: {op: root, inputs: {x: x}}
  s: {op: where_positive, inputs: {x: x, value: r}}
outputs: {y: s}
"""


@pytest.fixture(scope="module", params=["cpu", "opencl"])
def gradient(request, load_spec):
    ops = load_spec(SPECS, gradients=True, devices=request.param)
    return lambda name, *arguments: getattr(ops, f"{name}_grad")(*arguments, device=request.param)


def floats(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


def test_an_output_that_the_loss_ignores(gradient):
    x = np.full((3, 40), 2, np.float32)
    assert (gradient("moments", x, [40] * 3, [0] * 3).d_x == 1).all()


def test_a_masked_row_of_nan_in_a_tiled_product(gradient):
    x, w, keep = floats(40, 30), floats(30, 50) / 8, np.arange(40) % 7 != 3
    d_h = (1 - np.tanh(x.astype(float) @ w) ** 2) * keep[:, None]
    expected = d_h @ w.T, x.T @ d_h
    x[~keep] = np.nan
    found = gradient("masked_layer", x, w, keep, np.ones((40, 50), np.float32))
    for actual, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(actual, wanted, atol=1e-4, equal_nan=False)


def test_a_window_whose_gradient_is_zero(gradient):
    x, w, d_y = floats(3, 100), floats(3, 7), floats(3, 94)
    d_y[:, 40:60] = 0
    expected = [np.correlate(row, seed) for row, seed in zip(x.astype(float), d_y, strict=True)]
    x[:, 50] = [np.nan, np.inf, 1]
    np.testing.assert_allclose(gradient("filtered", x, w, d_y).d_w, expected, atol=1e-4, equal_nan=False)


def test_a_nan_that_is_used_stays(gradient):
    x = floats(3, 100)
    x[1, 50] = np.nan
    d_w = gradient("filtered", x, floats(3, 7), floats(3, 94)).d_w
    assert np.isnan(d_w).sum(axis=1).tolist() == [0, 7, 0]


def test_values_that_overflow_on_the_way(gradient):
    found = gradient("edges", [-125] * 20, [-1e22] * 20, [1e22] * 20, [1] * 20)
    np.testing.assert_allclose(found, np.repeat([[0], [1e-22], [1e-22]], 20, axis=1), rtol=1e-6)


def test_a_length_of_zero(gradient):
    d = np.zeros((2, 20), np.float32)
    d[1, :2] = 3, 4
    np.testing.assert_allclose(gradient("length", d, [1, 1]).d_d, d / 5, rtol=1e-6)


def test_an_unused_branch_between_nodes(gradient):
    assert gradient("safe_root", [-1, 0, 4], [1, 1, 1]).d_x.tolist() == [0, 0, 0.25]
