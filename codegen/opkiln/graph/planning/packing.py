"""Stores each layer's weights in the order in which its kernel reads them."""

import math
from dataclasses import replace

import numpy

from opkiln.backends.cpu.schedule.panels import PANEL, PANELS_AT_ONCE, is_addressable, panel_subscripts
from opkiln.graph.planning.layers import Layer
from opkiln.graph.planning.region import Region
from opkiln.graph.planning.windows import find_windows, padded_copy
from opkiln.ir.expressions import Cast, Expr, Load, Range
from opkiln.ir.statements import Define
from opkiln.ir.traverse import free_vars
from opkiln.passes.contractions import RESIDENT_BYTES
from opkiln.reference import storage_dtype
from opkiln.spec.dtypes import DType


def pack_weights(layer: Layer, region: Region) -> list[Define] | None:
    if layer.column != layer.define.indices[-1]:
        return None
    copies, data = [], layer.data
    is_scattered = not data.indices or free_vars(data.indices[-1]).isdisjoint(layer.summed)
    if layer.reduction.filters or is_scattered:
        if (windows := find_windows(layer, region)) is not None and data.indices:
            copy, data = padded_copy(layer, windows, region)
            copies.append(copy)
        elif layer.reduction.filters:
            return None
    if not is_addressable(data, layer.reduction.ranges, region.context):
        return None

    # Terms are taken in the order in which the data lies.
    def position(span: Range) -> int:
        return max(
            (axis for axis, index in enumerate(data.indices) if span.var in free_vars(index)), default=-1
        )

    ranges = sorted(layer.reduction.ranges, key=position)
    summed = tuple(span.var for span in ranges)
    array = layer.array(region, (*layer.shared, *summed, layer.column))
    has_rows = not free_vars(data).isdisjoint(set(layer.define.indices) - set(layer.shared))
    is_resident = data.dtype.is_float and array.ndim == 2 and array.nbytes <= RESIDENT_BYTES
    dtype = _narrowest(array) if data.dtype is DType.FLOAT32 and not is_resident else data.dtype
    array = array.astype(storage_dtype(dtype), copy=False)
    indices: tuple[Expr, ...] = (*layer.shared, *summed, layer.column)
    if (has_rows or dtype.is_half) and not is_resident:
        array = in_panels(array, len(layer.shared))
        indices = (*layer.shared, *panel_subscripts(layer.column, summed))
    weights = Load(packed_constant("weight", dtype, array, region), indices, dtype)
    region.note(layer.define.target, "the weights are repacked at build time")
    if dtype.is_half:
        region.note(layer.define.target, f"the weights are stored as {dtype}, which holds them exactly")
    return [*copies, layer.summing(data, Cast(weights, data.dtype) if dtype.is_half else weights, ranges)]


def packed_constant(hint: str, dtype: DType, array: numpy.ndarray, region: Region) -> str:
    tensor = region.new_constant(hint, dtype, array)
    region.tensors[tensor.name] = replace(tensor, is_packed=True)
    return tensor.name


def _narrowest(array: numpy.ndarray) -> DType:
    """Many models are published in 16 bits, and widened on their way to a file."""
    bits = array.view(numpy.uint32)
    used = int(numpy.bitwise_or.reduce(bits, axis=None))
    if not used & 0xFFFF:
        return DType.BFLOAT16
    with numpy.errstate(over="ignore"):
        is_exact = not used & 0x1FFF and numpy.array_equal(array.astype(numpy.float16), array)
    return DType.FLOAT16 if is_exact else DType.FLOAT32


def in_panels(array: numpy.ndarray, shared: int) -> numpy.ndarray:
    """From `[shared, summed, column]` to `[shared, panel, summed, column in panel]`."""
    unit = PANEL * PANELS_AT_ONCE
    padded = numpy.zeros((*array.shape[:-1], math.ceil(array.shape[-1] / unit) * unit), array.dtype)
    padded[..., : array.shape[-1]] = array
    return numpy.moveaxis(padded.reshape(*array.shape[:-1], -1, PANEL), -2, shared)
