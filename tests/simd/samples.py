"""Inputs for the tests, and exact comparison."""

import numpy as np


def edges(dtype):
    """The values at which functions of this type go wrong."""
    if dtype.kind != "f":
        info = np.iinfo(dtype)
        small = [0, 1, 2, 3, 7, 100, info.bits - 1, info.bits, info.bits + 1]
        values = {*small, *(-value for value in small), info.min, info.min + 1, info.max - 1, info.max}
        return np.array(sorted(value for value in values if value >= info.min), dtype)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 1e-8, 0.1, 0.5, 1, 1.5, 2, 2.5, 3, 7, 89, 100]
    sizes = np.array([*sizes, 1e4, 2.0**info.nmant + 1, 1e30, info.max, np.inf, np.nan], dtype)
    return np.concatenate([sizes, -sizes])


def scattered(dtype, count, seed=0):
    """A third each of any bits at all, of many magnitudes, and of small values."""
    random = np.random.default_rng(seed)
    bits = np.frombuffer(random.bytes(count // 3 * dtype.itemsize), dtype)
    if dtype.kind == "f":
        bits = np.where(np.isnan(bits), np.nan, bits)  # libm treats signalling NaNs apart
        spread = random.normal(size=count // 3) * 2.0 ** random.uniform(-12, 22, count // 3)
    else:
        spread = bits >> random.integers(0, 8 * dtype.itemsize, count // 3).astype(dtype)
    small = random.normal(size=count // 3) * 3
    small = small if dtype.kind == "f" else small.astype(np.int64)
    return random.permutation(np.concatenate([bits, spread.astype(dtype), small.astype(dtype)]))


def singles(dtype, count=3000):
    return np.concatenate([edges(dtype), scattered(dtype, count)])


def pairs(dtype, count=3000):
    grids = np.meshgrid(edges(dtype), edges(dtype))
    return [np.concatenate([grid.ravel(), scattered(dtype, count, seed)]) for seed, grid in enumerate(grids)]


def assert_same(actual, expected, type, *inputs):
    """Equal, in the sign of zero too. All NaNs are alike."""
    expected = np.asarray(expected, actual.dtype)
    same = actual == expected
    if actual.dtype.kind == "f":
        same = same & (np.signbit(actual) == np.signbit(expected)) | np.isnan(actual) & np.isnan(expected)
    wrong = np.flatnonzero(~same)[:5]
    assert same.all(), f"{type} of {[x[wrong] for x in inputs]} gave {actual[wrong]}, not {expected[wrong]}"
