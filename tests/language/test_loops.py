"""Recurrences, loops, and the order in which statements take effect."""

from functools import cache

import numpy as np
import pytest
import scipy.signal

pytestmark = pytest.mark.usefixtures("quick_cc")

SPEC = """
op: smooth
attrs: {decay: 0.5}
inputs: {x: "float64[..., N]"}
outputs: {y: "float64[..., N]"}
compute: |
  y[..., n] = x[..., n] + (decay * y[..., n - 1] if n > 0 else 0) - (0.25 * y[..., n - 2] if n > 1 else 0)
---
op: running_sums
inputs: {x: "int64[H, W]"}
outputs: {down: "int64[H, W]", area: "int64[H, W]", paths: "int64[H, W]"}
compute: |
  down[i, j] = x[i, j] + (down[i - 1, j] if i > 0 else 0)
  area[i, j] = down[i, j] + (area[i, j - 1] if j > 0 else 0)
  paths[i, j] = x[i, j] + (
      min(paths[i - 1, k] for k in range(max(j - 1, 0), min(j + 2, W))) if i > 0 else 0
  )
---
op: edit_distance
inputs: {a: "uint8[..., M]", b: "uint8[..., N]"}
workspaces: {cost: "int32[..., M + 1, N + 1]"}
outputs: {distance: "int32[...]"}
compute: |
  cost[..., i, j] = i + j if i == 0 or j == 0 else min(
      min(cost[..., i - 1, j], cost[..., i, j - 1]) + 1,
      cost[..., i - 1, j - 1] + (0 if a[..., i - 1] == b[..., j - 1] else 1),
  )
  distance[...] = cost[..., M, N]
---
op: suffix_sums
inputs: {x: "int64[..., N]"}
outputs: {y: "int64[..., N]"}
compute: |
  total = 0
  for n in range(N - 1, -1, -1):
      total += x[..., n]
      y[..., n] = total
---
op: stepped
attrs: {start: 0, stop: 0, step: 1}
inputs: {x: "int64[N]"}
outputs: {total: "int64[]", order: "int64[N]", thirds: "int64[N]", last_high: "int64[]"}
compute: |
  total[()] = sum(x[n] for n in range(start, stop, step))
  turn = 0
  for n in range(start, stop, step):
      turn += 1
      order[n] = turn
  for n in range(1, N, 3):
      thirds[n] = x[n]
  last_high[()] = argmax(x[n] for n in range(N - 1, -1, -1))
---
op: collatz
attrs: {limit: 1000}
inputs: {start: "int64[...]"}
outputs: {steps: "int32[...]", peak: "int64[...]"}
compute: |
  value = start[...]
  for turn in range(limit):
      peak[...] = max(peak[...], value)
      if value == 1:
          break
      elif value % 2 == 0:
          value = value // 2
      else:
          value = 3 * value + 1
      steps[...] += 1
---
op: until_negative
inputs: {x: "int32[R, N]"}
outputs: {y: "int32[R, N]", seen: "int32[R]"}
compute: |
  for r in range(R):
      if x[r, 0] == 99:
          break
      for n in range(N):
          if x[r, n] < 0:
              break
          y[r, n] = x[r, n]
      seen[r] = 1
---
op: blur
inputs: {u: "int32[H, W]"}
outputs: {new_u: {updates: u}}
compute: |
  new_u[i, j] = (
      u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] if 0 < i < H - 1 and 0 < j < W - 1 else u[i, j]
  )
---
op: trade
inputs: {a: "int32[N]", b: "int32[N]"}
outputs: {new_a: {updates: a}, new_b: {updates: b}, change: "int32[N]", old_total: "int64[]"}
compute: |
  new_a[n] = b[N - 1 - n]
  new_b[n] = a[n]
  change[n] = new_a[n] - a[n]
  old_total[()] = sum(b[n] for n in range(N))
---
op: sweep
inputs: {old: "int64[N]", current: "int64[N]"}
outputs: {new_old: {updates: old}, new_current: {updates: current}}
compute: |
  for n in range(1, N):
      new_old[n] += old[n - 1]
      new_current[n] += new_current[n - 1]
---
op: sort
inputs: {x: "int32[..., N]"}
outputs: {new_x: {updates: x}}
compute: |
  for end in range(N - 1, 0, -1):
      for n in range(end):
          if new_x[..., n] > new_x[..., n + 1]:
              new_x[..., n], new_x[..., n + 1] = new_x[..., n + 1], new_x[..., n]
---
op: last_writer
inputs: {at: "int64[N]"}
outputs: {y: "int64[8]"}
compute: |
  y[i] = -1
  for n in range(N):
      y[at[n]] = n
"""


@pytest.fixture(scope="module")
def ops(load_spec):
    return load_spec(SPEC)


def integers(shape, dtype=np.int64, low=-50, high=50, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape, dtype)


@pytest.mark.parametrize("shape", [(0,), (1,), (37,), (300_001,), (11, 5), (3001, 101)])
def test_a_recurrence_along_one_axis(ops, shape):
    x = integers(shape).astype(np.float64)
    expected = scipy.signal.lfilter([1], [1, -0.75, 0.25], x) if x.size else x
    np.testing.assert_allclose(ops.smooth(x, decay=0.75), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("shape", [(1, 1), (5, 37), (37, 5), (301, 1003)])
def test_recurrences_down_and_across_a_grid(ops, shape):
    x = integers(shape)
    paths = x.copy()
    for i in range(1, len(x)):
        above = np.pad(paths[i - 1], 1, mode="edge")
        paths[i] += np.min([above[:-2], above[1:-1], above[2:]], axis=0)
    np.testing.assert_array_equal(ops.running_sums(x), [x.cumsum(0), x.cumsum(0).cumsum(1), paths])


@cache
def levenshtein(a, b):
    if not a or not b:
        return len(a) + len(b)
    kept = levenshtein(a[1:], b[1:]) + (a[0] != b[0])
    return min(kept, levenshtein(a[1:], b) + 1, levenshtein(a, b[1:]) + 1)


@pytest.mark.parametrize(
    ("a", "b", "distance"),
    [(b"kitten", b"sitting", 3), (b"", b"abc", 3), (b"", b"", 0), (b"ab" * 400, b"ba" * 400, 2)],
)
def test_edit_distance(ops, a, b, distance):
    assert ops.edit_distance(np.frombuffer(a, np.uint8), np.frombuffer(b, np.uint8)) == distance


def test_edit_distances_of_a_broadcast_batch(ops):
    words, others = integers((61, 1, 9), np.uint8, 0, 3), integers((23, 11), np.uint8, 0, 3)
    expected = [[levenshtein(word.tobytes(), other.tobytes()) for other in others] for word in words]
    assert ops.edit_distance(words, others).tolist() == expected


@pytest.mark.parametrize("shape", [(0,), (1,), (300_001,), (11, 5), (3001, 101)])
def test_a_reverse_scan_restarts_its_local_at_each_position(ops, shape):
    x = integers(shape)
    np.testing.assert_array_equal(ops.suffix_sums(x), x[..., ::-1].cumsum(-1)[..., ::-1])


@pytest.mark.parametrize("size", [37, 300_001])
def test_ranges_step_as_in_python(ops, size):
    x = integers(size)
    ranges = [
        (0, size, 1),
        (2, size, 5),
        (size - 1, -1, -1),
        (size - 2, 3, -7),
        (5, 5, 2),
        (9, 2, 1),
        (2, 9, -1),
    ]
    for start, stop, step in [*ranges, (3, size + 50, size + 49)]:
        total, order, thirds, last_high = ops.stepped(x, start=start, stop=stop, step=step)
        visited = np.arange(start, stop, step)
        expected = np.zeros(size, np.int64)
        expected[visited] = 1 + np.arange(visited.size)
        assert total == x[visited].sum()
        np.testing.assert_array_equal(order, expected)
    np.testing.assert_array_equal(thirds, x * (np.arange(size) % 3 == 1))
    assert last_high == np.flatnonzero(x == x.max())[-1]


def test_a_step_of_zero_is_refused(ops):
    with pytest.raises(ValueError, match="step"):
        ops.stepped(integers(5), stop=5, step=0)


@pytest.mark.parametrize(("size", "limit"), [(1, 1000), (37, 1000), (37, 9), (37, 0), (3001, 1000)])
def test_each_position_breaks_by_itself(ops, size, limit):
    expected = []
    for start in range(1, size + 1):
        path = [start]
        while path[-1] != 1:
            path.append(3 * path[-1] + 1 if path[-1] % 2 else path[-1] // 2)
        expected.append((min(len(path) - 1, limit), max(path[:limit], default=0)))
    np.testing.assert_array_equal(np.transpose(ops.collatz(np.arange(1, size + 1), limit=limit)), expected)


@pytest.mark.parametrize("shape", [(3, 1), (19, 37), (3001, 101)])
def test_break_leaves_only_its_own_loop(ops, shape):
    x = integers(shape, np.int32, -1, 30)
    end = 2 * len(x) // 3
    x[end, 0] = 99
    y, seen = ops.until_negative(x)
    reached = np.arange(len(x)) < end
    np.testing.assert_array_equal(seen, reached)
    np.testing.assert_array_equal(y, x * np.logical_and.accumulate(x >= 0, axis=1) * reached[:, None])


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (3, 3), (7, 37), (601, 503)])
@pytest.mark.parametrize("order", "CF")
def test_a_stencil_in_place_reads_old_values(ops, shape, order):
    u = integers(shape, np.int32).copy(order)
    expected = u.copy()
    expected[1:-1, 1:-1] = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    assert ops.blur(u) is u
    np.testing.assert_array_equal(u, expected)


@pytest.mark.parametrize("size", [1, 37, 300_001])
def test_an_updated_input_keeps_its_old_values_in_later_statements(ops, size):
    old_a, old_b = integers((2, size), np.int32)
    a, b = old_a.copy(), old_b.copy()
    result = ops.trade(a, b)
    np.testing.assert_array_equal([a, b, result.change], [old_b[::-1], old_a, old_b[::-1] - old_a])
    assert result.old_total == old_b.sum()


@pytest.mark.parametrize("size", [1, 37, 300_001])
def test_a_loop_reads_old_values_by_the_inputs_name_and_current_ones_by_the_outputs(ops, size):
    x = integers(size)
    np.testing.assert_array_equal(ops.sweep(x.copy(), x.copy()), [x + np.append(0, x[:-1]), x.cumsum()])


@pytest.mark.parametrize("shape", [(0,), (37,), (11, 5), (1001, 23)])
def test_a_tuple_is_read_before_it_is_assigned(ops, shape):
    x = integers(shape, np.int32)
    np.testing.assert_array_equal(ops.sort(x.copy()), np.sort(x))


@pytest.mark.parametrize("size", [0, 37, 300_001])
def test_a_loop_starts_from_a_definition_and_its_last_write_wins(ops, size):
    at = integers(size, low=0, high=6)
    assert ops.last_writer(at).tolist() == [np.flatnonzero(at == i).max(initial=-1) for i in range(8)]
