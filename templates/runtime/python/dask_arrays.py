"""Dask's arrays. A call adds a task for each block of `...`, and computes nothing."""

import math
import sys
from collections.abc import Sequence
from operator import getitem
from typing import TYPE_CHECKING, Any

import numpy

from .abstract_calls import AbstractCall, stand_in
from .gradients import run_directly
from .shapes import Axes
from .signature import Port, Shape
from .views import numpy_dtype

if TYPE_CHECKING:
    from .kernels import Kernels
    from .operation import Operation

dask: Any = sys.modules["dask"]


def call(kernels: "Kernels", inputs: Sequence[Any], out: Any, settings: Sequence[Any]) -> Sequence[Any]:
    """A list of the results, which are all lazy."""
    signature = kernels.signature
    _refuse_what_cannot_be_lazy(kernels, out)
    abstract = AbstractCall(kernels, list(map(_described, inputs)), settings)
    values = [
        value if array is None else array for value, array in zip(inputs, abstract.converted, strict=True)
    ]
    shapes = [None if value is None else _known(value.shape) for value in values]
    if kernels.as_gradient and any(None in shape for shape in shapes if shape):
        raise ValueError(
            f"{signature.name}: a gradient needs its arrays' lengths, but some are unknown; "
            "call their .compute_chunk_sizes()"
        )
    results = abstract.result_shapes(shapes)
    axes = Axes(signature, shapes, abstract.settings)

    given = [position for position, value in enumerate(values) if value is not None]
    ports = [signature.inputs[position] for position in given]
    arrays = [
        _with_whole_core(port, values[position], axes) for port, position in zip(ports, given, strict=True)
    ]
    cores = [axes.split(port, shape)[1] for port, shape in zip(signature.outputs, results, strict=True)]
    metas = [
        numpy.empty((0,) * len(shape), numpy_dtype(dtype))
        for shape, dtype in zip(results, abstract.output_dtypes, strict=True)
    ]
    last = (abstract.settings[0], -1, *abstract.settings[2:]) if signature.has_axis else abstract.settings
    task = _Task(kernels.operation, given, last)

    if not signature.not_blockwise:
        lazy = _blockwise(task, ports, arrays, cores, metas)
    elif any(array.npartitions > 1 for array in arrays):
        raise NotImplementedError(
            f"{signature.name}: it cannot run block by block, since {signature.not_blockwise}; "
            "give it arrays of one chunk, with .rechunk(-1)"
        )
    else:
        batches = [axes.split(port, shape)[0] for port, shape in zip(signature.outputs, results, strict=True)]
        lazy = _at_once(
            task, arrays, [(*batch, *core) for batch, core in zip(batches, cores, strict=True)], metas
        )
    return [
        dask.array.moveaxis(array, -1, axes.axis)
        if port.is_batched and port.rank == 1 and axes.axis != -1
        else array
        for port, array in zip(signature.outputs, lazy, strict=True)
    ]


class _Task:
    """Runs the op on blocks of the inputs at the positions `given`. It pickles by its class's name."""

    def __init__(self, operation: "type[Operation]", given: Sequence[int], settings: Sequence[Any]) -> None:
        self._operation, self._given, self._settings = operation, given, settings
        self.__name__ = operation.signature.name

    def __dask_tokenize__(self) -> object:
        return self._operation._kernels.key, self._given, repr(self._settings)

    def __call__(self, *blocks: Any) -> tuple[Any, ...]:
        kernels = self._operation._kernels
        by_position = dict(zip(self._given, blocks, strict=True))
        inputs = [by_position.get(position) for position in range(len(kernels.signature.inputs))]
        return tuple(run_directly(kernels, inputs, None, self._settings))


def _refuse_what_cannot_be_lazy(kernels: "Kernels", out: Any) -> None:
    signature = kernels.signature
    op = signature.name
    if any(target is not None for target in kernels.entries(out)):
        raise TypeError(f"{op}: Dask's arrays are lazy, so 'out' must be None, but is given")
    for position in kernels.updated.values():
        raise NotImplementedError(
            f"{op}: it updates '{signature.inputs[position].name}' in place, but Dask's arrays are lazy; "
            "compute them first"
        )
    if signature.has_final_sizes:
        raise NotImplementedError(
            f"{op}: data decides the size of a result, but Dask's arrays are lazy; compute them first"
        )


def _described(value: Any) -> Any:
    return stand_in(value.dtype.name) if isinstance(value, dask.array.Array) else value


def _known(shape: Sequence[float]) -> Shape:
    return tuple(None if math.isnan(length) else int(length) for length in shape)


def _for_dask(shape: Shape) -> tuple[float, ...]:
    return tuple(math.nan if length is None else length for length in shape)


def _with_whole_core(port: Port, value: Any, axes: Axes) -> Any:
    """With the declared axes last, each in one chunk. So is an axis of length 1, which may be broadcast."""
    array = value if isinstance(value, dask.array.Array) else dask.array.from_array(value, chunks=-1)
    if port.rank == 1 and (place := axes.place(port, array.ndim)) != array.ndim - 1:
        array = dask.array.moveaxis(array, place, -1)
    whole = [axis for axis, length in enumerate(array.shape) if axis >= array.ndim - port.rank or length == 1]
    split = [axis for axis in whole if array.numblocks[axis] > 1]
    return array.rechunk(dict.fromkeys(split, -1)) if split else array


def _blockwise(
    task: _Task, ports: Sequence[Port], arrays: Sequence[Any], cores: Sequence[Shape], metas: Sequence[Any]
) -> Sequence[Any]:
    """The op has checked how lengths relate, so to Dask every declared axis is one of its own.

    `apply_gufunc` would do as much, but fails on lengths that are 0 or unknown.
    """
    ranks = [array.ndim - port.rank for port, array in zip(ports, arrays, strict=True)]
    batch = [f"batch {axis}" for axis in range(max(ranks))]
    operands = []
    for port, array, rank in zip(ports, arrays, ranks, strict=True):
        declared = [f"{port.name}[{axis}]" for axis in range(port.rank)]
        operands += [array, (*batch[len(batch) - rank :], *declared)]
    tuples = dask.array.blockwise(
        task, batch, *operands, concatenate=True, meta=numpy.empty((0,) * len(batch), object)
    )
    results = []
    for output, (core, meta) in enumerate(zip(cores, metas, strict=True)):
        lengths = {f"result[{axis}]": length for axis, length in enumerate(_for_dask(core))}
        results.append(
            dask.array.blockwise(
                getitem, (*batch, *lengths), tuples, batch, output, None, new_axes=lengths, meta=meta
            )
        )
    return results


def _at_once(task: _Task, arrays: Sequence[Any], shapes: Sequence[Shape], metas: Sequence[Any]) -> list[Any]:
    whole = dask.delayed(task, pure=True)(*arrays)
    return [
        dask.array.from_delayed(whole[output], _for_dask(shape), meta=meta)
        for output, (shape, meta) in enumerate(zip(shapes, metas, strict=True))
    ]
