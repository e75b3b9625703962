"""Subscripts and tests on indices whose int64 arithmetic is about to wrap around."""

import numpy as np
import pytest

LOWEST, HIGHEST = -(2**63), 2**63 - 1

SPEC = """
op: tail_sum
attrs: {k: 0}
inputs: {x: "float32[N]"}
outputs: {y: "float32[]"}
compute: |
  y[()] = sum(x[j] for j in range(N) if j > k)
---
op: heads
inputs: {x: "float32[R, N]", limit: "int64[R]"}
outputs: {y: "float32[R, N]", total: "float32[R]"}
compute: |
  y[r, j] = x[r, j] if j < limit[r] else 0
  total[r] = sum(x[r, j] for j in range(N) if j > limit[r])
---
op: doubled
requires: [N > 0]
inputs: {x: "float32[N]", at: "int64[M]"}
outputs: {y: "float32[M]"}
compute: |
  y[m] = x[min(max(at[m], 0) * 2, N - 1)]
---
op: before
requires: [N > 0]
inputs: {x: "float32[N]", at: "int64[M]"}
outputs: {y: "float32[M]"}
compute: |
  y[m] = x[max(min(at[m], N) - 1, 0)]
---
op: leaping
inputs: {x: "float32[N]"}
outputs: {y: "float32[N]"}
compute: |
  y[i] = x[i * 4611686018427387904]
"""


@pytest.fixture(scope="module")
def ops(load_spec):
    return load_spec(SPEC)


X = np.arange(1, 101, dtype=np.float32)
LIMITS = [LOWEST, LOWEST + 3, -(2**32), -1, 0, 37, 2**31, 2**32 + 3, HIGHEST - 3, HIGHEST]


@pytest.mark.parametrize("k", LIMITS)
def test_an_index_is_compared_exactly_with_any_attr(ops, k):
    assert ops.tail_sum(X, k=k) == X[np.arange(X.size) > k].sum()


def test_an_index_is_compared_exactly_with_any_element(ops):
    limit, x = np.array(LIMITS), np.tile(X, (len(LIMITS), 1))
    y, total = ops.heads(x, limit)
    np.testing.assert_array_equal(y, x * (np.arange(X.size) < limit[:, None]))
    np.testing.assert_array_equal(total, (x * (np.arange(X.size) > limit[:, None])).sum(axis=1))


@pytest.mark.parametrize(("name", "index"), [("doubled", 2**62 + 2**40), ("before", LOWEST)])
def test_a_clamp_that_wraps_around_is_an_index_error(ops, name, index):
    with pytest.raises(IndexError, match="of x"):
        getattr(ops, name)(X, np.array([1, index]))


def test_a_subscript_that_wraps_around_to_zero_is_an_index_error(ops):
    with pytest.raises(IndexError, match="of x"):
        ops.leaping(X[:5])
