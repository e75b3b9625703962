"""Reductions of several kinds over one range, which end up in one loop."""

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("quick_cc")

SPECS = """
op: weighted_mean
inputs: {x: "float32[B, S, D]", mask: "int64[B, S]"}
outputs: {y: "float32[B, D]"}
compute: |
  y[b, d] = sum(x[b, s, d] * mask[b, s] for s in range(S)) / sum(mask[b, s] for s in range(S))
---
op: filtered_mean
inputs: {x: "float32[B, S, D]", mask: "bool[B, S]"}
outputs: {y: "float32[B, D]"}
compute: |
  y[b, d] = sum(x[b, s, d] for s in range(S) if mask[b, s]) / sum(1 for s in range(S) if mask[b, s])
---
op: columns
inputs: {x: "float32[S, D]"}
outputs: {y: "float32[D]"}
compute: |
  y[d] = (
      sum(x[s, d] for s in range(S)) + max(x[s, d] for s in range(S)) + 10 * argmin(x[s, d] for s in range(S))
  )
"""


@pytest.fixture(scope="module")
def ops(load_spec):
    return load_spec(SPECS)


@pytest.mark.parametrize("length", [3, 32, 33, 200])
def test_they_agree_with_numpy(ops, length):
    rng = np.random.default_rng(length)
    x = rng.standard_normal((2, length, 45)).astype(np.float32)
    mask = rng.random((2, length)) < 0.7
    mask[:, 0] = True
    mean = x.mean(axis=1, where=mask[..., None], dtype=float)
    np.testing.assert_allclose(ops.weighted_mean(x, mask.astype(np.int64)), mean, atol=1e-6)
    np.testing.assert_allclose(ops.filtered_mean(x, mask), mean, atol=1e-6)
    expected = x[0].sum(axis=0, dtype=float) + x[0].max(axis=0) + 10 * x[0].argmin(axis=0)
    np.testing.assert_allclose(ops.columns(x[0]), expected, rtol=1e-6, atol=1e-4)
