"""Definitions in loops and redefinition, against NumPy. Small steps run inline, and large ones as calls."""

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("quick_cc")

SPEC = """
op: diffuse
attrs: {steps: 1}
inputs: {u0: "float64[N]"}
outputs: {u: {updates: u0}}
compute: |
  for t in range(steps):
      u[i] = (u[(i - 1) % N] + u[(i + 1) % N]) / 2
---
op: reverse_twice_over
inputs: {x: "int32[N]"}
outputs: {y: "int32[N]"}
compute: |
  y[i] = x[i]
  y[i] = 2 * y[N - 1 - i]
  if y[0] > 0:
      y[i] += y[0]
---
op: conjugate_gradient
attrs: {tolerance: 1.0e-20}
inputs: {a: "float64[N, N]", b: "float64[N]"}
workspaces: {r: "float64[N]", p: "float64[N]", q: "float64[N]"}
outputs: {x: "float64[N]", trips: "int64[]"}
compute: |
  r[i] = b[i]
  p[i] = b[i]
  old = sum(b[i] ** 2 for i in range(N))
  while sum(r[i] ** 2 for i in range(N)) > tolerance:
      q[i] = sum(a[i, j] * p[j] for j in range(N))
      alpha = old / sum(p[i] * q[i] for i in range(N))
      x[i] += alpha * p[i]
      r[i] -= alpha * q[i]
      new = sum(r[i] ** 2 for i in range(N))
      p[i] = r[i] + new / old * p[i]
      old = new
      trips += 1
---
op: recurrent
inputs: {x: "float32[T, B, H]", w: "float32[H, H]"}
workspaces: {h: "float32[B, H]"}
outputs: {states: "float32[T, B, H]", energy: "float32[]"}
compute: |
  h[b, j] = 0
  for t in range(T - 1, -1, -1):
      h[b, j] = tanh(x[t, b, j] + sum(h[b, k] * w[k, j] for k in range(H)))
      states[t, b, j] = h[b, j]
      energy += sum(h[b, j] ** 2 for b in range(B) for j in range(H))
---
op: wave
attrs: {steps: 1}
inputs: {u0: "float64[N, N]", probe: "int64[]"}
workspaces: {before: "float64[N, N]", sums: "float64[N, N]"}
outputs: {u: {updates: u0}, trace: "float64[steps]"}
compute: |
  for t in range(steps):
      sums[i, j] = u[i, j] + (sums[i, j - 1] if j > 0 else 0)
      for s in range(2):
          u[i, j], before[i, j] = u[j, i] - before[i, j] / 2, u[i, j]
          u[0, j] = u[0, N - 1 - j] + sums[N - 1, j] / N
      if t % 2 == 1:
          u[i, j] = u[min(i + 1, N - 1), j]
      trace[t] = sum(u[probe + t, j] for j in range(N))
---
op: plate
attrs: {steps: 1}
inputs: {u0: "float64[H, W]", v0: "float64[H, W]"}
outputs: {u: {updates: u0}, v: {updates: v0}}
compute: |
  for t in range(1, steps + 1):
      u[i, j] = (u[max(i - 1, 0), j] + u[min(i + 2, H - 1), j] + v[i, j]) / 4
      for i in range(1, H - 1):
          for j in range(W):
              v[i, j] += u[i + 1, j] - u[i - 1, j]
      u[H // 2, j] = t
---
op: eliminate
inputs: {a0: "float64[N, N]"}
outputs: {a: {updates: a0}}
compute: |
  for k in range(N):
      for i in range(k + 1, N):
          a[i, k] /= a[k, k]
          for j in range(k + 1, N):
              a[i, j] -= a[i, k] * a[k, j]
---
op: slide
attrs: {to: 0, start: 0, count: 0}
inputs: {a0: "int32[N]"}
outputs: {a: {updates: a0}}
compute: |
  for i in range(count):
      a[to + i] = a[start + i] + 1
---
op: walks
inputs: {moves: "int64[P, K]"}
workspaces: {path: "int64[K]"}
outputs: {total: "int64[]", furthest: "int64[]", ends: "int64[P]"}
compute: |
  for p in range(P):
      for k in range(K):
          path[k] = moves[p, k]
      for k in range(1, K):
          path[k] += path[k - 1]
      ends[p] = path[K - 1]
      total += path[K // 2]
      furthest = max(furthest, path[K - 1])
---
op: relax
attrs: {steps: 1}
inputs: {a0: "float64[M, N]"}
outputs: {a: {updates: a0}}
compute: |
  for t in range(steps):
      for i in range(1, M - 1):
          for j in range(1, N - 1):
              a[i, j] = sum(a[i + p, j + q] for p in range(-1, 2) for q in range(-1, 2)) / 9
"""

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def ops(load_spec):
    return load_spec(SPEC)


@pytest.mark.parametrize("steps", [0, 1, 4, 5])
@pytest.mark.parametrize("size", [1, 7, 200_003])
def test_a_time_step_reads_the_old_values(ops, size, steps):
    u = RANDOM.random(2 * size)[::2]
    expected = u.copy()
    for _ in range(steps):
        expected = (np.roll(expected, 1) + np.roll(expected, -1)) / 2
    ops.diffuse(u, steps=steps)
    np.testing.assert_array_equal(u, expected)


def test_defining_again_at_the_top_level_and_under_a_condition(ops):
    assert ops.reverse_twice_over([1, 2, 3]).tolist() == [12, 10, 8]
    assert ops.reverse_twice_over([1, 2, -3]).tolist() == [-6, 4, 2]


@pytest.mark.parametrize("size", [5, 700])
def test_a_solver_runs_until_it_has_converged(ops, size):
    a, b = RANDOM.random((size, size)), RANDOM.random(size)
    a = a + a.T + size * np.eye(size)
    x, trips = ops.conjugate_gradient(a, b)
    np.testing.assert_allclose(x, np.linalg.solve(a, b), atol=1e-10)
    assert 2 < trips < 20


@pytest.mark.parametrize("shape", [(3, 2, 3), (5, 37, 83)])
def test_a_product_in_each_step(ops, shape):
    x, w = RANDOM.standard_normal(shape, np.float32), RANDOM.standard_normal(shape[-1:] * 2, np.float32) / 9
    h, expected = np.zeros(shape[1:]), np.zeros(shape)
    for t in reversed(range(len(x))):
        h = expected[t] = np.tanh(x[t] + h @ w)
    states, energy = ops.recurrent(x, w)
    np.testing.assert_allclose(states, expected, atol=1e-5)
    np.testing.assert_allclose(energy, (expected**2).sum(), rtol=1e-5)


@pytest.mark.parametrize("size", [5, 301])
def test_parts_pairs_recurrences_and_conditions_in_nested_loops(ops, size):
    start = RANDOM.random((size, size))
    u, before, trace = start.copy(), np.zeros_like(start), []
    for t in range(3):
        sums = u.cumsum(axis=1)
        for _ in range(2):
            u, before = u.T - before / 2, u
            u[0] = u[0, ::-1] + sums[-1] / size
        u = np.vstack([u[1:], u[-1:]]) if t % 2 else u
        trace.append(u[1 + t].sum())
    got = ops.wave(start, 1, steps=3)
    np.testing.assert_allclose(got[0], u, atol=1e-12)
    np.testing.assert_allclose(got[1], trace, atol=1e-9)


@pytest.mark.parametrize("size", [5, 301])
def test_a_failure_in_a_late_step_changes_nothing(ops, size):
    start = RANDOM.random((size, size))
    u = start.copy()
    with pytest.raises(IndexError, match=f"wave: index {size} is out of range"):
        ops.wave(u, size - 2, steps=3)
    np.testing.assert_array_equal(u, start)


@pytest.mark.parametrize(("shape", "steps"), [((9, 4), 3), ((201, 203), 3), ((1203, 701), 11)])
def test_a_grid_larger_than_the_cache_takes_several_steps_a_band(ops, shape, steps):
    start = RANDOM.random((2, *shape))
    (u, v), rows = start.copy(), np.arange(shape[0])
    for t in range(1, steps + 1):
        u = (u[np.maximum(rows - 1, 0)] + u[np.minimum(rows + 2, rows[-1])] + v) / 4
        v[1:-1] += u[2:] - u[:-2]
        u[len(u) // 2] = t
    np.testing.assert_array_equal(ops.plate(*start, steps=steps), (u, v))


@pytest.mark.parametrize("size", [1, 19, 330])
def test_elimination_in_place(ops, size):
    start = RANDOM.random((size, size)) + size * np.eye(size)
    factors = ops.eliminate(start.copy())
    np.testing.assert_allclose((np.tril(factors, -1) + np.eye(size)) @ np.triu(factors), start, atol=1e-10)


@pytest.mark.parametrize("distance", [-101, -100, -99, -17, -1, 0, 1, 17, 99, 100, 101])
def test_a_distance_that_only_the_call_knows(ops, distance):
    expected = list(range(400))
    for i in range(100):
        expected[150 + distance + i] = expected[150 + i] + 1
    assert (
        ops.slide(np.arange(400, dtype=np.int32), to=150 + distance, start=150, count=100).tolist()
        == expected
    )


@pytest.mark.parametrize("count", [0, 1, 17, 20_011])
def test_iterations_that_share_only_totals_and_scratch(ops, count):
    moves = RANDOM.integers(-9, 10, (count, 11))
    paths = moves.cumsum(axis=1)
    total, furthest, ends = ops.walks(moves)
    assert (total, furthest) == (paths[:, 5].sum(), paths[:, -1].max(initial=0))
    np.testing.assert_array_equal(ends, paths[:, -1])


@pytest.mark.parametrize("shape", [(2, 9), (3, 3), (9, 4), (13, 41), (38, 23)])
def test_a_sweep_reads_the_new_values_behind_it(ops, shape):
    a = RANDOM.random(shape)
    expected = a.copy()
    for _, i, j in np.ndindex(2, shape[0] - 2, shape[1] - 2):
        expected[i + 1, j + 1] = expected[i : i + 3, j : j + 3].mean()
    np.testing.assert_allclose(ops.relax(a, steps=2), expected, rtol=1e-13)
