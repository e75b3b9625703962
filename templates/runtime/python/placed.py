"""A call on a device, or on another framework's arrays. All of its memory is allocated here, as views."""

import ctypes
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy

from .arguments import Arguments
from .cuda_arrays import Unframed
from .devices import DeviceMemory, Memory
from .overlap import overlap, same_elements
from .places import HOST, KINDS, Place
from .signature import Array
from .staging import distinct_part, is_plain
from .views import NUMPY, Framework, View, numpy_view

if TYPE_CHECKING:
    from .kernels import Kernels

_ALIGNMENT = 64
_DO_NOT_RUN = -1  # in place of the scratch's size

# What the calls in CUDA graphs allocated or borrowed, by `id`. Nothing tells when a graph is destroyed.
_CAPTURED: dict[int, object] = {}


class PlacedCall:
    """An array that is at the call's place is used as it is. Any other has a stand-in there.

    `_before` and `_after` keep the stand-ins in step around each run, and take its stream.
    """

    def __init__(self, kernels: "Kernels", arguments: Arguments, place: Place, is_deferred: bool) -> None:
        self.place = place
        self.settings = arguments.settings
        self._kernels = kernels
        self._given = arguments.given
        self._memory = Memory() if place == HOST else DeviceMemory(kernels.drivers(), place)
        self._before: list[Callable[[int], object]] = []
        self._after: list[Callable[[int], object]] = []
        self._views = arguments.views
        self._choose_frameworks()
        self._stream = self._framework.stream(place) or 0
        self._record: View | None = None
        self._scratch = (0, 0)
        self._allocated: list[View] = []
        self._loans = [view.loan for view in self._views if view.loan is not None]
        self._bound_stream = self._stream
        self._awaited_streams: set[int] = set()
        # For each output that the last run asked for: its allocations, and what follows the run.
        self._late_outputs: list[tuple[list[View], list[Callable[[int], object]]]] = []

        updated = set(arguments.updated.values())
        inputs = [
            None if array is None else self._placed(array, is_read=True, is_written=position in updated)
            for position, array in enumerate(arguments.arrays)
        ]
        shapes, may_share, can_trim = kernels.plan_views(self._site(), *_packed(inputs), None, *self.settings)
        self._results: list[Any] = [None] * len(shapes)
        late = [k for k, shape in enumerate(shapes) if None in shape and k not in arguments.targets]
        outputs = [
            None if k in late else self._output(arguments, inputs, k, shape, can_trim)
            for k, shape in enumerate(shapes)
        ]
        outputs += [inputs[arguments.updated[k]] for k in range(len(shapes), len(may_share))]
        self._separate_inputs(arguments, inputs, outputs, may_share)

        written = (*self._results, *(arguments.targets[k] for k in range(len(shapes), len(may_share))))
        self._written = [array for array in written if isinstance(array, View)]
        views = dict.fromkeys([*self._views, *self._written])
        self._refreshes = [view.refresh for view in views if view.refresh]
        self._owners = (arguments, inputs, outputs)  # of the memory that is known by its address from here on
        out = [None if k in arguments.updated else view for k, view in enumerate(outputs[: len(shapes)])]
        self._arguments = (*_packed(inputs), tuple(_packed(out)))
        self._reserve(
            kernels.run_views(self._site(scratch=(0, _DO_NOT_RUN)), *self._arguments, *self.settings)
        )
        if is_deferred:
            self._make_record()

        pairs = zip(arguments.values, arguments.arrays, strict=True)
        self.inputs = tuple(v if isinstance(v, numpy.ndarray) or isinstance(a, View) else a for v, a in pairs)
        self.outputs = self._whole = tuple(self._for_caller(k) for k in range(len(shapes)))

    def run(self, settings: Sequence[Any], step_seconds: int = 0) -> Any:
        stream = self._stream = self._framework.stream(self.place) or 0
        for refresh in self._refreshes:
            refresh()
        others = {framework.stream(self.place) for framework in self._other_frameworks} - {None, stream}
        for other in others:
            self._memory.wait(other or 0)
        for view in self._written:
            view.framework.mark_written(view)

        # An allocator reuses a block in the order of the stream that it was for, and a lender on any.
        is_unordered = bool(self._loans) or stream != self._bound_stream
        is_ours_to_keep = is_unordered or not self._framework.keeps_captured_memory
        is_captured = is_ours_to_keep and self._memory.is_capturing(stream)
        if is_unordered and not is_captured:
            self._await_when_dropped(stream)

        for step in self._before:
            step(stream)
        self._late_outputs.clear()
        shapes = self._launch_timed(settings, step_seconds) if step_seconds else self._launch(settings, 0)
        if is_captured:
            _CAPTURED.update({id(each): each for each in (*self._allocated, *self._loans)})
        for step in (*self._after, *(step for _, steps in self._late_outputs for step in steps)):
            step(stream)
        if others:
            self._memory.wait(stream)

        self.outputs = (
            self._whole if shapes is None else tuple(map(self._trimmed, range(len(shapes)), shapes))
        )
        return self._kernels.result(self.outputs)

    def run_once(self) -> Any:
        """With no later run to keep room for, an output that `at_most` trimmed gets memory of its own."""
        self.run(self.settings)
        results = [
            self._result_framework.compact(part) if part is not whole and given is None else part
            for part, whole, given in zip(self.outputs, self._whole, self._given, strict=False)
        ]
        return self._kernels.result(results)

    def check(self) -> None:
        if self._record and isinstance(self._memory, DeviceMemory):
            self._memory.raise_fault(self._record.address, self._stream)

    def _await_when_dropped(self, stream: int) -> None:
        if stream not in self._awaited_streams:
            self._awaited_streams.add(stream)
            held = (self._allocated, self._loans)
            weakref.finalize(self, _wait_holding, self._memory, stream, *held).atexit = False

    def _launch(self, settings: Sequence[Any], step_seconds: int) -> Any:
        """The results' final shapes, if a size is `at_most`."""
        run = self._kernels.run_views
        while isinstance(shapes := run(self._site(step_seconds), *self._arguments, *settings), int):
            self._reserve(shapes)  # an attr has changed how much scratch it takes
        return shapes

    def _launch_timed(self, settings: Sequence[Any], step_seconds: int) -> Any:
        """A graph times its own steps. An op is one step, without the copies around it."""
        self._memory.wait(self._stream)
        started = time.perf_counter()
        shapes = self._launch(settings, step_seconds)
        self._memory.wait(self._stream)
        first = ctypes.c_double.from_address(step_seconds)
        first.value = first.value or time.perf_counter() - started
        return shapes

    def _site(self, step_seconds: int = 0, scratch: tuple[int, int] | None = None) -> tuple[Any, ...]:
        """As `plan_views` in the binding takes it."""
        record = self._record.address if self._record else 0
        device = (KINDS.index(self.place.kind), self.place.ordinal or 0)
        return (*device, self._stream, record, step_seconds, *(scratch or self._scratch), self._late_view)

    def _choose_frameworks(self) -> None:
        """`_framework` allocates at the call's place, and gives the stream. The results may be another's."""
        resident = [view.framework for view in self._views if view.place.agrees_with(self.place)]
        resident.sort(key=lambda each: (isinstance(each, Unframed), each.stream(self.place) is None))
        self._framework: Framework = resident[0] if resident else Unframed(self._kernels.drivers())
        self._other_frameworks = set(resident) - {self._framework}
        self._result_place = self.place if resident else HOST
        self._result_framework = next(iter([*resident, *(view.framework for view in self._views)]), NUMPY)

    # ---- Memory ----

    def _allocate(
        self, framework: Framework, shape: Sequence[int], dtype: str, place: Place, what: str
    ) -> View:
        try:
            self._allocated.append(framework.empty(shape, dtype, place))
        except MemoryError as error:
            message = f"{self._kernels.signature.name}: not enough memory on {place} for {what}"
            raise MemoryError(f"{message}, of shape {tuple(shape)}") from error
        return self._allocated[-1]

    def _empty(self, shape: Sequence[int], dtype: str, what: str) -> View:
        return self._allocate(self._framework, shape, dtype, self.place, what)

    def _reserve(self, size: int) -> None:
        if size:
            # One that is outgrown stays among the allocations, since queued runs may still use it.
            size = max(size, 2 * self._scratch[1])
            block = self._empty([size + _ALIGNMENT], "uint8", "the bytes of its workspace")
            self._scratch = (-(-block.address // _ALIGNMENT) * _ALIGNMENT, size)

    def _make_record(self) -> None:
        if isinstance(self._memory, DeviceMemory):
            self._record = self._empty([self._memory.fault_bytes], "uint8", "a record of faults")
            self._memory.clear(self._record.address, self._memory.fault_bytes, self._stream)
            self._memory.wait(self._stream)  # runs may be on other streams

    # ---- Stand-ins ----

    def _placed(self, array: View | Array, *, is_read: bool, is_written: bool) -> View:
        if not isinstance(array, View):
            if self.place == HOST and is_plain(array):
                return numpy_view(array)
            return self._mirror(array, array.dtype.name, is_read, is_written)
        if array.is_aligned and array.place.agrees_with(self.place):
            return array
        if array.place == HOST:
            return self._mirror(array.footprint(), array.dtype, is_read, is_written)
        if is_written:
            raise ValueError(
                f"{self._kernels.signature.name}: an array that is written on {self.place} must be aligned "
                f"for {array.dtype}, but starts at {array.address:#x}"
            )
        return self._duplicate(array)

    def _mirror(self, array: Array, dtype: str, is_read: bool, is_written: bool) -> View:
        """A packed stand-in for memory of the host. What `array` broadcasts is broadcast again."""
        distinct = distinct_part(array)
        stand_in = self._empty(distinct.shape, dtype, "a copy of an array")
        is_packed = distinct.flags.c_contiguous and distinct.dtype.isnative
        packed = distinct if is_packed else numpy.empty(distinct.shape, distinct.dtype.newbyteorder("="))
        if is_read:
            self._before.append(partial(_send, self._memory, stand_in, packed, distinct))
        if is_written:
            self._after.append(partial(_fetch, self._memory, stand_in, packed, distinct))
        axes = zip(stand_in.strides, distinct.shape, array.shape, strict=True)
        strides = [stride if stored == length else 0 for stride, stored, length in axes]
        return stand_in.moved(stand_in.address, array.shape, strides, dtype)

    def _duplicate(self, view: View) -> View:
        """A stand-in with the same strides, for an array that is already at the call's place."""
        start, size = view.span()
        stand_in = self._empty([size], "uint8", "a copy of an array")
        self._before.append(partial(self._memory.copy, stand_in.address, start, size))
        return stand_in.moved(stand_in.address + view.address - start, view.shape, view.strides, view.dtype)

    def _output(
        self, arguments: Arguments, inputs: Sequence[Any], output: int, shape: Sequence[int], can_trim: bool
    ) -> Any:
        """The view that the kernel writes. The array that the caller gets joins `_results`."""
        result = arguments.targets.get(output)
        if result is None:
            port = arguments.signature.outputs[output]
            dtype = arguments.dtypes.allowed(port)[0]
            result = self._allocate(
                self._result_framework, shape, dtype, self._result_place, f"'{port.name}'"
            )
        self._results[output] = result
        if output in arguments.updated:
            return inputs[arguments.updated[output]]
        # A body with an `at_most` size leaves part of a target alone.
        return self._placed(result, is_read=can_trim and output in arguments.targets, is_written=True)

    def _late_view(self, output: int, shape: Sequence[int]) -> bytes:
        """An output whose shape the run has just decided. A later run makes another."""
        arguments, inputs, _ = self._owners
        allocated, after = len(self._allocated), len(self._after)
        view: View = self._output(arguments, inputs, output, shape, False)
        self._late_outputs.append((self._allocated[allocated:], self._after[after:]))
        del self._allocated[allocated:], self._after[after:]
        self._whole = (*self._whole[:output], self._for_caller(output), *self._whole[output + 1 :])
        return view.packed()

    def _separate_inputs(
        self, arguments: Arguments, inputs: list[Any], outputs: Sequence[Any], may_share: Sequence[int]
    ) -> None:
        """Copies each input that the run would overwrite before it had been read."""
        if self._result_place != self.place:
            return  # every one is a copy already
        for position, view in enumerate(inputs):
            if view is None or position in arguments.updated.values():
                continue
            for output in arguments.targets:
                is_shared = may_share[output] >> position & 1 and same_elements(view, outputs[output])
                if not is_shared and overlap(view, outputs[output]):
                    inputs[position] = self._duplicate(view)
                    break

    # ---- Results ----

    def _for_caller(self, output: int) -> Any:
        result = self._results[output]
        return result.owner if isinstance(result, View) else self._given[output]

    def _trimmed(self, output: int, shape: tuple[int, ...]) -> Any:
        result = self._results[output]
        if shape == result.shape:
            return self._whole[output]
        if any(final > capacity for final, capacity in zip(shape, result.shape, strict=True)):
            signature = self._kernels.signature
            name = signature.outputs[output].name
            raise RuntimeError(f"{signature.name}: '{name}' grew when an at_most size shrank")
        if isinstance(result, View):
            return result.framework.part(result, shape)
        return self._whole[output][*map(slice, shape)]


def _packed(views: Sequence[View | None]) -> list[bytes | None]:
    return [view.packed() if view else None for view in views]


def _wait_holding(memory: Memory, stream: int, *held: object) -> None:
    """A device that has failed tells its next call."""
    with suppress(RuntimeError):
        memory.wait(stream)


def _send(memory: Memory, stand_in: View, packed: Array, original: Array, stream: int) -> None:
    if packed is not original:
        numpy.copyto(packed, original)
    memory.upload(stand_in.address, packed.ctypes.data, packed.nbytes, stream)


def _fetch(memory: Memory, stand_in: View, packed: Array, original: Array, stream: int) -> None:
    memory.download(packed.ctypes.data, stand_in.address, packed.nbytes, stream)
    if packed is not original:
        numpy.copyto(original, packed)
