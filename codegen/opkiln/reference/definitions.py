"""Definitions and recurrences."""

import math
from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from opkiln.ir.expressions import Reduce, Select
from opkiln.ir.statements import Define
from opkiln.ir.traverse import loads, walk
from opkiln.reference.frames import CHUNK, Frame
from opkiln.reference.machine import Machine
from opkiln.reference.values import Array, Value


def run_definition(define: Define, machine: Machine, sizes: Frame) -> None:
    """The target is allocated already."""
    shape = machine.tensors[define.target].data.shape
    own_reads = [load for load in loads(define.value) if load.tensor == define.target]
    if shape and not own_reads and not any(isinstance(node, Select | Reduce) for node in walk(define.value)):
        _run_in_blocks(define, machine, sizes)
        return

    # Along any other axis, an element reads only its own position, so all positions can go together.
    ordered = [
        axis
        for axis, index in enumerate(define.indices)
        if any(load.indices[axis] != index for load in own_reads)
    ]
    if own_reads:
        machine.unfinished[define.target] = np.ones(shape, bool)

    for lanes, place in _places(shape, ordered):
        machine.spend(lanes)
        indices = {var.name: Value(index) for var, index in zip(define.indices, place, strict=True)}
        value = machine.value(define.value, Frame(lanes, indices, sizes))
        machine.store(define.target, place, value, define.value.dtype)
        if own_reads:
            machine.unfinished[define.target][place] = False
    machine.unfinished.clear()


def _run_in_blocks(define: Define, machine: Machine, sizes: Frame) -> None:
    """Where every element does the same, indices can broadcast against each other, which is much quicker."""
    for block in _blocks(machine.tensors[define.target].data.shape):
        grid = np.ix_(*(np.arange(span.start, span.stop) for span in block))
        lanes = math.prod(index.size for index in grid)
        machine.spend(lanes)
        indices = {var.name: Value(index) for var, index in zip(define.indices, grid, strict=True)}
        value = machine.value(define.value, Frame(lanes, indices, sizes))
        machine.store(define.target, block, value, define.value.dtype)


def _blocks(shape: tuple[int, ...]) -> Iterator[tuple[slice, ...]]:
    """Boxes of at most `CHUNK` elements that cover `shape`."""
    spans: list[list[slice]] = []
    room = CHUNK
    for length in reversed(shape):
        step = max(min(length, room), 1)
        spans.insert(0, [slice(first, min(first + step, length)) for first in range(0, length, step)])
        room //= step
    return product(*spans)


def _places(shape: tuple[int, ...], ordered: Sequence[int]) -> Iterator[tuple[int, tuple[Array, ...]]]:
    """Every element, in row-major order of the `ordered` axes."""
    together = [axis for axis in range(len(shape)) if axis not in ordered]
    extents = [shape[axis] for axis in together]
    total = math.prod(extents)
    for first in range(0, total, CHUNK):
        serial = np.arange(first, min(first + CHUNK, total))
        place = dict(zip(together, np.unravel_index(serial, extents), strict=True)) if together else {}
        for position in product(*(range(shape[axis]) for axis in ordered)):
            place.update((axis, np.array([index])) for axis, index in zip(ordered, position, strict=True))
            yield len(serial), tuple(place[axis] for axis in range(len(shape)))
