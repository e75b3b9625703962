"""Helpers that take tensors, hold loops and return several values."""

import math

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("quick_cc")

SPEC = """
op: interpolate
inputs: {x: "float64[..., N]", knots: "float64[K]", values: "float64[K]"}
outputs: {y: "float64[..., N]", cell: "int64[..., N]"}
compute: |
  def bisect(x, key):
      assert len(x) > 1, "two knots are needed"
      lo, hi = 0, len(x) - 1
      while hi - lo > 1:
          middle = (lo + hi) // 2
          if x[middle] <= key:
              lo = middle
          else:
              hi = middle
      return lo

  def slope(k):
      return (values[k + 1] - values[k]) / (knots[k + 1] - knots[k])

  def at(knots_, key):
      values = bisect(knots_, key)
      return slope(values) * (key - knots_[values]), values

  y[..., n], cell[..., n] = at(knots, x[..., n])
  y[..., n] += values[bisect(knots, x[..., n])]
---
op: number_theory
inputs: {a: "int64[N]", table: "int32[R, C]"}
outputs:
  coprimes: int64[N]
  closest: int64[N]
  running: int64[N]
  found: int64[N, 2]
  guarded: int64[N]
  largest: int64[]
compute: |
  def gcd(a, b):
      while True:
          if b == 0:
              return a
          a, b = b, a % b

  def find(table, key):
      for i in range(table.shape[0]):
          for j in range(table.shape[-1]):
              if table[i, j] < 0:
                  continue
              if table[i, j] == key:
                  return i, j
      return -1, -1

  def element(v, k):
      return v[k]

  coprimes[i] = sum(gcd(a[i], k) == 1 for k in range(1, a[i] + 1))
  closest[i] = argmax(gcd(a[i], a[j]) for j in range(N) if j != i)
  running[i] = gcd(running[i - 1], a[i] * 12) if i > 0 else a[0] * 12
  for i in range(N):
      found[i, 0], found[i, 1] = find(table, a[i])
  guarded[i] = gcd(element(a, i + 1), gcd(a[i], 60)) if i + 1 < N else 0
  row, column = find(table, 7)
  largest = max(row, column)
---
op: moments
types: {T: [float32, float64]}
inputs: {x: "T[R, N]"}
outputs: {mean: "T[R]", spread: "T[R]", peak: "int64[R]"}
compute: |
  def statistics(v, r):
      total, squares = 0, 0
      for n in range(v.shape[1]):
          total += v[r, n]
          squares += v[r, n] ** 2
      return total / N, squares / N - (total / N) ** 2

  def checked(value):
      assert value != inf
      return value

  mean[r], spread[r] = statistics(x, r)
  peak[r] = argmin(checked(x[r, n]) for n in range(N))
"""


@pytest.fixture(scope="module")
def ops(load_spec):
    return load_spec(SPEC)


def test_a_search_in_a_tensor(ops):
    random = np.random.default_rng(0)
    knots, values, x = np.linspace(0, 1, 12) ** 2, random.random(12), random.random((3, 21))
    y, cell = ops.interpolate(x, knots, values)
    np.testing.assert_allclose(y, np.interp(x, knots, values))
    np.testing.assert_array_equal(cell, np.searchsorted(knots, x, "right") - 1)
    with pytest.raises(ValueError, match="two knots are needed"):
        ops.interpolate(x, knots[:1], values[:1])


def test_calls_in_reductions_recurrences_branches_and_loops(ops):
    a, table = [30, 12, 7, 45, 9, 14, 1], np.int32([[-1, 9, 9], [12, 3, 7]])
    found = ops.number_theory(a, table)
    assert found.coprimes.tolist() == [8, 4, 6, 24, 6, 6, 1]
    assert found.closest.tolist() == (np.gcd.outer(a, a) * (1 - np.eye(7))).argmax(1).tolist()
    assert found.running.tolist() == (12 * np.gcd.accumulate(a)).tolist()
    assert found.found.tolist() == [[*np.argwhere(table == key).tolist(), [-1, -1]][0] for key in a]
    assert found.guarded.tolist() == [*(math.gcd(a[i], a[i + 1], 60) for i in range(6)), 0]
    assert found.largest == 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_call_is_typed_anew(ops, dtype):
    x = np.random.default_rng(0).standard_normal((19, 40)).astype(dtype)
    x[3, [5, 9]] = np.nan
    mean, spread, peak = ops.moments(x)
    np.testing.assert_allclose([mean, spread], [x.mean(1), x.var(1)], atol=20 * np.finfo(dtype).eps)
    np.testing.assert_array_equal(peak, x.argmin(1))
