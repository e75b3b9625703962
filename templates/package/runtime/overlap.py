"""Exact answers to whether arrays share memory."""

from typing import Any

import numpy

from .signature import Array

# The exact problem is NP-complete. Arrays that need more steps than this count as overlapping.
_MOST_STEPS: Any = 1_000_000


def overlap(a: Array, b: Array) -> bool:
    try:
        return bool(numpy.shares_memory(a, b, max_work=_MOST_STEPS))
    except numpy.exceptions.TooHardError:
        return True


def overlaps_itself(array: Array) -> bool:
    """Two indices that reach one element first differ on some axis, and can be shifted to start at 0."""
    while array.ndim and array.size and not array.flags.c_contiguous:
        if overlap(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def same_elements(a: Array, b: Array) -> bool:
    layouts = [(array.ctypes.data, array.shape, array.strides, array.dtype) for array in (a, b)]
    return layouts[0] == layouts[1]
