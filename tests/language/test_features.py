"""Empty reductions, `at_most`, `choices`, `materialize`, `random`, and awkward names."""

import numpy as np
import pytest

import opkiln
from philox import philox, uniform

pytestmark = pytest.mark.usefixtures("quick_cc")

SPEC = """
op: reductions
types: {T: [float32, int32]}
inputs: {x: "T[R, N]", wanted: "bool[R, N]"}
outputs:
  total: T[R]
  product: T[R]
  high: T[R]
  low: T[R]
  some: bool[R]
  every: bool[R]
  at_high: int64[R]
  at_low: int64[R]
  count: int64[R]
compute: |
  total[r] = sum(x[r, n] for n in range(N) if wanted[r, n])
  product[r] = prod(x[r, n] for n in range(N) if wanted[r, n])
  high[r] = max(x[r, n] for n in range(N) if wanted[r, n])
  low[r] = min(x[r, n] for n in range(N) if wanted[r, n])
  some[r] = any(x[r, n] > 0 for n in range(N) if wanted[r, n])
  every[r] = all(x[r, n] > 0 for n in range(N) if wanted[r, n])
  at_high[r] = argmax(x[r, n] for n in range(N) if wanted[r, n])
  at_low[r] = argmin(x[r, n] for n in range(N) if wanted[r, n])
  count[r] = sum(wanted[r, n] for n in range(N))
---
op: positives
attrs: {room: {type: int, default: N}}
inputs: {x: "float32[N]"}
dims: {Found: {at_most: room}}
outputs: {at: "int64[Found]", pairs: "float32[Found, 2]"}
compute: |
  for n in range(N):
      if x[n] > 0:
          at[Found] = n
          Found += 1
  pairs[k, side] = x[at[k if side == 0 else Found - 1 - k]]
---
op: prefix
inputs: {x: "float32[N]", length: "int64[]"}
dims: {Kept: {at_most: N}}
outputs: {y: "float32[Kept]"}
compute: |
  Kept = length[()]
  y[k] = x[k]
---
op: pool
attrs:
  mode: {choices: [mean, peak]}
  width: {choices: [2, 3]}
inputs: {x: "float32[N]"}
outputs: {y: "float32[N // width]"}
compute: |
  y[i] = (
      sum(x[width * i + k] for k in range(width)) / width
      if mode == "mean"
      else max(x[width * i + k] for k in range(width))
  )
---
op: nearest
inputs: {a: "float32[N]", b: "float32[M]"}
workspaces:
  gap: {type: "float32[N, M]", materialize: false}
outputs: {y: "float32[N]"}
compute: |
  gap[n, m] = abs(a[n] - b[m])
  y[n] = min(gap[n, m] for m in range(M))
---
op: noise
attrs: {seed: 0}
inputs: {counters: "int64[...]"}
outputs: {given: "float32[...]", placed: "float32[..., 3]"}
compute: |
  given[...] = random(seed, counters[...])
  placed[..., k] = random(seed, 3 * index(...) + k)
---
op: awkward
attrs: {register: 2.0, errno: 1}
inputs: {int: "float32[NULL, I]", double: "float32[I]", y1: "float32[NULL]"}
workspaces: {task: "float32[NULL]", int64_t: "float32[NULL]"}
outputs: {gamma: "float32[NULL]", char: "float32[NULL, I]"}
compute: |
  task[unsigned] = sum(int[unsigned, switch] * double[switch] for switch in range(I))
  int64_t[do] = task[do] * register + errno
  gamma[j0] = int64_t[j0] + y1[j0]
  for batch in range(NULL):
      static = y1[batch]
      for linux in range(I):
          static += int[batch, linux]
          char[batch, linux] = static
"""


@pytest.fixture(scope="module")
def ops(load_spec):
    return load_spec(SPEC)


def identities(dtype):
    if dtype is np.float32:
        return -np.inf, np.inf
    return np.iinfo(dtype).min, np.iinfo(dtype).max


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("shape", [(1, 0), (37, 0), (3, 37), (1, 300_001)])
def test_a_reduction_over_nothing_gives_its_identity(ops, dtype, shape):
    results = ops.reductions(np.full(shape, 5, dtype), np.zeros(shape, bool))
    expected = [0, 1, *identities(dtype), False, True, -1, -1, 0]
    assert [result.tolist() for result in results] == [[value] * shape[0] for value in expected]


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("shape", [(3, 37), (1, 300_001), (3001, 101)])
def test_filtered_reductions(ops, dtype, shape):
    rng = np.random.default_rng(0)
    wanted = rng.random(shape) < 0.5
    x = np.where(wanted, rng.choice([-1, 1], shape), rng.choice(identities(dtype), shape)).astype(dtype)
    kept = np.ma.array(x, mask=~wanted)
    expected = [kept.sum(1), kept.prod(1), kept.max(1), kept.min(1), (kept > 0).any(1), (kept > 0).all(1)]
    expected += [kept.argmax(1), kept.argmin(1), kept.count(1)]
    np.testing.assert_array_equal(ops.reductions(x, wanted), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
@pytest.mark.parametrize("size", [131, 300_001])
def test_one_element_at_any_position_decides_all_and_any(ops, dtype, size):
    wanted = np.ones((1, size), bool)
    for place in [*range(64), *range(size - 67, size)]:
        odd_one = np.eye(1, size, place, dtype)
        assert ops.reductions(odd_one, wanted).some, place
        assert not ops.reductions(1 - odd_one, wanted).every, place


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_argmax_finds_an_element_that_equals_the_identity(ops, dtype):
    x = np.repeat(np.array(identities(dtype), dtype)[:, None], 37, axis=1)
    result = ops.reductions(x, np.broadcast_to(np.arange(37) >= 21, x.shape))
    assert result.at_high.tolist() == result.at_low.tolist() == [21, 21]


@pytest.mark.parametrize("size", [0, 1, 37, 300_001])
@pytest.mark.parametrize("shift", [-10, 0, 10])
def test_at_most_outputs_hold_what_the_body_counted(ops, size, shift):
    x = np.random.default_rng(0).standard_normal(size, np.float32) + shift
    at, pairs = ops.positives(x)
    np.testing.assert_array_equal(at, np.flatnonzero(x > 0), strict=True)
    np.testing.assert_array_equal(pairs, np.column_stack([x[x > 0], x[x > 0][::-1]]), strict=True)


def test_a_body_cannot_write_past_an_at_most_bound(ops):
    x = np.ones(5, np.float32)
    assert ops.positives(x, room=5).at.size == 5
    with pytest.raises(IndexError, match="index 4 "):
        ops.positives(x, room=4)


@pytest.mark.parametrize("length", [-1, 6, 2**40])
def test_an_at_most_size_outside_its_bound_is_refused(ops, length):
    x = np.arange(5, dtype=np.float32)
    assert ops.prefix(x, 3).tolist() == [0, 1, 2]
    with pytest.raises((ValueError, IndexError), match=f"Kept.*{length}"):
        ops.prefix(x, length)


@pytest.mark.parametrize(("mode", "reduce"), [("mean", np.mean), ("peak", np.max)])
@pytest.mark.parametrize("width", [2, 3])
def test_each_combination_of_choices_has_its_kernel(ops, mode, reduce, width):
    x = np.random.default_rng(0).integers(0, 99, 121).astype(np.float32)
    expected = reduce(x[:120].reshape(-1, width), axis=1)
    np.testing.assert_array_equal(ops.pool(x, mode=mode, width=width), expected)


def test_choices_default_to_the_first_and_refuse_others(ops):
    x = np.float32([1, 2, 3, 6])
    assert ops.pool(x).tolist() == [1.5, 4.5]
    with pytest.raises(ValueError, match="mode"):
        ops.pool(x, mode="median")
    with pytest.raises(ValueError, match="width"):
        ops.pool(x, width=4)


def test_a_workspace_that_may_not_materialize_is_not_allocated(ops):
    a, b = np.random.default_rng(0).random((2, 301), np.float32)
    np.testing.assert_array_equal(ops.nearest(a, b), np.abs(a[:, None] - b).min(axis=1))
    # In full, this context's workspace would be larger than any address space.
    long = np.broadcast_to(np.float32(0), 2**36)
    assert ops.Nearest().bind(np.zeros(2**20, np.float32), long).outputs[0].shape == (2**20,)


def test_a_workspace_that_must_materialize_fails_the_build(load_spec):
    spec = """
        op: shuffled_sums
        inputs: {x: "float32[N]", at: "int64[N]"}
        workspaces:
          sums: {type: "float32[N]", materialize: false}
        outputs: {y: "float32[N]"}
        compute: |
          sums[n] = x[n] + (sums[n - 1] if n > 0 else 0)
          y[n] = sums[at[n]]
    """
    with pytest.raises(opkiln.SpecError) as caught:
        load_spec(spec)
    [mistake] = caught.value.diagnostics
    assert "sums" in mistake.message
    assert "materialize" in str(caught.value)


def test_the_reference_philox_gives_the_published_answers():
    assert philox([0] * 4, [0] * 2) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox([2**32 - 1] * 4, [2**32 - 1] * 2) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)


@pytest.mark.parametrize("seed", [0, 7, -1, 2**40 + 3])
@pytest.mark.parametrize("shape", [(), (37,), (5, 3), (301, 203)])
def test_random_is_philox(ops, seed, shape):
    counters = np.random.default_rng(0).integers(-(2**63), 2**63, shape).T
    given, placed = ops.noise(counters, seed=seed)
    np.testing.assert_array_equal(given, uniform(seed, counters), strict=True)
    np.testing.assert_array_equal(placed.ravel(), uniform(seed, np.arange(placed.size)), strict=True)


@pytest.mark.parametrize("shape", [(3, 5), (3001, 101)])
def test_names_that_mean_something_in_c(ops, shape):
    rng = np.random.default_rng(0)
    x, w, b = (rng.integers(-9, 9, size).astype(np.float32) for size in (shape, shape[1], shape[0]))
    result = ops.awkward(int=x, double=w, y1=b, register=3, errno=5)
    np.testing.assert_array_equal(result.gamma, 3 * (x @ w) + 5 + b)
    np.testing.assert_array_equal(result.char, x.cumsum(axis=1) + b[:, None])
