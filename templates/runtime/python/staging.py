"""A call on NumPy arrays and the CPU, with its memory allocated. The slow path runs one once."""

import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy

from .arguments import Arguments
from .overlap import overlap, same_elements
from .places import HOST
from .signature import Array

if TYPE_CHECKING:
    from .kernels import Kernels


class StagedCall:
    """Where kernels cannot use an array as it is, they get a stand-in, which each run keeps in step."""

    place = HOST

    def __init__(self, kernels: "Kernels", arguments: Arguments) -> None:
        self.settings = arguments.settings
        self._kernels = kernels
        self._given = arguments.given
        self._updated = arguments.updated
        self._copies_in: list[tuple[Array, Array]] = []
        self._copies_out: list[tuple[Array, Array]] = []

        arrays: Sequence[Any] = arguments.arrays
        shown = len(kernels.signature.outputs)
        self._inputs = [array if is_plain(array) else self._stand_in(array) for array in arrays]
        out = self._stage_targets(arguments.targets)[:shown]
        self._outputs, may_share, self._scratch = kernels.prepare(*self._inputs, out, *self.settings)
        self._separate_inputs(may_share)

        self._arguments = (*self._inputs, self._outputs[:shown])
        pairs = zip(arguments.values, arrays, strict=True)
        self.inputs = tuple(value if isinstance(value, numpy.ndarray) else array for value, array in pairs)
        self.outputs = self._for_caller(self._outputs[:shown])
        self._is_direct = not self._copies_in and all(map(operator.is_, self.outputs, self._outputs))

    def run(self, settings: Sequence[Any], step_seconds: int = 0) -> Any:
        kernels = self._kernels
        if self._is_direct:
            results = kernels.run(self._scratch, step_seconds, *self._arguments, *settings)
            self.outputs = tuple(results) if kernels.output_type else (results,)
            return results

        for stand_in, original in self._copies_in:
            numpy.copyto(stand_in, original)
        results = kernels.run(self._scratch, step_seconds, *self._arguments, *settings)
        for original, stand_in in self._copies_out:
            numpy.copyto(original, stand_in)
        self.outputs = self._for_caller(results if kernels.output_type else (results,))
        return kernels.result(self.outputs)

    def run_once(self) -> Any:
        """With no later run to keep room for, an output that `at_most` trimmed gets memory of its own."""
        self.run(self.settings)
        pairs = zip(self.outputs, self._given, strict=False)
        return self._kernels.result(
            [a.copy() if given is None and a.base is not None else a for a, given in pairs]
        )

    def check(self) -> None:
        """Nothing is deferred on the CPU."""

    def _stand_in(self, array: Any) -> Array:
        """What `array` broadcasts is broadcast again, and not stored."""
        distinct = distinct_part(array)
        copy = numpy.empty(distinct.shape, array.dtype.newbyteorder("="))
        self._copies_in.append((copy, distinct))
        return copy if copy.shape == array.shape else numpy.broadcast_to(copy, array.shape)

    def _stage_targets(self, targets: dict[int, Any]) -> tuple[Array | None, ...]:
        staged: list[Any] = [None] * len(self._given)
        for output, target in targets.items():
            if output in self._updated:
                staged[output] = self._inputs[self._updated[output]]
            else:
                # It starts as a copy, since a body with an `at_most` size leaves part of it alone.
                staged[output] = target if is_plain(target) else self._stand_in(target)
            if staged[output] is not target:
                self._copies_out.append((target, staged[output]))
        return tuple(staged)

    def _separate_inputs(self, may_share: Sequence[int]) -> None:
        """Copies each input that the run would overwrite before it had been read."""
        for position, array in enumerate(self._inputs):
            if array is None or position in self._updated.values():
                continue
            for target, given, shareable in zip(self._outputs, self._given, may_share, strict=True):
                if given is None or (shareable >> position & 1 and same_elements(array, target)):
                    continue
                if overlap(array, target):
                    self._inputs[position] = self._stand_in(array)
                    break

    def _for_caller(self, results: Sequence[Array]) -> tuple[Array, ...]:
        """Results as the caller's own objects, or as the parts of them that `at_most` sizes leave."""
        arrays = []
        for result, given in zip(results, self._given, strict=False):
            if given is None:
                arrays.append(result)
            else:
                arrays.append(given if given.shape == result.shape else given[*map(slice, result.shape)])
        return tuple(arrays)


def is_plain(array: Array | None) -> bool:
    if array is None:
        return True
    # NumPy aligns a complex number only as its parts.
    has_half_steps = array.dtype.kind == "c" and any(stride % array.itemsize for stride in array.strides)
    return array.flags.aligned and array.dtype.isnative and not has_half_steps


def distinct_part(array: Array) -> Array:
    """`array`, with one position along each axis that it broadcasts."""
    return array[*(slice(None if stride or not array.size else 1) for stride in array.strides), ...]
