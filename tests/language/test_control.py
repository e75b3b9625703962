"""`while`, `continue` and `assert`, against the same code run by Python."""

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("quick_cc")

SPEC = """
op: collatz
inputs: {start: "int64[N]"}
outputs: {steps: "int32[N]"}
compute: |
  for i in range(N):
      n = start[i]
      while n != 1:
          steps[i] += 1
          if n % 2 == 0:
              n //= 2
              continue
          n = 3 * n + 1
---
op: square_root
inputs: {x: "float64[...]"}
outputs: {y: "float64[...]"}
compute: |
  guess = max(x[...], 1)
  while True:
      better = (guess + x[...] / guess) / 2
      if better >= guess:
          break
      guess = better
  y[...] = min(better, guess)
---
op: tally
inputs: {x: "int32[R, N]"}
outputs: {y: "int64[R]"}
compute: |
  for r in range(R):
      for n in range(N):
          if x[r, n] % 2 == 0:
              if x[r, n] % 3 == 0:
                  continue
              y[r] += 1000
          elif x[r, n] == 13:
              break
          if x[r, n] < 0:
              continue
          else:
              amount = x[r, n]
          y[r] += amount
---
op: scale_positives
attrs: {factor: 2.0}
inputs: {x: "float32[N]"}
outputs: {new_x: {updates: x}}
compute: |
  assert N > 0, 'no {values}: 100% "empty" */'
  assert factor != 0
  first = x[0]
  for n in range(N):
      new_x[n] = factor * x[n] / first
      assert x[n] > 0, "values must be positive"
---
op: validate
inputs: {x: "float32[..., N]", limit: "float32[]"}
outputs: {y: "float32[..., N]"}
compute: |
  assert limit > 0, "bad limit"
  assert sum(x[..., n] for n in range(N)) < 1000, "bad row"
  for n in range(N):
      if n % 2:
          assert x[..., n] < limit, "bad element"
  y[..., n] = x[..., n] + 1
---
graph: validate_twice
inputs: {x: "float32[N]", limit: "float32[]"}
nodes:
  once: {op: validate, inputs: {x: x, limit: limit}}
  twice: {op: validate, inputs: {x: once, limit: limit}}
outputs: {y: twice}
"""


@pytest.fixture(scope="module")
def ops(load_spec):
    return load_spec(SPEC)


def test_each_element_takes_its_own_number_of_steps(ops):
    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    assert ops.collatz(np.arange(1, 100)).tolist() == list(map(steps, range(1, 100)))


def test_a_local_set_in_while_true_outlives_it(ops):
    x = np.geomspace(1e-3, 1e9, 37)
    np.testing.assert_allclose(ops.square_root(x), np.sqrt(x), rtol=1e-15)


def test_continue_under_nested_conditions(ops):
    def tally(row):
        kept = [*row, 13][: [*row, 13].index(13)]
        return sum(1000 * (v % 2 == 0) + max(v, 0) for v in kept if v % 6)

    x = np.random.default_rng(0).integers(-20, 21, (21, 30), np.int32)
    assert ops.tally(x).tolist() == list(map(tally, x.tolist()))


@pytest.mark.parametrize(
    ("x", "factor", "message"),
    [
        ([], 2, r'no \{values\}: 100% "empty" \*/'),
        ([1], 0, "assert factor != 0 does not hold"),
        ([1] * 40 + [-1], 2, "values must be positive"),
        ([1, np.nan], 2, "values must be positive"),
    ],
)
def test_a_failed_assert_is_a_value_error_and_changes_nothing(ops, x, factor, message):
    given = np.float32(x)
    with pytest.raises(ValueError, match=rf"^scale_positives: {message} \(spec.yaml:\d+\)$"):
        ops.scale_positives(given, factor=factor)
    np.testing.assert_array_equal(given, np.float32(x))


def test_asserts_that_hold(ops):
    assert ops.scale_positives(np.float32([2, 3])).tolist() == [2, 3]
    assert ops.validate(np.float32([[9, 1], [8, 2]]), 3.0).tolist() == [[10, 2], [9, 3]]


@pytest.mark.parametrize(
    ("row", "limit", "message"),
    [([1, 1], 0, "bad limit"), ([1000, 1], 5, "bad row"), ([1, 7], 5, "bad element")],
)
def test_a_statement_that_only_asserts_runs(ops, row, limit, message):
    with pytest.raises(ValueError, match=message):
        ops.validate(np.float32([[0, 0]] * 50 + [row]), float(limit))


def test_a_graph_keeps_the_asserts_of_its_nodes(ops):
    assert ops.validate_twice(np.float32([9, 1]), 3.0).tolist() == [11, 3]
    with pytest.raises(ValueError, match="bad element"):
        ops.validate_twice(np.float32([9, 2.5]), 3.0)


def test_a_search_in_each_row_leaves_its_index_free_for_a_definition(load_spec):
    ops = load_spec("""
op: before_negative
inputs: {x: "int64[M, N]"}
workspaces: {kept: "int64[M, N]"}
outputs: {y: "int64[M, N]"}
compute: |
  for i in range(M):
      for j in range(N):
          if x[i, j] < 0:
              break
          kept[i, j] = x[i, j]
  y[i, j] = 2 * kept[i, j]
""")
    assert ops.before_negative(np.array([[1, -1, 2], [3, 4, -5]])).tolist() == [[2, 0, 0], [6, 8, 0]]
