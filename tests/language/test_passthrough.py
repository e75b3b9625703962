"""Bodies in C. Their compiler errors are tested with the builds, and `verify` of them with `verify`."""

import numpy as np
import pytest
import scipy.special

from opkiln.build.toolchain import host_set

SPEC = """
op: bessel
types: {T: [float32, float64]}
attrs: {order: 0, scale: 1.0, negate: false}
inputs:
  x: T[...]
  shift: {type: "T[...]", default: 0.5}
outputs: {y: "T[...]"}
passthrough:
  - language: c
    libraries: [m]
    preamble: |
      double jn(int, double);
      static double signed_by(double value, int negate) { return negate ? -value : value; }
    function: |
      for (int64_t i = 0; i < Batch; i++)
          y[i] = (T)signed_by(scale * jn((int)order, x[i] + shift[i]), negate);
---
op: median
inputs: {x: "float64[..., N]", weights: "float64[N]"}
workspaces: {sorted: "float64[N]", again: "float64[..., N]"}
outputs: {y: "float64[...]"}
passthrough:
  - language: c
    preamble: |
      #include <stdlib.h>
      static int compare(const void *a, const void *b) {
          return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
      }
    function: |
      if (N == 0) return 7;
      for (int64_t i = 0; i < Batch * N; i++) again[i] = x[i] * weights[i % N];
      for (int64_t row = 0; row < Batch; row++) {
          for (int64_t n = 0; n < N; n++) sorted[n] = again[row * N + n];
          qsort(sorted, (size_t)N, sizeof(double), compare);
          y[row] = (sorted[(N - 1) / 2] + sorted[N / 2]) / 2;
      }
---
op: accumulate
attrs: {mode: {choices: [1, 10]}}
inputs: {total: "int32[R, C]", x: "int32[R, C]"}
outputs: {new_total: {updates: total}, changed: "int64[]"}
passthrough:
  - language: c
    function: |
      changed[0] = 0;
      for (int64_t i = 0; i < R * C; i++) {
          new_total[i] = total[i] + (int32_t)mode * x[i];
          changed[0] += x[i] != 0;
      }
---
op: claim
attrs: {count: 0}
inputs: {x: "int32[N]"}
dims: {Kept: {at_most: N}}
outputs: {y: "int32[Kept]"}
passthrough:
  - language: c
    function: |
      for (int64_t i = 0; i < N; i++) y[i] = x[i];
      Kept = count;
"""

ISA_SPEC = """
op: which_body
inputs: {x: "float32[8]"}
outputs: {y: "float32[8]", body: "int32[]"}
passthrough:
  - language: c
    function: |
      for (int i = 0; i < 8; i++) y[i] = x[i] + x[i];
      body[0] = 0;
  - language: c
    isa: avx2
    preamble: "#include <immintrin.h>"
    function: |
      _mm256_storeu_ps(y, _mm256_add_ps(_mm256_loadu_ps(x), _mm256_loadu_ps(x)));
      body[0] = 1;
  - language: c
    isa: neon
    preamble: "#include <arm_neon.h>"
    function: |
      for (int i = 0; i < 8; i += 4) vst1q_f32(y + i, vaddq_f32(vld1q_f32(x + i), vld1q_f32(x + i)));
      body[0] = 2;
---
op: body_or_compute
inputs: {x: "int32[]"}
outputs: {y: "int32[]"}
compute: |
  y[()] = x[()]
passthrough:
  - {language: c, isa: avx2, function: "y[0] = x[0] + 1;"}
  - {language: c, isa: neon, function: "y[0] = x[0] + 2;"}
"""


@pytest.fixture(scope="module")
def ops(load_spec):
    return load_spec(SPEC)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_body_sees_its_preamble_libraries_types_and_attrs(ops, dtype):
    x = np.arange(12, dtype=dtype).reshape(3, 4)
    y = ops.bessel(x, np.ones_like(x), order=2, scale=0.25, negate=True)
    np.testing.assert_allclose(y, -0.25 * scipy.special.jv(2, x + 1.0), rtol=1e-5)
    assert y.dtype == dtype


def test_broadcast_and_omitted_inputs_arrive_in_full(ops):
    x, shift = np.arange(3.0)[:, None], np.arange(4.0)
    np.testing.assert_allclose(ops.bessel(x, shift), scipy.special.j0(x + shift), rtol=1e-12)
    np.testing.assert_allclose(ops.bessel(shift), scipy.special.j0(shift + 0.5), rtol=1e-12)


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x,
        lambda x: x.transpose(2, 0, 1),
        lambda x: x[::-1, 1::2, ::-3],
        lambda x: np.broadcast_to(x[:1, :, :1], x.shape),
        lambda x: x[:0],
    ],
    ids=["packed", "transposed", "stepped", "broadcast", "empty"],
)
def test_inputs_arrive_packed_and_workspaces_are_real(ops, view):
    x = view(np.random.default_rng(0).standard_normal((5, 6, 7)))
    weights = np.arange(2.0 * x.shape[-1])[::-2]
    expected = np.median(x * weights, axis=-1)
    np.testing.assert_array_equal(ops.median(x, weights), expected)
    out = np.zeros(expected.shape[::-1]).T
    ops.median(x, weights, out=out)
    np.testing.assert_array_equal(out, expected)


def test_a_nonzero_return_raises(ops):
    with pytest.raises(RuntimeError, match=r"^median: .*\b7\b"):
        ops.median(np.ones((2, 0)), np.ones(0))


@pytest.mark.parametrize("index", [np.s_[:, :], np.s_[::-2, 1::3]], ids=["packed", "strided"])
@pytest.mark.parametrize("mode", [1, 10])
def test_an_update_lands_in_its_input_and_nowhere_else(ops, index, mode):
    grid = np.arange(42, dtype=np.int32).reshape(6, 7)
    total, expected = grid[index], grid.copy()
    x = total % 3
    expected[index] += mode * x
    result = ops.accumulate(total, x, mode=mode)
    assert result.new_total is total
    assert result.changed == np.count_nonzero(x)
    np.testing.assert_array_equal(grid, expected)


@pytest.mark.parametrize("count", [-1, 4])
def test_an_at_most_size_is_held_to_its_bound(ops, count):
    assert ops.claim([5, 6, 7], count=2).tolist() == [5, 6]
    with pytest.raises((ValueError, RuntimeError), match=f"Kept.*{count}"):
        ops.claim([5, 6, 7], count=count)


@pytest.mark.parametrize("isa", ["generic", None])
def test_the_best_body_that_the_instruction_set_can_run_is_used(load_spec, isa):
    ops = load_spec(ISA_SPEC, isa=isa)
    expected = {"generic": 0, "avx2": 1, "avx512": 1, "neon": 2}[isa or host_set().name]
    y, body = ops.which_body(np.arange(8, dtype=np.float32))
    assert (y.tolist(), body) == (list(range(0, 16, 2)), expected)
    assert ops.body_or_compute(0) == expected
