"""Each kind of schedule against NumPy, at the smallest sizes that reach all its paths.

They are plain functions, since they also run under an interpreter of OpenCL and an emulator of CUDA:
`python -m gpu.cases DEVICE [NAME...]`.
"""

import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import opkiln

SPEC = Path(__file__).with_name("ops.yaml")
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def integers(high, *shape, dtype=np.int64):
    return np.random.default_rng(shape).integers(high, size=shape, dtype=dtype)


def close(actual, expected):
    tolerance = 2e-3 if actual.dtype == np.float16 else 2e-5
    assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * np.abs(expected).max(initial=0))


@case
def maps(ops):
    pairs = [
        (normal(37), normal(37)[::-1]),
        (normal(38)[1:], normal(1)),
        (normal(5, 7), normal(7)),
        (normal(3, 8), normal(3, 8)),  # dense
        (normal(3, 4, 8), normal(4, 1)),
        (normal(2, 1, 3, 1, 2), normal(3, 1, 5, 1)),  # too many axes to fold, so these are copied
        (normal(43, dtype=np.float16), normal(2, 43, dtype=np.float16)),
        (normal(0, 3), normal(3)),
    ]
    for a, b in pairs:
        close(ops.blend(a, b), 0.5 * a.astype(float) + b)
    for width in (1, 5, 23):
        u = normal(3, width + 2)
        close(ops.smooth(u), u[:, :-2] + 2 * u[:, 1:-1] + u[:, 2:])


@case
def rows(ops):
    # One thread, part of a warp, the same but dense, several warps, and more than registers hold.
    for shape in [(5, 3), (9, 50), (3, 40), (2, 1030), (1, 8300)]:
        x, gain = normal(*shape), normal(shape[-1])
        e = np.exp(x.astype(float))
        close(ops.normalize(x, gain), e / e.sum(-1, keepdims=True) * gain)
    x = normal(5, 150)
    close(ops.mirrored(x), np.exp(x) - np.exp(x[:, ::-1]))


@case
def split_reductions(ops):
    for shape in [(3, 300), (1, 9000)]:
        x = integers(1000, *shape).astype(float)
        assert_array_equal(ops.peak(x), x.argmax(-1))
    for shape in [(20, 9), (600, 6)]:
        x = normal(*shape)
        close(ops.column_sums(x), x.sum(0, dtype=float))


@case
def contractions(ops):
    a, b = normal(66, 19), normal(19, 5)
    close(ops.product(a, b), a.astype(float) @ b)
    x, w, bias = normal(2, 3, 16), normal(7, 16), normal(7)
    close(ops.dense(x, w, bias), np.maximum(x.astype(float) @ w.T + bias, 0))
    x, w = normal(2, 9), normal(3, 2, 5)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (2, 2)]), 5, axis=1)
    close(ops.convolve(x, w), np.einsum("cjq,mcq->mj", windows, w))
    a, b = normal(4, 5), normal(6, 5)
    close(ops.distances(a, b), (np.abs(a[:, None] - b) + 1).sum(-1))


@case
def scans(ops):
    for shape in [(5, 1), (3, 45), (1, 2100), (1, 16500)]:
        x = integers(100, *shape)
        assert_array_equal(ops.running_sum(x), x.cumsum(-1) + 7)


@case
def gathers(ops):
    table, lengths = normal(20, 10), integers(5, 30, dtype=np.int32)
    at = integers(20, lengths.sum(), dtype=np.int32)
    expected = [table[segment].sum(0) for segment in np.split(at, lengths.cumsum()[:-1])]
    close(ops.segment_sums(table, at, lengths), np.array(expected))


@case
def scatters(ops):
    at, added = integers(4, 70), normal(70, 6)
    sums, tops, decayed = normal(4, 6), np.zeros(4, np.int64), normal(4, 6)
    expected_sums, expected_tops, expected_decayed = sums.astype(float), tops.copy(), decayed.copy()
    np.add.at(expected_sums, at, added)
    np.maximum.at(expected_tops, at, np.arange(70))
    for row, values in zip(at, added, strict=True):
        expected_decayed[row] = 0.5 * expected_decayed[row] + values
    ops.scatter(sums, tops, at, added)
    ops.decay_rows(decayed, at, added)
    close(sums, expected_sums)
    assert_array_equal(tops, expected_tops)
    assert_array_equal(decayed, expected_decayed)


@case
def sequential_loops(ops):
    h, w = normal(3, 18), normal(18, 18) / 4
    actual = ops.iterate(h, w)
    for _ in range(3):
        h = np.tanh(h @ w.T)
    close(actual, h)


@case
def passthrough(ops):
    x, seen = normal(11, 6).T, np.zeros(22, np.int32)
    result = ops.positives(x, seen[::2], scale=3, mode="negated")
    assert_array_equal(result.y, -3 * x)
    assert_array_equal(result.first, x[0][x[0] > 0])
    assert seen.tolist() == [1, 0] * 11


def large_products(ops):
    """Large enough for cuBLAS."""
    a, b = normal(2, 130, 120), normal(120, 140)
    for left, right in [(a, b), (a.astype(np.float16), b.astype(np.float16))]:
        close(ops.product(left, right), left.astype(float) @ right)
    bias = normal(140)
    close(ops.dense(a, b.T, bias), np.maximum(a.astype(float) @ b + bias, 0))


class Lent:
    """An array as the emulator's own memory. One from the host would be packed on its way there."""

    def __init__(self, array, stream=None):
        self.array = array
        self.__cuda_array_interface__ = array.__array_interface__ | {"stream": stream}


def streams(ops):
    """Only for the emulator, whose cuBLAS complains if two streams share a handle."""
    a, b = normal(2, 130, 120), normal(120, 140)
    for stream in (5, 6, 5):
        close(ops.product(Lent(a, stream), Lent(b, stream)).get(), a.astype(float) @ b)


def subnormal_sums(ops):
    """Only for the emulator, which flushes as CUDA does. An OpenCL device need not have subnormal numbers."""
    sums, added = np.float32([[1e-40, 1e-40, 2e-38, 1e-40]]), np.float32([[1e-40, 0, -1.5e-38, 1]])
    expected = sums + added
    ops.scatter(sums, np.zeros(1, np.int64), np.int64([0]), added)
    assert_array_equal(sums, expected)


def strides(ops):
    """Only for the emulator."""

    def call(op, *arrays, shape, dtype=np.float32):
        out = np.zeros([2 * length + 1 for length in reversed(shape)], dtype).T
        out = out[tuple(slice(1, None, 2) for _ in shape)]
        op(*map(Lent, arrays), out=Lent(out))
        return out

    cube = normal(4, 5, 3, 6, 9)
    pairs = [
        (normal(38)[1:], normal(37)[::-1]),
        (cube[0, 0, :, ::2], cube[1, ::-2, 0, :3]),
        (cube.T, cube.T[::-1]),
    ]
    for a, b in pairs:
        close(call(ops.blend, a, b, shape=a.shape), 0.5 * a + b)
    x, gain = normal(50, 3, 4).T, normal(100)[::2]
    close(call(ops.normalize, x, gain, shape=x.shape), np.exp(x) / np.exp(x).sum(-1, keepdims=True) * gain)
    x = normal(70, 5, dtype=float).T
    assert_array_equal(call(ops.peak, x, shape=(5,), dtype=np.int64), x.argmax(-1))
    x = integers(9, 30, 4)[::-1].T
    assert_array_equal(call(ops.running_sum, x, shape=x.shape, dtype=np.int64), x.cumsum(-1) + 7)
    a, b = normal(7, 5, 2).T, normal(14, 3)[::2]
    close(call(ops.product, a, b, shape=(2, 5, 3)), a @ b)
    a, b = normal(150, 200).T, normal(150, 150)[:, :145]
    close(ops.product(Lent(a), Lent(b)).get(), a @ b)

    x, seen = normal(11, 6).T, np.zeros(22, np.int32)
    assert_array_equal(ops.positives(Lent(x), Lent(seen[::2])).y.get(), 2 * x)
    assert seen.tolist() == [1, 0] * 11


def nearly_dense(ops):
    """Arrays in the device's own memory that are dense, and that fall short of it in each way."""
    x, gain = normal(6, 32), normal(32)
    assert x.ctypes.data % 16 == gain.ctypes.data % 16 == 0
    flat = x.ravel()
    views = [x, x[:, :8], x[::-1, 4:12], x[:, 1:9], x[:, :7], x[:, ::2], flat[:180].reshape(6, 30)[:, :8]]
    for view in [*views, x.reshape(2, 3, 32)[:, :2]]:
        own, e = gain[: view.shape[-1]], np.exp(view.astype(float))
        close(ops.normalize(Lent(view), Lent(own)).get(), e / e.sum(-1, keepdims=True) * own)
        close(ops.blend(Lent(view), Lent(view)).get(), 1.5 * view)
    for view in views:
        close(ops.column_sums(Lent(view)).get(), view.sum(0, dtype=float))


def faults(ops):
    """Not under the interpreter, which takes the fault record's lock for a race."""
    at = np.array([0, 1, 9, 2, 8] * 60)
    try:
        ops.scatter(normal(4, 2), np.zeros(4, np.int64), at, normal(300, 2))
    except IndexError as error:
        assert str(error).startswith("scatter: index 9 is out of range for axis 0 of sums, whose size is 4 (")
    else:
        raise AssertionError("no fault was reported")


if __name__ == "__main__":
    device, *names = sys.argv[1:]
    package = opkiln.load(SPEC, devices=device)
    names = names or list(CASES)
    for name in names:
        globals()[name](package)
    print("passed", len(names))
