"""The same values, lying differently in memory."""

from random import Random

import numpy as np

from opkiln.reference import Array


def packed(array: Array) -> Array:
    return array.copy(order="C")


def strided(array: Array, random: Random) -> Array:
    """A view into a larger array, with its axes permuted, padded, reversed or stepped.

    What lies around it is NaN, or a large integer, so that a stray read shows in the result.
    """
    if array.ndim == 0 or array.size == 0:
        return packed(array)
    if 0 in array.strides:
        return array
    order = list(range(array.ndim))
    if random.random() < 0.5:
        random.shuffle(order)
    steps = [random.choice([1, 1, 1, 2, -1]) for _ in order]
    margins = [random.choice([0, 0, 1, 3]) if array.shape[axis] > 2 else 0 for axis in order]

    lengths = [array.shape[axis] * abs(step) + m for axis, step, m in zip(order, steps, margins, strict=True)]
    surround = np.full(lengths, 111 if array.dtype.kind in "biu" else np.nan, array.dtype)
    inside = surround[tuple(slice(margin, None) for margin in margins)]
    view = inside[tuple(slice(None, None, step) for step in steps)].transpose(np.argsort(order))
    view[...] = array
    return view
