"""Loops that are rearranged to hide latency, against plain Python and NumPy."""

import math

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("quick_cc")

SPEC = """
op: collatz
inputs: {start: "int64[N]", weight: "int64[K]"}
outputs: {score: "int64[N]", trips: "int64[N]"}
compute: |
  for i in range(N):
      n, count, total = start[i], 0, 0
      while n != 1:
          total += weight[count]
          n = 3 * n + 1 if n & 1 else n >> 1
          count += 1
      score[i], trips[i] = total, count
---
op: escapes
inputs: {c: "float32[N]", bounds: "float32[K]"}
outputs: {last: "float32[N]", trips: "int32[N]"}
compute: |
  for i in range(N):
      z = 0.0
      for n in range(K):
          if z > bounds[n]:
              break
          z = z * z + c[i]
          if z < 0:
              last[i] = -1
              break
          last[i] = z
          trips[i] += 1
---
op: waves
inputs: {x: "float64[M, N]"}
outputs: {y: "float64[M, N]", total: "float64[M]"}
compute: |
  y[i, j] = exp(-log(x[i, j]) ** 2) * cos(x[i, j]) + (tanh(x[i, j]) if j > 2 else 0)
  total[i] = sum(sin(exp(x[i, j])) * erf(x[i, j]) for j in range(N))
---
op: continued_fraction
inputs: {a: "float64[M, N]", b: "float64[M, N]"}
workspaces: {c: "float64[M, N]"}
outputs: {y: "float64[M, N]"}
compute: |
  for i in range(M):
      for j in range(N):
          c[i, j] = a[i, j] / (b[i, j] + (c[i, j - 1] if j > 0 else 0))
      for j in range(N - 1, -1, -1):
          y[i, j] = c[i, j] + (y[i, j + 1] / b[i, j] if j < N - 1 else 0)
---
op: warp
inputs: {a: "float64[M]", b: "float64[N]"}
outputs: {cost: "float64[M, N]"}
compute: |
  cost[i, j] = (i + j if i == 0 or j == 0 or j == N - 1
      else a[i] * b[j] + min(cost[i - 1, j + 1], cost[i, j - 1]))
---
op: orthogonalise
inputs: {a0: "float64[M, N]"}
outputs: {a: {updates: a0}}
compute: |
  for k in range(M):
      norm = sqrt(sum(a[k, j] ** 2 for j in range(N)))
      for j in range(N):
          a[k, j] /= norm
      for i in range(k + 1, M):
          dot = sum(a[i, j] * a[k, j] for j in range(N))
          for j in range(N):
              a[i, j] -= dot * a[k, j]
---
op: marks
attrs: {at: 0}
inputs: {x: "uint8[N]"}
outputs: {near: "uint8[N]", far: "uint8[N]"}
compute: |
  near[i] = x[i] if i < at else 1
  far[i] = x[i] if 7 * i >= at + 2 * (N - i) else 2
---
op: smooth
attrs: {steps: 1}
inputs: {u0: "float64[N, N]"}
workspaces: {before: "float64[N, N]"}
outputs: {u: {updates: u0}}
compute: |
  for t in range(steps):
      before[i, j] = u[i, j]
      for i in range(1, N - 1):
          for j in range(N):
              u[i, j] = (before[i - 1, j] + before[i + 1, j]) / 2
      for j in range(N):
          u[0, j] = u[1, j]
"""
RANDOM = np.random.default_rng(0)
LENGTHS = [1, 7, 16, 37, 131]


@pytest.fixture(scope="module")
def ops(load_spec):
    return load_spec(SPEC)


@pytest.mark.parametrize("length", LENGTHS)
def test_lanes_that_have_left_a_loop_read_and_test_nothing(ops, length):
    def trips(n):
        return 0 if n == 1 else 1 + trips(3 * n + 1 if n % 2 else n // 2)

    start = RANDOM.integers(1, 200, length)
    counts = [trips(int(n)) for n in start]
    weight = RANDOM.integers(0, 99, max(counts))
    expected = [weight[:count].sum() for count in counts], counts
    np.testing.assert_array_equal(ops.collatz(start, weight), expected)
    with pytest.raises(IndexError, match="weight"):
        ops.collatz(np.append(start, 871), weight)


@pytest.mark.parametrize("length", LENGTHS)
def test_lanes_leave_a_loop_at_either_of_two_places(ops, length):
    c, bounds = RANDOM.random(length, np.float32) - np.float32(0.2), RANDOM.random(9, np.float32) + 1
    last, trips = np.zeros(length), np.zeros(length)
    for i in range(length):
        z = np.float32(0)
        for bound in bounds:
            if z > bound:
                break
            z = z * z + c[i]
            last[i] = -1 if z < 0 else z
            if z < 0:
                break
            trips[i] += 1
    np.testing.assert_allclose(ops.escapes(c, bounds), (last, trips), rtol=1e-5)


@pytest.mark.parametrize("length", LENGTHS)
def test_several_slow_functions_in_one_body(ops, length):
    x = RANDOM.random((9, length)) + 0.1
    y, total = ops.waves(x)
    tail = np.tanh(x) * (np.arange(length) > 2)
    np.testing.assert_allclose(y, np.exp(-(np.log(x) ** 2)) * np.cos(x) + tail, rtol=1e-12)
    np.testing.assert_allclose(total, (np.sin(np.exp(x)) * np.vectorize(math.erf)(x)).sum(1), rtol=1e-12)


@pytest.mark.parametrize("rows", LENGTHS)
def test_a_recurrence_in_each_lane(ops, rows):
    a, b = RANDOM.random((2, rows, 13)) + 1
    c, y = np.zeros((2, rows, 14))
    for j in range(13):
        c[:, j] = a[:, j] / (b[:, j] + c[:, j - 1])
    for j in reversed(range(13)):
        y[:, j] = c[:, j] + y[:, j + 1] / b[:, j]
    np.testing.assert_allclose(ops.continued_fraction(a, b), y[:, :-1], rtol=1e-13)


@pytest.mark.parametrize("shape", [(1, 1), (5, 30), (8, 11), (9, 12), (10, 13), (23, 41)])
def test_a_wavefront_keeps_its_tests_at_the_edges_and_its_nans(ops, shape):
    (m, n), cost = shape, np.zeros(shape)
    a, b = RANDOM.random(m), RANDOM.random(n)
    a[-2:] = np.nan
    for i, j in np.ndindex(shape):
        is_edge = i == 0 or j in (0, n - 1)
        cost[i, j] = i + j if is_edge else a[i] * b[j] + np.minimum(cost[i - 1, j + 1], cost[i, j - 1])
    np.testing.assert_array_equal(ops.warp(a, b), cost)


@pytest.mark.parametrize("rows", [1, 8, 9, 150])
def test_an_elimination_that_first_works_on_its_pivot(ops, rows):
    a = RANDOM.standard_normal((rows, 400))
    q, r = np.linalg.qr(a.T)
    np.testing.assert_allclose(ops.orthogonalise(a.copy()), (q * np.sign(np.diag(r))).T, atol=1e-12)


@pytest.mark.parametrize("at", [-(2**40), -70, 0, 31, 64, 129, 700, 2**40])
def test_indices_are_compared_in_lanes_of_one_byte(ops, at):
    x, i = RANDOM.integers(3, 256, 301, np.uint8), np.arange(301)
    expected = np.where(i < at, x, 1), np.where(7 * i >= at + 2 * (301 - i), x, 2)
    np.testing.assert_array_equal(ops.marks(x, at=at), expected)


@pytest.mark.parametrize(("size", "steps"), [(5, 3), (201, 3), (201, 4)])
def test_a_step_that_first_copies_its_grid(ops, size, steps):
    start = RANDOM.random((size, size))
    u = start.copy()
    for _ in range(steps):
        u[1:-1] = (u[:-2] + u[2:]) / 2
        u[0] = u[1]
    np.testing.assert_array_equal(ops.smooth(start, steps=steps), u)
