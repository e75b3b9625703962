"""Arithmetic that compilers and vectorisers are known to get wrong."""

import pickle
import sys

import numpy as np
import pytest

from support import run_python

SPEC = """
op: greatest
inputs: {x: "float32[..., N]"}
outputs: {high: "float32[...]", low: "float32[...]", at_high: "int64[...]", at_low: "int64[...]"}
compute: |
  high[...] = max(x[..., n] for n in range(N))
  low[...] = min(x[..., n] for n in range(N))
  at_high[...] = argmax(x[..., n] for n in range(N))
  at_low[...] = argmin(x[..., n] for n in range(N))
---
op: greatest_of_columns
inputs: {x: "float32[N, C]"}
outputs: {high: "float32[C]", low: "float32[C]", at_high: "int64[C]", at_low: "int64[C]"}
compute: |
  high[c] = max(x[n, c] for n in range(N))
  low[c] = min(x[n, c] for n in range(N))
  at_high[c] = argmax(x[n, c] for n in range(N))
  at_low[c] = argmin(x[n, c] for n in range(N))
---
op: functions
inputs: {x: "float32[N]"}
outputs: {relu: "float32[N]", swapped: "float32[N]", tangent: "float32[N]", cosine: "float32[N]"}
compute: |
  relu[n] = max(x[n], 0)
  swapped[n] = max(0, x[n])
  tangent[n] = tanh(x[n])
  cosine[n] = cosh(x[n])
---
op: scaled_softmax
inputs: {x: "float32[..., D]"}
workspaces: {top: "float32[...]", e: "float32[..., D]", total: "float32[...]"}
outputs: {y: "float32[..., D]"}
compute: |
  top[...] = max(0.3 * x[..., d] for d in range(D))
  e[..., d] = exp(0.3 * x[..., d] - top[...])
  total[...] = sum(e[..., d] for d in range(D))
  y[..., d] = e[..., d] / total[...]
---
op: from_bytes
inputs: {x: "float32[N]", pixels: "uint8[N]"}
outputs: {of_floats: "float32[N]", of_bytes: "float32[N]", doubled: "int16[N]", least: "uint8[]"}
compute: |
  of_floats[n] = x[n] / 255
  of_bytes[n] = pixels[n] / 255
  doubled[n] = int16(pixels[n] + pixels[n])
  least[()] = min(pixels[n] for n in range(N))
---
op: row_sums
types: {T: [float32, float16, int64]}
inputs: {x: "T[R, N]"}
outputs: {y: "T[R]"}
compute: |
  y[r] = sum(x[r, n] for n in range(N))
---
op: column_sums
types: {T: [float32, float16]}
inputs: {x: "T[N, C]"}
outputs: {y: "T[C]"}
compute: |
  y[c] = sum(x[n, c] for n in range(N))
---
op: normalize
inputs: {x: "float32[..., D]"}
workspaces: {mean: "float32[...]", variance: "float32[...]"}
outputs: {y: "float32[..., D]"}
compute: |
  mean[...] = sum(x[..., d] for d in range(D)) / D
  variance[...] = sum((x[..., d] - mean[...]) ** 2 for d in range(D)) / D
  y[..., d] = (x[..., d] - mean[...]) * rsqrt(variance[...] + 1e-5)
---
op: divide
types: {T: [int32, int64]}
inputs: {a: "T[N]", b: "T[N]"}
outputs: {quotient: "T[N]", remainder: "T[N]", half: "T[N]", parity: "T[N]", negated: "T[N]", none: "T[N]"}
compute: |
  quotient[n] = a[n] // b[n]
  remainder[n] = a[n] % b[n]
  half[n] = a[n] // 2
  parity[n] = a[n] % 2
  negated[n] = a[n] // -1
  none[n] = a[n] // 0 + a[n] % 0
---
op: literals
attrs: {a: {type: int}, b: {type: int}}
inputs: {zero: "int64[]"}
outputs: {y: "int64[9]"}
compute: |
  for turn in range(1):
      y[0], y[1], y[2] = -7 // 2, -7 % 2, 7 // 0
      y[3], y[4] = int32(-2147483648) // int32(-1), (-9223372036854775807 - 1) // -1
      y[5] = int16(uint8(128) + uint8(128))
      y[6], y[7], y[8] = a // b, a % b, a // zero[()]
---
op: to_integers
inputs: {x: "float32[N]"}
outputs: {byte: "uint8[N]", word: "int32[N]", long: "int64[N]", rounded: "float32[N]"}
compute: |
  byte[n] = x[n]
  word[n] = x[n]
  long[n] = x[n]
  rounded[n] = round(x[n])
---
op: halves
inputs: {x: "float16[N]", wide: "float32[N]"}
workspaces: {held: "float16[N]"}
outputs:
  stored: float16[N]
  reread: float32[N]
  from_cast: float32[N]
  from_workspace: float32[N]
  narrowed: float16[N]
compute: |
  held[n] = x[n] + 2048
  stored[n] = x[n] + 2048
  reread[n] = stored[n] - 2048
  from_cast[n] = float16(x[n] + 2048) - 2048
  from_workspace[n] = held[n] - 2048
  narrowed[n] = wide[n]
---
op: tally
inputs: {labels: "int64[N]"}
outputs: {counts: "int32[4]", float_counts: "float32[4]"}
compute: |
  for n in range(N):
      counts[labels[n]] += 1
      float_counts[labels[n]] += 1
"""

# Alone in a tail, in a vector body with a tail, and on several threads.
SIZES = pytest.mark.parametrize("size", [1, 37, 300_001])


@pytest.fixture(scope="module")
def ops(load_spec):
    return load_spec(SPEC)


@pytest.fixture(params=["rows", "columns"])
def extremes(request, ops):
    """The four extremes of each row, with the reduced axis either inner or outer in memory."""
    return ops.greatest if request.param == "rows" else lambda x: ops.greatest_of_columns(x.T.copy())


@pytest.mark.parametrize(("rows", "length"), [(33, 33), (33 * 300, 33), (1, 1_000_003), (3, 400_001)])
def test_extremes_propagate_nan_from_any_position(extremes, rows, length):
    x = np.random.default_rng(0).standard_normal((rows, length), np.float32)
    places = np.linspace(0, length - 1, 33).astype(np.int64)
    for shift in range(0, 33, rows):
        at = places[(shift + np.arange(rows)) % 33]
        marked = x.copy()
        marked[np.arange(rows), at] = np.nan
        high, low, at_high, at_low = extremes(marked)
        assert np.isnan([high, low]).all()
        np.testing.assert_array_equal([at_high, at_low], [at, at])


@pytest.mark.parametrize("shape", [(5, 3), (19, 67), (1, 1_000_003), (3001, 101)])
@pytest.mark.parametrize("values", [[1, 2, 3], [1, 2, np.nan], [-np.inf], [np.inf]])
def test_the_first_index_wins_a_tie(extremes, shape, values):
    x = np.random.default_rng(0).choice(np.array(values, np.float32), shape)
    np.testing.assert_array_equal(extremes(x), [x.max(1), x.min(1), x.argmax(1), x.argmin(1)])


@pytest.mark.parametrize("size", [33, 200_001])
def test_relu_keeps_nan_at_any_position(ops, size):
    for place in np.linspace(0, size - 1, 33).astype(int):
        x = np.linspace(-1, 1, size, dtype=np.float32)
        x[place] = np.nan
        result = ops.functions(x)
        np.testing.assert_array_equal([result.relu, result.swapped], [np.maximum(x, 0)] * 2)


@SIZES
@pytest.mark.parametrize(
    ("x", "expected"), [(100, 1), (-np.inf, -1), (np.nan, np.nan), (-0.0, -0.0), (1e-8, 1e-8)]
)
def test_tanh_at_its_edges(ops, size, x, expected):
    y = ops.functions(np.full(size, x, np.float32)).tangent
    np.testing.assert_array_equal(y, np.float32(expected))
    assert np.isnan(expected) or (np.signbit(y) == np.signbit(expected)).all()


@SIZES
def test_cosh_is_finite_where_exp_overflows(ops, size):
    np.testing.assert_allclose(ops.functions(np.full(size, 89, np.float32)).cosine, np.cosh(89.0), rtol=1e-6)


@pytest.mark.parametrize("shape", [(1, 2), (3, 37), (9001, 37), (1, 300_001)])
@pytest.mark.parametrize(("peak", "rest"), [(1e10, 0), (0, -np.inf)])
@pytest.mark.parametrize("place", [0, -1])
def test_a_scaled_softmax_is_not_contracted(ops, shape, peak, rest, place):
    x = np.full(shape, rest, np.float32)
    x[:, place] = peak
    np.testing.assert_array_equal(ops.scaled_softmax(x), x == peak)


@SIZES
def test_division_is_no_product_with_a_reciprocal(ops, size):
    pixels = (np.arange(size) + 3).astype(np.uint8)
    x = pixels.astype(np.float32)
    result = ops.from_bytes(x, pixels)
    assert result.of_floats[0] == np.float32(0.011764706)
    np.testing.assert_array_equal([result.of_floats, result.of_bytes], [x / np.float32(255)] * 2)


@pytest.mark.parametrize("size", [1, 18, 37, 300_001])
def test_bytes_widen_when_they_are_read_and_a_tail_adds_no_zero(ops, size):
    x = np.zeros(size, np.float32)
    assert (ops.from_bytes(x, np.full(size, 128, np.uint8)).doubled == 256).all()
    assert ops.from_bytes(x, np.full(size, 5, np.uint8)).least == 5


@pytest.mark.parametrize("others", [1, 2])
def test_long_sums_stay_accurate_along_either_axis(ops, others):
    tenths = np.full(others * 2**24, 0.1, np.float32)
    exact = 2**24 * float(np.float32(0.1))
    np.testing.assert_allclose(ops.row_sums(tenths.reshape(others, -1)), exact, rtol=1e-6)
    np.testing.assert_allclose(ops.column_sums(tenths.reshape(-1, others)), exact, rtol=1e-6)


def test_long_sums_of_many_columns_stay_accurate(ops):
    tenths = np.broadcast_to(np.full(9, 0.1, np.float32), (2**24, 9))
    np.testing.assert_allclose(ops.column_sums(tenths), 2**24 * float(np.float32(0.1)), rtol=1e-6)


@pytest.mark.parametrize("others", [1, 37, 301])
def test_float16_sums_accumulate_in_float32(ops, others):
    assert (ops.row_sums(np.ones((others, 4096), np.float16)) == 4096).all()
    assert (ops.column_sums(np.ones((4096, others), np.float16)) == 4096).all()


@pytest.mark.parametrize("repeats", [(1, 1), (3, 9), (9001, 9)])
def test_a_large_mean_does_not_swamp_the_variance(ops, repeats):
    y = ops.normalize(np.tile(np.float32([40000, 40001, 40002, 40003]), repeats))
    np.testing.assert_allclose(y, np.tile([-1.3416, -0.4472, 0.4472, 1.3416], repeats), atol=1e-4)


@SIZES
def test_subnormals_survive_in_kernels_and_after_them(ops, size):
    x = np.full(size, np.finfo(np.float32).tiny)
    assert (ops.from_bytes(x, np.zeros(size, np.uint8)).of_floats.view(np.int32) == round(2**23 / 255)).all()
    assert sys.float_info.min / 2 > 0


@SIZES
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_floors_and_never_traps(ops, size, dtype):
    least = np.iinfo(dtype).min
    for a, b, quotient, remainder in [(-7, 2, -4, 1), (7, -2, -4, -1), (7, 0, 0, 0), (least, -1, least, 0)]:
        result = ops.divide(np.full(size, a, dtype), np.full(size, b, dtype))
        expected = [quotient, remainder, a // 2, a % 2, least if a == least else -a, 0]
        assert [np.unique(column).tolist() for column in result] == [[value] for value in expected]


@pytest.mark.parametrize(
    ("a", "b", "quotient", "remainder"), [(-7, 2, -4, 1), (7, 0, 0, 0), (-(2**63), -1, -(2**63), 0)]
)
def test_literals_and_attrs_divide_as_arrays_do(ops, a, b, quotient, remainder):
    assert ops.literals(0, a=a, b=b).tolist() == [-4, 1, 0, -(2**31), -(2**63), 256, quotient, remainder, 0]


@SIZES
def test_casts_to_integers_truncate_and_saturate(ops, size):
    for x in [np.nan, np.inf, -np.inf, -1.5, 0.5, 2.5, 3.5, 255.75, 256, 2**31, -(2**32), 2**63]:
        *integers, rounded = ops.to_integers(np.full(size, x, np.float32))
        for column in integers:
            limits = np.iinfo(column.dtype)
            assert (column == (0 if np.isnan(x) else int(min(max(x, limits.min), limits.max)))).all(), x
        np.testing.assert_array_equal(rounded, np.round(float(x)))


@SIZES
def test_float16_rounds_at_casts_and_outputs_but_not_in_workspaces(ops, size):
    x = np.resize(np.float16([1, 3, 0.5, 1.5, 2.75]), size)
    wide = np.resize(np.float32([2049, 2051, 65519, 65520, 2**-25, 3 * 2**-25, -1e9, np.nan, 0.1]), size)
    result = ops.halves(x, wide)
    np.testing.assert_array_equal(result.stored, x + 2048, strict=True)
    np.testing.assert_array_equal([result.reread, result.from_cast], [x + 2048 - 2048] * 2)
    np.testing.assert_array_equal(result.from_workspace, x)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(result.narrowed, wide.astype(np.float16))


def test_no_increment_of_one_bin_is_lost(ops):
    np.testing.assert_array_equal(ops.tally(np.full(1_000_000, 2)), [[0, 0, 1_000_000, 0]] * 2)


def test_a_view_of_over_two_billion_elements_is_summed_without_a_copy(ops):
    script = """
        import pickle, resource, sys
        import numpy as np

        row_sums = pickle.loads(bytes.fromhex(sys.argv[1]))
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        [total] = row_sums(np.broadcast_to(np.int64(1), (1, 2**31 + 1)))
        print(total, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
    """
    total, grown_kib = map(int, run_python(script, pickle.dumps(ops.row_sums).hex()).split())
    assert total == 2**31 + 1
    assert grown_kib < 64 * 1024
