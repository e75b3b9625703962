"""A call's arguments, checked by the graph itself, and the results put where the caller expects them."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy

from opkiln.cluster.package import Package, settings_of
from opkiln.cluster.placement import KeptTable
from opkiln.cluster.worker import Array, dtype_named
from opkiln.graph.pieces.manifest import Manifest, Variant
from opkiln.ir.expressions import BATCH_SIZE, Expr
from opkiln.ir.program import Attr, SolvedSize
from opkiln.reference import Scalar, as_complex, as_pairs, scalar

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Sizes:
    """The graph's sizes and attrs in one call, and the shape of its `...`."""

    scalars: Mapping[str, Scalar]
    batch: Shape

    def shape(self, axes: Sequence[Expr]) -> Shape:
        lengths = (self.batch if axis == BATCH_SIZE else (int(scalar(axis, self.scalars)),) for axis in axes)
        return tuple(length for group in lengths for length in group)


class Arguments:
    """`inputs` are arrays, kept tables, or None. `settings` are the keywords, with the device."""

    def __init__(self, package: Package, given: Sequence[Any], keywords: Mapping[str, Any]) -> None:
        signature = self.signature = package.generated.signature
        names = [port.name for port in signature.inputs]
        arrays = {name: value for name, value in keywords.items() if name in (*names, "out")}
        overrides = {name: value for name, value in keywords.items() if name not in arrays}
        operation = package.generated(**{**package.settings, **overrides})
        self.settings = settings_of(operation)
        self._given = dict(zip(names, given, strict=False)) | arrays

        # Binding checks all that a call does and gives the outputs, whose pages stay untouched until filled.
        stand_ins = {name: _stand_in(value) for name, value in arrays.items()}
        # The caller's machine need not have the device that the workers use.
        stand_ins |= {"device": "cpu"} if "cpu" in signature.devices else {}
        context = operation.bind(*map(_stand_in, given), **stand_ins)
        self._targets, self._result_type = context.outputs, getattr(package.generated, "Outputs", None)

        self.inputs: dict[str, Any] = {}
        for name, array in zip(names, context.inputs, strict=True):
            is_kept = isinstance(self._given.get(name), KeptTable)
            self.inputs[name] = self._given[name] if is_kept else array if array is None else _native(array)
        self._axis = -1

    def variant(self, manifest: Manifest) -> Variant:
        signature = self.signature
        dtypes = {
            port.dtype: self.inputs[port.name].dtype.name for port in signature.inputs if self._has(port)
        }
        dtypes |= {name: self.settings[name] for name in signature.keyword_types if self.settings[name]}
        choices = {attr.name: self.settings[attr.name] for attr in signature.attrs if attr.choices}
        return next(
            variant
            for variant in manifest.variants
            if variant.choices == choices and all(dtypes.get(n, t) == t for n, t in variant.types.items())
        )

    def _has(self, port: Any) -> bool:
        return self.inputs[port.name] is not None

    def for_pieces(self, manifest: Manifest, variant: Variant) -> tuple[dict[str, Any], Sizes]:
        """The inputs as the graph's nodes see them: with `axis` last, broadcast, and none omitted."""
        ports = self.signature.inputs
        arrays = self._with_axis_last()
        leading = (
            arrays[port.name].shape[: arrays[port.name].ndim + 1 - len(port.shape)]
            for port in ports
            if self._has(port) and _is_batched(port)
        )
        batch = numpy.broadcast_shapes(*leading)
        sizes = Sizes(self._scalars(manifest, arrays, batch), batch)
        for port in ports:
            tensor = variant.values[port.name]
            shape = sizes.shape(tensor.shape)
            if arrays[port.name] is None:
                arrays[port.name] = numpy.array(port.default).astype(dtype_named(tensor.dtype))
            if arrays[port.name].dtype.kind == "c":
                arrays[port.name] = as_pairs(arrays[port.name])
            if arrays[port.name].shape != shape:
                arrays[port.name] = numpy.broadcast_to(arrays[port.name], shape)
        return arrays, sizes

    def _with_axis_last(self) -> dict[str, Any]:
        arrays = dict(self.inputs)
        axis = self.settings["axis"] if self.signature.has_axis else -1
        if axis != -1:
            batched = [port for port in self.signature.inputs if _is_batched(port) and self._has(port)]
            rank = max((arrays[port.name].ndim + 2 - len(port.shape) for port in batched), default=1)
            self._axis = axis if axis < 0 else axis - rank
            arrays |= {port.name: self._moved(port, arrays[port.name]) for port in batched}
        return arrays

    def _place_of_axis(self, port: Any, rank: int) -> int | None:
        """Where the port's own axis is in the caller's array, unless that is last."""
        is_moved = self._axis != -1 and _is_batched(port) and len(port.shape) == 2
        return max(rank + self._axis, 0) if is_moved else None

    def _moved(self, port: Any, array: Array) -> Array:
        place = self._place_of_axis(port, array.ndim)
        return array if place is None else numpy.moveaxis(array, place, -1)

    def _scalars(self, manifest: Manifest, arrays: Mapping[str, Any], batch: Shape) -> dict[str, Scalar]:
        settings = {attr.name: self.settings[attr.name] for attr in self.signature.attrs}
        scalars = {name: value for name, value in settings.items() if isinstance(value, int | float)}
        scalars[BATCH_SIZE.name] = math.prod(batch)
        ranks = {port.name: len(port.shape) - _is_batched(port) for port in self.signature.inputs}
        for binding in manifest.bindings:
            if isinstance(binding, SolvedSize):
                length = arrays[binding.input].shape[binding.axis - ranks[binding.input]]
                factor, offset = (int(scalar(part, scalars)) for part in (binding.factor, binding.offset))
                scalars[binding.name] = (length - offset) // factor
            elif not isinstance(binding, Attr):
                scalars[binding.name] = scalar(binding.value, scalars)
            elif binding.var.name not in scalars and binding.default is not None:
                scalars[binding.var.name] = scalar(binding.default, scalars)
        return scalars

    def deliver(self, results: Mapping[str, Any]) -> Any:
        """Writes every result, updated inputs included. Nothing of the caller's has changed before this."""
        returned = []
        for number, port in enumerate(self.signature.written):
            result = results[port.name]
            target = self._given[port.updates] if port.updates else self._targets[number]
            returned.append(result if isinstance(result, KeptTable) else self._fill(port, target, result))
        shown = returned[: len(self.signature.outputs)]
        return self._result_type(*shown) if self._result_type else shown[0]

    def _fill(self, port: Any, target: Any, result: Array) -> Any:
        """Returns the target, or the part of it that an `at_most` size leaves. An open size has no target."""
        if target is None:
            return numpy.array(result, order="C")
        result = as_complex(result) if "complex" in str(target.dtype) else result
        place = self._place_of_axis(port, result.ndim)
        result = result if place is None else numpy.moveaxis(result, -1, place)
        if tuple(target.shape) != result.shape:
            target = target[tuple(map(slice, result.shape))]
        numpy.asarray(target)[...] = result
        return target


def _is_batched(port: Any) -> bool:
    return bool(port.shape[:1] == ("...",))


def _stand_in(value: Any) -> Any:
    return numpy.empty(value.shape, value.dtype) if isinstance(value, KeptTable) else value


def _native(value: Any) -> Array:
    array = numpy.asarray(value)
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
