"""Philox4x32-10 in NumPy, as a reference for `random`."""

import numpy as np


def philox(counter, key):
    """The four output words for a counter of four words and a key of two."""
    a, b, c, d = (np.asarray(word, np.uint64) for word in counter)
    for turn in range(10):
        high_a, low_a = np.divmod(a * 0xD2511F53, 2**32)
        high_c, low_c = np.divmod(c * 0xCD9E8D57, 2**32)
        first, second = (key[0] + turn * 0x9E3779B9) % 2**32, (key[1] + turn * 0xBB67AE85) % 2**32
        a, b, c, d = high_c ^ b ^ first, low_c, high_a ^ d ^ second, low_a
    return a, b, c, d


def uniform(seed, counters):
    """What `random(seed, counter)` gives for each counter."""
    high, low = np.divmod(np.asarray(counters, np.int64).view(np.uint64), 2**32)
    word = philox((low, high, 0, 0), (seed % 2**32, seed % 2**64 // 2**32))[0]
    return (word >> 8).astype(np.float32) / 2**24
