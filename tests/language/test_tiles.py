"""Statements that are computed in tiles, at sizes around the tiles' own, against NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from opkiln.backends.cpu import explain
from opkiln.frontend import read_ops
from opkiln.target.isa import AVX2

pytestmark = pytest.mark.usefixtures("quick_cc")

DOT = "sum(q[i, h, d] * k[j, h, d] for d in range(D))"
SEEN = "j <= i and i - j < window"
SCORES = {
    "selected": (f"{DOT} if {SEEN} else -inf", ""),
    "added": (f"{DOT} + (0 if {SEEN} else -inf)", ""),
    "filled": (f"{DOT} if {SEEN} else fill", ""),
    "filtered": (DOT, f" if {SEEN}"),
}
ATTENTION = """
op: {name}
attrs: {{window: 50, fill: -1.0e+9}}
inputs: {{q: "float32[L, H, D]", k: "float32[S, H, D]", v: "float32[S, H, D]"}}
workspaces: {{s: "float32[H, L, S]", top: "float32[H, L]", w: "float32[H, L, S]", total: "float32[H, L]"}}
outputs: {{y: "float32[L, H, D]"}}
compute: |
  s[h, i, j] = {score}
  top[h, i] = max(s[h, i, j] for j in range(S){keep})
  w[h, i, j] = exp(s[h, i, j] - top[h, i])
  total[h, i] = sum(w[h, i, j] for j in range(S){keep})
  y[i, h, d] = sum(w[h, i, j] * v[j, h, d] for j in range(S){keep}) / total[h, i]
---"""
SPEC = "".join(ATTENTION.format(name=name, score=score, keep=keep) for name, (score, keep) in SCORES.items())
SPEC += """
op: loss
inputs: {x: "float32[..., D]", weight: "float32[V, D]", label: "int64[...]"}
workspaces: {logit: {type: "float32[..., V]", materialize: false}, top: "float32[...]"}
outputs: {y: "float32[...]"}
compute: |
  logit[..., v] = sum(x[..., d] * weight[v, d] for d in range(D))
  top[...] = max(logit[..., v] for v in range(V))
  y[...] = top[...] + log(sum(exp(logit[..., v] - top[...]) for v in range(V))) - logit[..., label[...]]
---
op: pyramid
inputs: {x: "float32[..., 2 * H, W]"}
workspaces: {e: "float32[..., 2 * H, W]", small: "float32[..., H, W]", back: "float32[..., 2 * H, W]"}
outputs: {y: "float32[..., 2 * H, W]", z: "float32[..., 2 * H, W]"}
compute: |
  e[..., i, j] = exp(x[..., i, j])
  small[..., i, j] = sum(e[..., min(max(2 * i + p, 0), 2 * H - 1), j] for p in range(-2, 3))
  back[..., i, j] = small[..., i // 2, j] + small[..., min(i // 2 + 1, H - 1), j]
  z[..., i, j] = back[..., i, j] * e[..., i, j]
  y[..., i, j] = e[..., i, j] - (back[..., i - 1, j] if i > 0 else 0)
---
op: pooled
inputs: {x: "int32[C, 2 * H + 2, 2 * W]"}
workspaces: {t: "int32[4, 2 * H, 2 * W]", p: "int32[4, H, W]"}
outputs: {y: "int32[2, H, W]"}
compute: |
  t[m, i, j] = sum(x[c, i + u, j] ^ m for c in range(C) for u in range(3))
  p[m, i, j] = max(t[m, 2 * i + u, min(2 * j + v, 2 * W - 1)] for u in range(2) for v in range(3))
  y[k, i, j] = sum(p[m, max(i - u, 0), j] ^ k for m in range(4) for u in range(2))
---
op: reused
inputs: {x: "float32[H + 2, W]"}
workspaces: {t: "float32[H + 2, W]", s: "float32[H, W]"}
outputs: {y: "float32[H, W]", z: "float32[H, W]"}
compute: |
  t[i, j] = exp(x[i, j])
  s[i, j] = tanh(t[i, j] + t[i + 2, j])
  z[i, j] = s[i, j] + t[i + 1, j]
  y[i, j] = s[i, j] * s[i, j] - t[i + 1, j]
---
op: smooth
attrs: {radius: 2}
inputs: {x: "float32[N]"}
requires: [radius >= 0]
workspaces: {e: "float32[N]"}
outputs: {y: "float32[N]"}
compute: |
  e[i] = exp(x[i])
  y[i] = sum(e[min(max(i + p, 0), N - 1)] for p in range(-radius, radius + 1))
---
op: channels
inputs: {x: "uint8[H, W, 3]"}
outputs: {y: "uint8[H, W, 3]"}
compute: |
  y[i, j, c] = uint8((x[i, max(j - 2, 0), c] + (x[i, j + 1, c] if j + 1 < W else 7)) // 2)
---
op: triangles
inputs: {a: "float32[N, N]", b: "float32[N, N]"}
outputs: {lower: "float32[N, N]", solved: "float32[N, N]", gram: "float32[N, N]"}
compute: |
  lower[i, j] = sum(a[i, k] * b[k, j] for k in range(N)) if j <= i else -1
  solved[i, j] = sum(a[k, i] * b[k, j] for k in range(i + 1, N))
  gram[i, j] = sum(a[i, k] * a[j, k] for k in range(N)) + 2 * i - j
---
op: convolve
attrs: {stride: 1, dilation: 1}
inputs: {x: "float32[..., C, W]", w: "float32[M, C, K]"}
requires: [stride >= 1 and dilation >= 1]
dims: {Out: (W + stride - 1) // stride}
outputs: {y: "float32[..., M, Out]"}
compute: |
  y[..., m, j] = sum(
      x[..., c, j * stride - q * dilation] * w[m, c, q]
      for c in range(C) for q in range(K) if 0 <= j * stride - q * dilation < W
  )
examples: [{sizes: {C: 32, W: 512, M: 32, K: 3}}]
---
op: rank_one
inputs: {old: "float64[N, N]", u: "float64[N]"}
outputs: {a: {updates: old}, x: "float64[N]", w: "float64[N]"}
compute: |
  a[i, j] = old[i, j] + u[i] * u[j]
  x[j] = sum(u[i] * a[i, j] for i in range(N))
  w[i] = sum(a[i, j] * x[j] for j in range(N))
---
op: sparse_rows
inputs: {values: "float32[E]", columns: "int32[E]", starts: "int64[N + 1]", x: "float32[M]"}
outputs: {y: "float32[N]"}
compute: |
  y[i] = sum(values[e] * x[columns[e]] for e in range(starts[i], starts[i + 1]))
"""


@pytest.fixture(scope="module")
def kernels(load_spec):
    return load_spec(SPEC)


def normal(*shapes):
    return [np.random.default_rng(n).standard_normal(shape, np.float32) for n, shape in enumerate(shapes)]


def assert_close(got, expected):
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-5 * scale)


@np.errstate(all="ignore")
def attention(name, q, k, v, window=50, fill=-1e9):
    q, k, v = (array.astype(float).swapaxes(0, 1) for array in (q, k, v))
    i, j = np.ogrid[: q.shape[1], : k.shape[1]]
    dot, seen = q @ k.mT, (j <= i) & (i - j < window)
    s = (
        dot + np.where(seen, 0, -np.inf)
        if name == "added"
        else np.where(seen, dot, fill if name == "filled" else -np.inf)
    )
    w = np.exp(s - s.max(axis=-1, keepdims=True, initial=-np.inf))
    y = w @ v
    if name == "filtered" and not np.isfinite(v).all():
        y = np.where(seen[..., None], w[..., None] * v[:, None], 0).sum(axis=2)
    return (y / w.sum(axis=-1, keepdims=True)).swapaxes(0, 1)


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize(
    ("queries", "keys"), [(1, 1), (95, 97), (400, 400), (300, 150), (97, 500), (3, 0), (600, 1100)]
)
@pytest.mark.parametrize("window", [1, 50, 2**63 - 1])
def test_masked_attention(kernels, name, queries, keys, window):
    inputs = normal((queries, 8, 6), (keys, 8, 6), (keys, 8, 6))
    assert_close(getattr(kernels, name)(*inputs, window=window), attention(name, *inputs, window))


@pytest.mark.parametrize("name", SCORES)
@pytest.mark.parametrize("port", range(3))
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_skipping_a_masked_tile_hides_no_nan_that_the_spec_would_give(kernels, name, port, value):
    inputs = normal(*[(300, 8, 6)] * 3)
    inputs[port][250, 1, 2] = value
    got, expected = getattr(kernels, name)(*inputs), attention(name, *inputs)
    np.testing.assert_array_equal(np.isfinite(got), np.isfinite(expected))
    assert_close(got[np.isfinite(got)], expected[np.isfinite(got)])


def test_a_fill_that_is_too_small_to_vanish_counts(kernels):
    inputs = normal(*[(300, 8, 6)] * 3)
    assert_close(kernels.filled(*inputs, fill=-1), attention("filled", *inputs, fill=-1))


@pytest.mark.parametrize("batch", [(), (1,), (97,), (3, 130)])
def test_a_linear_layer_with_log_sum_exp(kernels, batch):
    x, weight = normal((*batch, 19), (1001, 19))
    label = np.random.default_rng(0).integers(0, 1001, batch)
    logit = x.astype(float) @ weight.T
    expected = np.log(np.exp(logit).sum(axis=-1)) - np.take_along_axis(logit, label[..., None], -1)[..., 0]
    assert_close(kernels.loss(x, weight, label), np.asarray(expected))
    with pytest.raises(IndexError):
        kernels.loss(x, weight, label + 1001)


@pytest.mark.parametrize("shape", [(2, 70), (2, 130, 67), (400, 300), (3, 66, 3), (0, 5)])
def test_rolling_rows_through_a_pyramid(kernels, shape):
    (x,) = normal(shape)
    e, rows = np.exp(x.astype(float)), np.arange(shape[-2])
    small = sum(e.take(rows[::2] + p, -2, mode="clip") for p in range(-2, 3))
    back = small.take(rows // 2, -2) + small.take(rows // 2 + 1, -2, mode="clip")
    y, z = kernels.pyramid(x)
    assert_close(y, e - back.take(rows - 1, -2, mode="clip") * (rows > 0)[:, None])
    assert_close(z, back * e)


@pytest.mark.parametrize(("size", "radius"), [(1, 2), (8193, 0), (100_000, 3), (70_000, 40), (5, 100)])
def test_tiles_of_a_vector_overlap_by_a_radius_from_an_attr(kernels, size, radius):
    (x,) = normal(size)
    windows = sliding_window_view(np.pad(np.exp(x.astype(float)), radius, "edge"), 2 * radius + 1)
    assert_close(kernels.smooth(x, radius=radius), windows.sum(axis=1))


@pytest.mark.parametrize("width", [1, 2, 21, 22, 1000])
@pytest.mark.parametrize("view", [np.s_[..., :3], np.s_[..., 2::-1], np.s_[:, ::2, 1:]], ids=str)
def test_interleaved_channels_at_any_strides(kernels, width, view):
    x = np.random.default_rng(0).integers(0, 256, (50, width, 4), np.uint8)[view]
    left = x.take(np.arange(x.shape[1]) - 2, 1, mode="clip")
    right = np.concatenate([x[:, 1:], np.full((50, 1, 3), 7)], axis=1)
    for layout in (x, x.copy()):
        np.testing.assert_array_equal(kernels.channels(layout), (left + right) // 2)


@pytest.mark.parametrize("size", [0, 1, 40, 97, 301])
def test_triangular_and_symmetric_products(kernels, size):
    a, b = normal((size, size), (size, size))
    i, j = np.ogrid[:size, :size]
    lower, solved, gram = kernels.triangles(a, b)
    assert_close(lower, np.where(j <= i, a @ b, -1))
    assert_close(solved, np.triu(a.T, 1) @ b)
    assert_close(gram, a @ a.T + 2 * i - j)


@pytest.mark.parametrize(
    ("stride", "dilation", "taps"), [(1, 1, 3), (1, 1, 4), (2, 1, 3), (5, 3, 2), (1, 1, 0)]
)
@pytest.mark.parametrize("filters", [3, 37])
def test_implicit_convolution(kernels, stride, dilation, taps, filters):
    x, w = normal((2, 7, 701), (filters, 7, taps))
    w[:1, :1, -1:] = np.inf  # it must not meet the zeros of the padding
    expected = np.zeros((2, filters, 701))
    for q in range(taps):
        expected[..., q * dilation :] += np.einsum("ncj,mc->nmj", x[..., : 701 - q * dilation], w[..., q])
    assert_close(kernels.convolve(x, w, stride=stride, dilation=dilation), expected[..., ::stride])


def test_an_update_that_later_statements_read(kernels):
    old, u = (array.astype(float) for array in normal((301, 301), 301))
    expected = old + np.outer(u, u)
    _, x, w = kernels.rank_one(old, u)
    assert_close(old, expected)
    assert_close(x, u @ expected)
    assert_close(w, expected @ (u @ expected))


def test_rows_of_every_length_around_the_limit_of_scalar_sums(kernels):
    starts = np.arange(71).cumsum()
    values, x = normal(starts[-1], 50)
    columns = np.arange(len(values), dtype=np.int32) % 50
    expected = np.diff(np.append(0, np.cumsum(values.astype(float) * x[columns]))[starts])
    assert_close(kernels.sparse_rows(values, columns, starts, x), expected)


@pytest.mark.parametrize("name", [*SCORES, "loss", "pyramid", "smooth", "rank_one"])
def test_no_workspace_is_stored_in_full(write_spec, name):
    (op,) = (op for op in read_ops([write_spec(SPEC)]) if op.signature.name == name)
    memory = explain(op, AVX2)["kernels"][0]["plans"][0]["memory"]
    stored = {entry["name"] for entry in memory if entry["storage"] == "full"}
    assert stored.isdisjoint(port.name for port in (*op.signature.workspaces, *op.signature.outputs))


def test_rows_that_live_within_one_channel_stay_in_their_buffer(kernels):
    x = np.random.default_rng(0).integers(1000, size=(3, 2 * 300 + 2, 2 * 20), dtype=np.int32)
    t = np.stack([sliding_window_view(x ^ m, 3, axis=1).sum((0, 3)) for m in range(4)])
    windows = sliding_window_view(np.pad(t, [(0, 0), (0, 0), (0, 1)], "edge"), (2, 3), axis=(1, 2))
    p = np.pad(windows[:, ::2, ::2].max((3, 4)), [(0, 0), (1, 0), (0, 0)], "edge")
    expected = [(p[:, 1:] ^ k).sum(0) + (p[:, :-1] ^ k).sum(0) for k in range(2)]
    np.testing.assert_array_equal(kernels.pooled(x), expected)


def test_a_row_that_lives_within_one_step_stays_in_its_buffer(kernels):
    (x,) = normal((3002, 70))
    t = np.exp(x.astype(float))
    s = np.tanh(t[:-2] + t[2:])
    y, z = kernels.reused(x)
    assert_close(y, s * s - t[1:-1])
    assert_close(z, s + t[1:-1])
