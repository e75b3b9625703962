"""Layers whose data is a sliding window with zeros around it, and copies of the data with those zeros."""

from dataclasses import dataclass

import numpy

from opkiln.graph.planning.layers import Layer
from opkiln.graph.planning.layout import moved_last
from opkiln.graph.planning.region import Region
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import all_of, conjuncts, constant, less, maximum, minus, plus
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, TRUE, Expr, Load, Select, Var
from opkiln.ir.facts import slacks
from opkiln.ir.statements import Define
from opkiln.ir.traverse import free_vars


@dataclass(frozen=True)
class Window:
    """An axis of the data that is read at `position * stride + tap * dilation + offset`."""

    axis: int
    position: Var
    stride: int
    tap: Var
    dilation: int
    offset: int


def find_windows(layer: Layer, region: Region) -> list[Window] | None:
    """None unless the filters only keep the windows inside the data, and zeros can stand in for them."""
    windows = [w for axis, index in enumerate(layer.data.indices) if (w := _window(axis, index, layer))]
    shape, bounds = region.tensors[layer.data.tensor].shape, set()
    for window in windows:
        index = Polynomial.of(layer.data.indices[window.axis])
        bounds |= {index, Polynomial.of(shape[window.axis]) - index - 1}
    tests = [slacks(part) for keep in layer.reduction.filters for part in conjuncts(keep)]
    if not all(test and bounds.issuperset(test) for test in tests):
        return None
    plain = [index for axis, index in enumerate(layer.data.indices) if axis not in {w.axis for w in windows}]
    if not all(isinstance(index, Var) for index in plain) or len(set(plain)) < len(plain):
        return None
    return windows if numpy.isfinite(region.constants[layer.weights.tensor]).all() else None


def padded_read(tensor: str, indices: tuple[Expr, ...], windows: list[Window], region: Region) -> Expr:
    """An element of the tensor, or 0 outside it."""
    shape, dtype = region.tensors[tensor].shape, region.tensors[tensor].dtype
    inside = all_of(
        test for w in windows for test in (less(-1, indices[w.axis]), less(indices[w.axis], shape[w.axis]))
    )
    element = Load(tensor, indices, dtype)
    return element if inside == TRUE else Select(inside, element, constant(0, dtype))


def padded_copy(layer: Layer, windows: list[Window], region: Region) -> tuple[Define, Load]:
    """A copy of all that the windows cover, with any summed axis last, and the layer's read of it."""
    define, data, fresh = layer.define, layer.data, region.context.fresh
    extents: dict[Var, Expr] = dict(zip(define.indices, region.tensors[define.target].shape, strict=True))
    extents |= {span.var: span.stop for span in layer.reduction.ranges}
    shape, read = list(region.tensors[data.tensor].shape), list(data.indices)
    own = [BATCH_INDEX if size == BATCH_SIZE else fresh.var("i") for size in shape]
    source: list[Expr] = [*own]
    for w in windows:
        last = (Polynomial.of(extents[w.position]) - 1) * w.stride + (
            Polynomial.of(extents[w.tap]) - 1
        ) * w.dilation
        shape[w.axis] = maximum(last + 1, 0)
        read[w.axis], source[w.axis] = minus(read[w.axis], w.offset), plus(own[w.axis], w.offset)

    channel = max(
        (axis for axis, index in enumerate(data.indices) if index in layer.summed), default=len(own) - 1
    )
    copy = region.new_tensor("padded", data.dtype, moved_last(shape, channel), serving=define.target)
    value = padded_read(data.tensor, tuple(source), windows, region)
    statement = Define(copy.name, (*own[:channel], *own[channel + 1 :], own[channel]), value, define.source)
    return statement, Load(copy.name, moved_last(read, channel), data.dtype)


def _window(axis: int, index: Expr, layer: Layer) -> Window | None:
    value = Polynomial.of(index)
    factors = {atoms[0]: factor for atoms, factor in value.terms if len(atoms) == 1 and factor > 0}
    taps = [var for var in layer.summed if var in factors]
    positions = [var for var in layer.define.indices if var in factors and var != BATCH_INDEX]
    if len(taps) != 1 or len(positions) != 1 or len(value.terms) != 2 + bool(value.offset):
        return None
    others = (free_vars(other) for n, other in enumerate(layer.data.indices) if n != axis)
    if any(not used.isdisjoint((*taps, *positions)) for used in others):
        return None
    return Window(axis, positions[0], factors[positions[0]], taps[0], factors[taps[0]], value.offset)
