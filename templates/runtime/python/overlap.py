"""Exact answers to whether arrays share memory."""

from typing import Any

import numpy

from .signature import Array
from .views import View

# The exact problem is NP-complete. Arrays that need more steps than this count as overlapping.
_MOST_STEPS: Any = 1_000_000


def overlap(a: Array | View, b: Array | View) -> bool:
    try:
        return bool(numpy.shares_memory(_addresses(a), _addresses(b), max_work=_MOST_STEPS))
    except numpy.exceptions.TooHardError:
        return True


def overlaps_itself(target: Array | View) -> bool:
    """Two indices that reach one element first differ on some axis, and can be shifted to start at 0."""
    array = _addresses(target)
    while array.ndim and array.size and not array.flags.c_contiguous:
        if overlap(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False


def same_elements(a: Array | View, b: Array | View) -> bool:
    if isinstance(a, View) or isinstance(b, View):
        return isinstance(a, View) and isinstance(b, View) and a.packed() == b.packed()
    layouts = [(array.ctypes.data, array.shape, array.strides, array.dtype) for array in (a, b)]
    return layouts[0] == layouts[1]


def _addresses(array: Array | View) -> Array:
    return array.footprint() if isinstance(array, View) else array
