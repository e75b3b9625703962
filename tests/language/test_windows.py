"""Windows and their gradients, at every width of border and interior. Small integers keep the sums exact."""

import itertools

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("quick_cc")

WINDOW = """
op: NAME
attrs: {stride: 1, pad: 0, dilation: 1}
inputs: {x: "float32[C, W]", w: "float32[M, C, K]"}
requires: [stride >= 1 and dilation >= 1 and pad >= 0 and K >= 1 and M >= 1]
dims: {Out: "max((W + 2 * pad - dilation * (K - 1) - 1) // stride + 1, 0)"}
outputs: {y: "float32[ROWS, Out]"}
compute: |
  def at(j, q):
      return j * stride + q * dilation - pad
  BODY for q in range(K) if 0 <= at(j, q) < W)
---
"""

BODIES = [
    ("by_channel", "C", "y[c, j] = sum(x[c, at(j, q)] * w[0, c, q]"),
    ("mixed", "M", "y[m, j] = sum(x[c, at(j, q)] * w[m, c, q] for c in range(C)"),
]

PERIODIC = """
op: every_third
attrs: {shift: 0}
inputs: {x: "float32[N]"}
outputs: {y: "float32[N]"}
compute: |
  y[i] = (x[(i + 1) // 3] if (i + 1) % 3 == 0 else i % 3 + i // 3) + (100 if (i + shift) % 3 == 0 else 0)
---
op: stretched
inputs: {x: "float32[N]"}
outputs: {y: "float32[2 * N]"}
compute: |
  y[j] = x[j // 2] + 10 * x[max((2 * j - 1) // 4, 0)] + 100 * ((5 - 2 * j) % 4) + 1000 * x[(j // 2) // 3]
---
op: spread_out
attrs: {period: 1}
inputs: {x: "float32[N]"}
requires: [period >= 1]
outputs: {y: "float32[N]"}
compute: |
  y[i] = x[i // period] if i % period == 0 else -1
---
op: upper_part
attrs: {limit: 0}
inputs: {x: "float32[R, N]", w: "float32[3]"}
outputs: {y: "float32[R, N]"}
compute: |
  for r in range(R):
      for i in range(r, N):
          y[r, i] = 1 + sum(x[r, i] * w[k] for k in range(3) if i + k < limit)
"""

SETTINGS = list(itertools.product((1, 2, 3), (0, 1, 2, 9), (1, 2)))


@pytest.fixture(scope="module")
def ops(load_spec):
    windows = (WINDOW.replace("NAME", n).replace("ROWS", r).replace("BODY", b) for n, r, b in BODIES)
    return load_spec("".join(windows) + PERIODIC, gradients=True)


def integers(*shape):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(np.float32)


def expected(name, x, w, d_y, stride, pad, dilation):
    """y, d_x and d_w, a tap at a time over a padded copy."""
    padded = np.pad(x, [(0, 0), (pad, pad)])
    y, d_padded, d_w = np.zeros_like(d_y), np.zeros_like(padded), np.zeros_like(w)
    for q in range(w.shape[-1]):
        places = np.arange(y.shape[1]) * stride + q * dilation
        matrix = w[:, :, q] if name == "mixed" else np.diag(w[0, :, q])
        y += matrix @ padded[:, places]
        d_padded[:, places] += matrix.T @ d_y
        pairs = d_y @ padded[:, places].T
        d_w[0 if name == "by_channel" else slice(None), :, q] = pairs if name == "mixed" else np.diag(pairs)
    return y, d_padded[:, pad : pad + x.shape[1]], d_w


def check(ops, name, x, taps, stride, pad, dilation):
    attrs, w = {"stride": stride, "pad": pad, "dilation": dilation}, integers(3, len(x), taps)
    y = getattr(ops, name)(x, w, **attrs)
    d_y = integers(*y.shape)
    found = (y, *getattr(ops, f"{name}_grad")(x, w, d_y, **attrs))
    for result, wanted in zip(found, expected(name, x, w, d_y, **attrs), strict=True):
        assert np.array_equal(result, wanted), (x.shape, taps, attrs)


@pytest.mark.parametrize("name", ["by_channel", "mixed"])
@pytest.mark.parametrize("taps", [1, 3, 4, 11])
def test_short_rows(ops, name, taps):
    for width, settings in itertools.product((0, 1, 2, 5, 9, 17, 19, 34, 53, 101), SETTINGS):
        check(ops, name, integers(9, width), taps, *settings)


@pytest.mark.parametrize("name", ["by_channel", "mixed"])
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_long_and_strided_rows_that_threads_share(ops, name, stride):
    check(ops, name, integers(1, 200_003), 3, stride, 1, 2)
    check(ops, name, integers(1501, 9).T, 3, stride, 2, 1)


def test_a_border_leaves_out_an_infinite_weight(ops):
    w = np.array([[[np.inf, 1, 1]]], np.float32)
    assert ops.by_channel(np.ones((1, 40), np.float32), w, pad=1)[0].tolist() == [2, *[np.inf] * 39]


@pytest.mark.parametrize("shift", [0, -1, 2**63 - 20])
@pytest.mark.parametrize("count", [0, 2, 50, 300_001])
def test_remainders_of_an_index(ops, count, shift):
    x, i = integers(count), np.arange(count)
    wanted = np.where((i + 1) % 3 == 0, x[(i + 1) // 3], i % 3 + i // 3) + 100 * ((i + shift) % 3 == 0)
    np.testing.assert_array_equal(ops.every_third(x, shift=shift), wanted)


@pytest.mark.parametrize("period", [1, 2, 7, 1000, 2**31])
def test_a_period_that_the_caller_gives(ops, period):
    x, i = integers(301), np.arange(301)
    np.testing.assert_array_equal(ops.spread_out(x, period=period), np.where(i % period, -1, x[i // period]))


@pytest.mark.parametrize("count", [0, 1, 7, 41, 100_001])
def test_several_quotients_of_an_index(ops, count):
    x, j = integers(count), np.arange(2 * count)
    wanted = x[j // 2] + 10 * x[np.maximum((2 * j - 1) // 4, 0)] + 100 * ((5 - 2 * j) % 4) + 1000 * x[j // 6]
    np.testing.assert_array_equal(ops.stretched(x), wanted)


def test_a_reversed_range_has_no_interior_under_a_huge_limit(ops):
    room, wanted = np.zeros((2, 8, 10), np.float32)
    wanted[:, :3] = np.triu(np.full((8, 3), 4))
    ops.upper_part(np.ones((8, 3), np.float32), np.ones(3, np.float32), limit=2**40, out=room[:, :3])
    np.testing.assert_array_equal(room, wanted)
