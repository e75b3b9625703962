"""The functions that lowering writes in terms of others, and random numbers."""

from functools import cache

import mpmath as mp
import numpy as np
import pytest
from scipy import special

from opkiln.frontend import read_ops
from opkiln.reference import evaluate
from philox import philox
from simd.accuracy import COMPOSITE_BOUNDS, ulp
from simd.samples import assert_same, pairs

SPEC = """
op: floats
types: {T: [float32, float64]}
inputs: {a: "T[N]", b: "T[N]"}
outputs: {hypot: "T[N]", cbrt: "T[N]", erfinv: "T[N]", lgamma: "T[N]", logaddexp: "T[N]"}
compute: |
  hypot[i] = hypot(a[i], b[i])
  cbrt[i] = cbrt(a[i])
  erfinv[i] = erfinv(a[i])
  lgamma[i] = lgamma(a[i])
  logaddexp[i] = logaddexp(a[i], b[i])
---
op: ones
inputs: {a: "int8[N]", b: "int64[N]"}
outputs: {y: "int32[4, N]"}
compute: |
  for i in range(N):
      y[0, i], y[1, i], y[2, i], y[3, i] = popcount(uint8(a[i])), popcount(a[i]), popcount(b[i]), popcount(i)
---
op: draw
types: {T: [float32, float64]}
attrs: {seed: 0}
inputs: {counter: "int64[N]"}
outputs: {uniform: "T[N]", normal: "T[N]"}
compute: |
  uniform[i] = random(seed, counter[i], T)
  normal[i] = random_normal(seed, counter[i], T)
---
op: own_names
types: {cbrt: [float32]}
attrs: {lgamma: 2.0}
inputs: {x: "cbrt[N]"}
outputs: {y: "cbrt[N]"}
compute: |
  def hypot(a, b):
      return a - b
  popcount = cbrt(8)
  y[i] = hypot(x[i], popcount) * lgamma
"""

ROUGH = {
    "hypot": np.hypot,
    "cbrt": np.cbrt,
    "erfinv": lambda x: np.copysign(special.erfinv(x), x),
    "lgamma": lambda x: np.where(
        np.isinf(x), np.inf, np.where(abs(x) < 1e-99, -np.log(abs(x)), special.gammaln(x))
    ),
    "logaddexp": np.logaddexp,
}
EXACT = {
    "hypot": mp.hypot,
    "cbrt": lambda x: mp.sign(x) * mp.cbrt(abs(x)),
    "erfinv": mp.erfinv,
    "lgamma": lambda x: mp.re(mp.loggamma(x)),
    "logaddexp": lambda a, b: max(a, b) + mp.log1p(mp.exp(max(-abs(a - b), -9999))),
}
each_float = pytest.mark.parametrize("dtype", [np.dtype("float32"), np.dtype("float64")], ids=str)


@pytest.fixture(scope="module")
def ops(load_spec):
    return load_spec(SPEC)


@cache
def samples(dtype):
    count, random = 30000 if dtype == np.float32 else 300, np.random.default_rng(0)
    gaps = 2.0 ** random.uniform(-np.finfo(dtype).nmant - 1, 0, count)
    a, b = pairs(dtype, count)
    more = [1 - gaps, 2 + gaps, random.uniform(-1, 1, count), random.uniform(-20, 20, count)]
    a = np.concatenate([a, *more], dtype=dtype)
    return a, np.concatenate([b, a[len(b) :] * random.normal(size=len(a) - len(b))], dtype=dtype)


@cache
def expected(function, dtype):
    """The results in float64, how far the true ones lie from those, and the unit of the error."""
    operands = [x.astype(np.float64) for x in samples(dtype)][: 1 + (function in ("hypot", "logaddexp"))]
    with np.errstate(all="ignore"), mp.workprec(90):
        rough = ROUGH[function](*operands)
        offsets = np.zeros_like(rough)
        for i in np.flatnonzero(np.isfinite([rough, *operands]).all(axis=0) & (dtype == np.float64)):
            offsets[i] = EXACT[function](*(mp.mpf(x[i]) for x in operands)) - rough[i]
        cancelled = {
            "logaddexp": 1,
            "lgamma": np.where(operands[0] < 0, 1 + special.gammaln(1 - operands[0]), 0),
        }
        return rough, offsets, ulp(np.maximum(abs(rough), cancelled.get(function, 0)), dtype)


@each_float
@pytest.mark.parametrize("function", COMPOSITE_BOUNDS)
def test_error_bound(ops, function, dtype):
    found, (rough, offsets, unit) = getattr(ops.floats(*samples(dtype)), function), expected(function, dtype)
    with np.errstate(all="ignore"):
        is_ordinary = np.isfinite(rough.astype(dtype)) & (rough != 0)
        errors = np.where(is_ordinary, abs(found - rough - offsets) / unit, 0)
        assert_same(
            found[~is_ordinary], rough[~is_ordinary], dtype, *(x[~is_ordinary] for x in samples(dtype))
        )
    worst = errors.argmax()
    assert errors[worst] <= COMPOSITE_BOUNDS[function][dtype == np.float64], samples(dtype)[0][worst]


@each_float
def test_the_reference_allows_what_the_kernels_give(ops, write_spec, dtype):
    a, b = (x[:: len(x) // 3000] for x in samples(dtype))
    program = read_ops([write_spec(SPEC)])[0].programs[dtype == np.float64]
    for name, output in evaluate(program, {"a": a, "b": b}).outputs.items():
        found = getattr(ops.floats(a, b), name)
        with np.errstate(all="ignore"):
            is_same = (found == output.value) | np.isnan(found) & np.isnan(output.value)
            assert (is_same | (abs(found - output.value) <= output.error)).all(), name


@each_float
def test_whole_results_are_exact(ops, dtype):
    n = np.arange(-200, 200, dtype=dtype)
    assert_same(ops.floats(n**3, n).cbrt, n, dtype, n)
    assert_same(ops.floats(3 * n, 4 * n).hypot, 5 * abs(n), dtype, n)


def test_popcount(ops):
    a, b = np.arange(-128, 128, dtype=np.int8), np.resize(pairs(np.dtype(np.int64), 99)[0][::-1], 256)
    unsigned = a.view(np.uint8), a.astype(np.uint32), b.view(np.uint64), range(256)
    assert ops.ones(a, b).tolist() == [[int(n).bit_count() for n in row] for row in unsigned]


@each_float
def test_random_numbers_come_from_philox(ops, dtype):
    counters, precision = np.arange(5000) * 2**30, np.finfo(dtype).nmant + 1
    first, second, _, _ = philox((counters % 2**32, counters >> 32, 0, 0), (2**32 - 7, 2**32 - 1))
    steps = ((first << 32 | second) >> 64 - precision).astype(np.int64)
    uniform, normal = ops.draw(counters, seed=-7, T=dtype)
    assert_same(uniform, steps / 2**precision, dtype, counters)
    middles = (2 * steps + 1 - 2**precision) / 2**precision
    np.testing.assert_allclose(normal, np.sqrt(2) * special.erfinv(middles), rtol=8 * np.finfo(dtype).eps)


def test_a_specs_own_names_hide_the_built_in_ones(ops):
    assert ops.own_names(np.float32([9, 11])).tolist() == [2, 6]
