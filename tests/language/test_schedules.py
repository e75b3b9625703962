"""Programs at the edges of what a transformation may do, against plain NumPy."""

import mmap

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("quick_cc")

SPEC = """
op: triangular_distance
inputs: {x: "float32[J, K]", w: "float32[I, K]"}
outputs: {y: "float32[I, J]"}
compute: |
  y[i, j] = sum(abs(x[j, k] - w[l, k]) for l in range(i + 1) for k in range(K))
---
op: scatter_gathered
inputs: {table: "float32[R, D]", at: "int64[M]", source: "float32[S, D]", other: "int64[K]"}
outputs: {y: {updates: table}}
compute: |
  for n in range(M):
      for j in range(D):
          y[at[n], j] += source[other[n], j] if n < K else 1
---
op: neighbours
inputs: {u: "float32[H, W]"}
outputs: {clamped: "float32[H, W]", periodic: "float32[H, W]"}
compute: |
  clamped[i, j] = u[i, max(j - 1, 0)] + 2 * u[i, min(j + 2, W - 1)]
  periodic[i, j] = u[i, (j - 1 + W) % W] + 2 * u[i, (j + 2) % W]
---
op: least_distance
inputs: {x: "float32[N, D]", centres: "float32[K, D]"}
outputs: {y: "float32[N]"}
compute: |
  y[n] = min(sum(abs(x[n, d] - centres[k, d]) for d in range(D)) for k in range(K))
---
op: shares
inputs: {x: "float32[N, D]"}
outputs: {total: "float32[N]", share: "float32[D]"}
compute: |
  total[n] = sum(x[n, d] for d in range(D))
  share[d] = sum(x[n, d] / total[n] for n in range(N))
---
op: known_rows
inputs: {x: "float32[N, 64]", z: "float32[N, 5]"}
outputs: {whole: "float32[64]", part: "float32[5]"}
compute: |
  whole[d] = sum(x[n, d] for n in range(N))
  part[d] = sum(z[n, d] for n in range(N))
---
op: powers
inputs: {x: "float32[N]"}
outputs: {y: "float32[N]", z: "float32[N]", w: "float32[N]", v: "float32[N]"}
compute: |
  y[i] = x[i] ** 0.5
  z[i] = x[i] ** -1.5
  w[i] = x[i] ** -2
  v[i] = x[i] ** 1.5
---
op: windowed
inputs: {x: "float32[C, N]", w: "float32[M, C, 3]"}
outputs: {y: "float32[M, N]"}
compute: |
  y[m, i] = sum(x[c, i + q - 1] * w[m, c, q] for c in range(C) for q in range(3) if 0 <= i + q - 1 < N)
---
op: partly_packed
inputs: {c: "float32[K, J]", d: "float32[I]"}
outputs: {y: "float32[J]"}
compute: |
  y[j] = sum(sum(abs(c[k, j] - d[i]) for i in range(I)) + c[k, j] for k in range(K))
---
op: distances
inputs: {x: "float32[I, K]", m: "float32[K, J]"}
outputs: {y: "float32[I, J]"}
compute: |
  y[i, j] = sum(abs(x[i, k] - m[k, j]) for k in range(K))
---
op: increment
inputs: {x: "float32[...]"}
outputs: {y: "float32[...]"}
compute: |
  y[...] = x[...] + 1
"""


@pytest.fixture(scope="module")
def ops(load_spec):
    return load_spec(SPEC)


def whole_numbers(*shape):
    return np.random.default_rng(0).integers(-9, 10, shape).astype(np.float32)


def test_a_packed_operand_under_a_triangular_range(ops):
    x, w = whole_numbers(70, 5), whole_numbers(9, 5) + 1
    expected = np.abs(x[None] - w[:, None]).sum(axis=2).cumsum(axis=0)
    np.testing.assert_array_equal(ops.triangular_distance(x, w), expected)


def test_an_operand_is_read_outside_the_empty_loop_that_it_was_packed_for(ops):
    c = whole_numbers(3, 70)
    np.testing.assert_array_equal(ops.partly_packed(c, np.zeros(0, np.float32)), c.sum(axis=0))


def test_a_long_contraction_in_registers_is_as_accurate_as_blas(ops):
    x, m = np.broadcast_to(np.float32(0.1), (64, 100_000)), np.zeros((100_000, 64), np.float32)
    np.testing.assert_allclose(ops.distances(x, m), 10_000, rtol=5e-6)


def test_a_prefetch_reads_no_index_that_its_guard_excludes(ops):
    table, at = np.zeros((50, 40), np.float32), np.arange(5000) % 50
    at_page_start = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), np.int64)[:0]
    ops.scatter_gathered(table, at, whole_numbers(3, 40), at_page_start)
    assert (table == 100).all()


@pytest.mark.parametrize("width", [1, 2, 3, 9, 17, 40, 131])
def test_clamped_and_periodic_subscripts(ops, width):
    u, j = whole_numbers(5, width), np.arange(width)
    clamped, periodic = ops.neighbours(u)
    np.testing.assert_array_equal(
        clamped, u[:, np.maximum(j - 1, 0)] + 2 * u[:, np.minimum(j + 2, width - 1)]
    )
    np.testing.assert_array_equal(periodic, u[:, (j - 1) % width] + 2 * u[:, (j + 2) % width])


def test_roots_and_reciprocals_keep_the_special_values_of_pow(ops):
    x = np.float32([0, -0.0, np.inf, -np.inf, np.nan, -2, 1e-20, 1e25, 3, 0.1])
    with np.errstate(all="ignore"):
        for got, exponent in zip(ops.powers(x), (0.5, -1.5, -2, 1.5), strict=True):
            expected = np.float_power(x, np.full(x.shape, exponent)).astype(np.float32)
            np.testing.assert_allclose(got, expected, rtol=5e-7, atol=1e-44)
            assert not np.signbit(got[:4]).any()


def test_an_infinite_weight_on_the_padding_is_left_out(ops):
    x, w = np.ones((2, 40), np.float32), np.ones((7, 2, 3), np.float32)
    w[3, 1, 0] = np.inf
    y = ops.windowed(x, w)
    assert y[3, 0] == 4
    assert np.isposinf(y[3, 1:]).all()


@pytest.mark.parametrize("length", [17, 41, 100_003])
def test_the_tail_of_a_map_onto_its_input_is_not_applied_twice(ops, length):
    x = whole_numbers(length)
    expected = x + 1
    np.testing.assert_array_equal(ops.increment(x, out=x), expected)


@pytest.mark.parametrize("rows", [8, 40, 200])
def test_a_few_tiles_of_rows_keep_the_plan_that_many_get(ops, rows):
    """The other plan, which is many times slower here, adds in another order."""
    random = np.random.default_rng(0)
    x, centres = random.random((2000, 50), np.float32), random.random((300, 50), np.float32)
    few = ops.least_distance(x[:rows], centres)
    np.testing.assert_allclose(few, np.abs(x[:rows, None] - centres).sum(axis=2).min(axis=1), rtol=1e-6)
    np.testing.assert_array_equal(few, ops.least_distance(x, centres)[:rows])


@pytest.mark.parametrize("rows", [0, 3, 1 << 20])
def test_columns_of_short_rows_are_summed_accurately(ops, rows):
    x, z = (np.broadcast_to(np.float32(0.1) * np.arange(n, dtype=np.float32), (rows, n)) for n in (64, 5))
    for found, terms in zip(ops.known_rows(x, z), (x, z), strict=True):
        np.testing.assert_allclose(found, terms.sum(axis=0, dtype=np.float64), rtol=1e-6)


@pytest.mark.parametrize("rows", [100, 16_000], ids=["few runs of rows", "many runs to add up"])
def test_rows_with_column_sums_keep_their_plan(ops, rows):
    """The plan that leaves them apart would cut each row's sum into parts."""
    x = np.tile(np.random.default_rng(0).random((50, 2048), np.float32), (320, 1))
    total, share = ops.shares(x[:rows])
    np.testing.assert_array_equal(total[:50], ops.shares(x[:1000]).total[:50])
    expected = (x[:50] / x[:50].sum(axis=1, keepdims=True, dtype=np.float64)).sum(axis=0) * rows / 50
    np.testing.assert_allclose(share, expected, rtol=1e-6)
