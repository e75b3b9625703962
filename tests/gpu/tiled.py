"""Tensor cores, fused tiles and the parallel forms of loops, against NumPy in float64.

They also run under an emulator of CUDA: `python -m gpu.tiled DEVICE [NAME[:DTYPE...]...]`.
"""

import ctypes
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import yaml
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import opkiln
from gpu.cases import integers, normal
from support import SPECS

SPEC = Path(__file__).with_name("tiled.yaml")
CASES = {}
DTYPES = ("float32", "bfloat16", "float16")


def case(function):
    CASES[function.__name__] = function
    return function


def loader(device, dtypes=DTYPES):
    """Its function builds some ops, for those of their dtypes that are among these."""

    def load(*names, gradients=False):
        texts = (
            path.read_text() for path in (SPEC, *SPECS.rglob("attention.yaml"), *SPECS.rglob("top_k.yaml"))
        )
        specs = [spec for text in texts for spec in yaml.safe_load_all(text) if spec["op"] in names]
        for spec in (spec for spec in specs if "types" in spec):
            spec["types"]["T"] = [dtype for dtype in spec["types"]["T"] if dtype in dtypes] or spec["types"][
                "T"
            ][:1]
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, "ops.yaml")).write_text(yaml.safe_dump_all(specs, sort_keys=False))
            return opkiln.load(path, devices=device, gradients=gradients)

    load.trials = lambda rows: [row for row in rows if np.dtype(row[-1]).name in dtypes]
    return load


def wide(*arrays):
    return (array.astype(float) for array in arrays)


def close(actual, expected, tolerance=None):
    tolerance = tolerance or {"bfloat16": 5e-3, "float16": 6e-4}.get(actual.dtype.name, 3e-6)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    assert_allclose(actual.astype(float), expected, rtol=0, atol=tolerance * scale)


@case
def halves(load):
    gated = load("gated").gated
    # Aligned, ragged, a long sum for a few rows and for many, and enough for large tiles.
    for batch, m, k, n, dtype in load.trials(
        [
            (1, 70, 136, 72, bfloat16),
            (2, 5, 37, 9, np.float16),
            (1, 3, 1096, 136, np.float16),
            (1, 19, 1031, 8, bfloat16),
            (128, 65, 8, 72, bfloat16),
        ]
    ):
        x, gate, up = normal(batch, m, k, dtype=dtype), normal(n, k, dtype=dtype), normal(k, n, dtype=dtype)
        a, b, c = wide(x, gate, up)
        close(gated(x, gate, up), a @ c / (1 + np.exp(-a @ b.T)), 2e-5)


@case
def float32_beside_halves_stays_exact(load):
    ops = load("mixed", "rounded")
    for (dtype,) in load.trials([[bfloat16], [np.float16]]):
        x, w = normal(45, 20) * np.float32(1e-9), normal(11, 45, dtype=dtype)
        x[3, 2] = np.inf
        close(ops.mixed(x, w), (x.astype(float) ** 2).T @ w.astype(float).T, 1e-6)
    a, b = normal(20, 45), normal(45, 11)
    close(ops.rounded(a, b), 2 * a.astype(float) @ b, 1e-3)


@case
def other_operands(load):
    ops = load("bytes_product", "channels_last", "picked_rows")
    for m, k, n in [(20, 80, 24), (3, 1101, 5)]:
        w, x = integers(256, m, k, dtype=np.uint8).view(np.int8), integers(256, k, n, dtype=np.uint8)
        assert_array_equal(ops.bytes_product(w, x, np.uint8(99)), np.int64(w) @ (np.int64(x) - 99))
    x, w = normal(21, 16, dtype=np.float16), normal(3, 16, 8, dtype=np.float16)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x.astype(float), [(1, 1), (0, 0)]), 3, axis=0)
    close(ops.channels_last(x, w), np.einsum("jcq,qcm->jm", windows, w.astype(float)))
    table, at, w = (
        normal(9, 24, dtype=bfloat16),
        integers(9, 30, dtype=np.int32),
        normal(5, 24, dtype=bfloat16),
    )
    close(ops.picked_rows(table, at, w), table[at].astype(float) @ w.astype(float).T)
    at[17] = 9
    with pytest.raises(IndexError, match="index 9 is out of range for axis 0 of table"):
        ops.picked_rows(table, at, w)


@case
def other_terms(load):
    ops = load("min_plus", "nibbles")
    for batch, m, k, n in [(1, 70, 19, 5), (1, 4, 1030, 6), (128, 65, 2, 65), (1, 3, 0, 2)]:
        a, b = normal(batch, m, k), normal(k, n)
        assert_array_equal(ops.min_plus(a, b), (a[..., None] + b).min(-2, initial=np.inf))
    packed, scale, x = integers(256, 7, 80, dtype=np.uint8), normal(7, 5), normal(160, dtype=bfloat16)
    levels = np.stack([packed & 15, packed >> 4], -1).reshape(7, -1) - 8.0
    close(ops.nibbles(packed, scale, x), levels * scale.repeat(32, 1) @ x.astype(float))


def softmax(scores):
    with np.errstate(invalid="ignore"):
        e = np.exp(scores - scores.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True)


def windowed_parts(q, k, window):
    gap = np.subtract.outer(*[np.arange(q.shape[-2])] * 2)
    bent = np.tanh(q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1]))
    return softmax(np.where((gap >= 0) & (gap < window), 3 * bent, -np.inf)), bent


@case
def attention_with_a_window(load):
    windowed = load("windowed").windowed
    for s, d, features, window, dtype in load.trials(
        [
            (150, 24, 40, 40, bfloat16),
            (70, 13, 7, 2**63 - 1, np.float16),
            (150, 19, 70, 40, np.float32),
            (30, 80, 72, 9, bfloat16),
            (20, 8, 136, 5, bfloat16),  # too many features for registers
        ]
    ):
        q, k, v = normal(2, s, d, dtype=dtype), normal(s, d, dtype=dtype), normal(2, s, features, dtype=dtype)
        close(windowed(q, k, v, window=window), windowed_parts(*wide(q, k), window)[0] @ v.astype(float))
    # As written, a row with no key is NaN, and so is zero times a hidden infinity.
    q, v = normal(140, 8, dtype=dtype), normal(140, 2, dtype=dtype)
    assert np.isnan(windowed(q[:9], q[:9], v[:9], window=0)).all()
    v[139, 1] = np.inf
    with np.errstate(invalid="ignore"):
        close(windowed(q, q, v), windowed_parts(*wide(q, q), 40)[0] @ v.astype(float))


@case
def attention_backwards(load):
    windowed = load("windowed", gradients=True).windowed_grad
    for s, d, size, dtype in load.trials(
        [(140, 16, 1, bfloat16), (40, 9, 2e-3, np.float16), (70, 9, 1, np.float32)]
    ):
        arrays = [normal(s + n, d, dtype=dtype)[:s] for n in range(3)] + [
            (normal(s + 3, d)[:s] * size).astype(dtype)
        ]
        q, k, v, seed = wide(*arrays)
        weights, bent = windowed_parts(q, k, 40)
        pull = seed @ v.T
        d_product = (
            weights * (pull - (weights * pull).sum(-1, keepdims=True)) * 3 * (1 - bent**2) / np.sqrt(d)
        )
        for actual, expected in zip(
            windowed(*arrays), (d_product @ k, d_product.T @ q, weights.T @ seed), strict=True
        ):
            close(actual, expected)


@case
def the_librarys_attention(load):
    attention = load("attention").attention
    q, k, v = normal(140, 16, dtype=bfloat16), normal(200, 16, dtype=bfloat16), normal(200, 8, dtype=bfloat16)
    mask = np.zeros((140, 200), bfloat16)
    mask[:, :70] = -np.inf  # padding on the left, so that the first queries see no key
    scores = q.astype(float) @ k.astype(float).T / 4 + mask.astype(float)
    for causal in (False, True):
        weights = softmax(np.where(np.tri(140, 200) + (not causal), scores, -np.inf))
        close(attention(q, k, v, mask, causal=causal), np.nan_to_num(weights) @ v.astype(float))


@case
def linear_recurrences(load):
    decay = load("decay").decay

    def check(keep, x):
        y = x.astype(float)
        for t in range(1, x.shape[1]):
            y[:, t] += keep[:, t] * y[:, t - 1]
        assert_allclose(decay(keep, x), y, rtol=2e-5, atol=2e-5)

    for shape in [(5, 1), (3, 45), (2, 4300)]:
        check(np.tanh(normal(*shape) + 2), normal(*shape))
    # The factors' product overflows long before anything is added.
    x = np.zeros((2, 4300), np.float32)
    x[0, 4250], x[1, 7] = 1, np.inf
    check(np.full_like(x, 2), x)


@case
def time_loops(load):
    diffuse = load("diffuse").diffuse
    for shape in [(3, 50), (2, 40_000)]:
        u = normal(*shape)
        actual, u = diffuse(u), u.astype(float)
        for t in range(3):
            u[:, t + 1 :] += (u[:, t:-1] - u[:, t + 1 :]) / (t + 2)
        close(actual, u)


@case
def time_loops_with_branches(load):
    shuffle = load("shuffle_steps").shuffle_steps
    for m, n, k in [(1, 1, 1), (5, 33, 3)]:
        x, z = normal(m, n), normal(m, k, k, dtype=bfloat16)
        order = np.roll(np.arange(m, dtype=np.int32), 2)
        expected = x.astype(float)
        for t in range(3):
            moved = expected[np.argsort(order)]
            expected = -moved if t % 2 else moved + t
        slope = np.diff(z.astype(float), prepend=z[..., :1].astype(float))
        _, gaps = shuffle(x, order, z)
        close(x, expected)
        assert_allclose(gaps, ((moved[:, :, None, None] - slope[:, None]) ** 2).sum(-1), rtol=1e-5)


@case
def top_k(load):
    best = load("top_k").top_k
    for x in (normal(2, 2500), np.float32([np.arange(600) // 2])):
        values, indices = best(x, k=5)
        assert_array_equal(indices, np.argsort(-x, stable=True)[:, :5])
        assert_array_equal(values, np.take_along_axis(x, indices, 1))


def emulated(name):
    return ctypes.c_uint64.in_dll(ctypes.CDLL("libcuda.so.1"), f"emulated_{name}")


def masked_tiles_are_skipped(load):
    """Only for the emulator, which counts."""
    windowed, q, counts = load("windowed").windowed, normal(512, 16, dtype=bfloat16), []
    for window in (512, 1):
        emulated("products").value = 0
        windowed(q, q, q, window=window)
        counts.append(emulated("products").value)
    # A step takes 16 rows through 64 columns, in 8 instructions and then twice as many for the two parts.
    assert counts == [8 * 24 * steps for steps in (2 + 4 + 6 + 8, 4 * 2)]
    assert emulated("bank_conflicts").value == 0


if __name__ == "__main__":
    device, *names = sys.argv[1:]
    for name in names or CASES:
        name, *dtypes = name.split(":")
        globals()[name](loader(device, dtypes or DTYPES))
    print("passed", len(names or CASES))
