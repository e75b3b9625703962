"""CuPy's arrays, any other that exports CUDA memory, and the package's own."""

import math
import sys
import threading
from collections.abc import Sequence
from typing import Any

import numpy

from .devices import DeviceMemory, Drivers
from .places import Place
from .signature import Array
from .views import ITEM_BYTES, Framework, View, numpy_dtype, packed_strides, require_same_layout

_LEGACY_STREAM = 1  # what both protocols call the default stream
_PER_THREAD_STREAM = 2


class CuPy(Framework):
    def view(self, array: Any, label: str) -> View:
        strides = _element_strides(label, array.shape, array.strides, array.dtype.itemsize)
        place = Place("cuda", array.device.id)
        view = View(array, self, place, array.data.ptr, _dtype_name(array.dtype), array.shape, strides)
        layout = _cupy_layout(array)
        view.refresh = lambda: require_same_layout(label, layout, _cupy_layout(array))
        return view

    def empty(self, shape: Sequence[int], dtype: str, place: Place) -> View:
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(place.ordinal):
            return self.view(cupy.empty(shape, numpy_dtype(dtype)), "a result")

    def stream(self, place: Place) -> int:
        cupy = sys.modules["cupy"]
        with cupy.cuda.Device(place.ordinal):
            return int(cupy.cuda.get_current_stream().ptr)

    def compact(self, part: Any) -> Any:
        with part.device:
            return part.copy()


CUPY = CuPy()


class DeviceArray:
    """A result for inputs of no known framework. `cupy.asarray` and `torch.as_tensor` take it as it is."""

    def __init__(self, view: View, memory: DeviceMemory) -> None:
        self._view = view
        self._memory = memory
        self.shape = view.shape
        self.device = str(view.place)

    @property
    def dtype(self) -> numpy.dtype[Any]:
        dtype: numpy.dtype[Any] = numpy.dtype(numpy_dtype(self._view.dtype))
        return dtype

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        view = self._view
        return {
            "version": 3,
            "data": (0 if 0 in view.shape else view.address, False),
            "typestr": self.dtype.str,
            "shape": view.shape,
            "strides": tuple(stride * ITEM_BYTES[view.dtype] for stride in view.strides),
            "stream": view.framework.stream(view.place) or _LEGACY_STREAM,
        }

    def reshape(self, shape: Sequence[int]) -> "DeviceArray":
        """The same memory, which must be packed."""
        view = self._view
        if view.strides != packed_strides(view.shape) or math.prod(shape) != math.prod(view.shape):
            raise ValueError(f"{self!r} cannot take the shape {tuple(shape)} without a copy")
        return DeviceArray(view.moved(view.address, shape, packed_strides(shape), view.dtype), self._memory)

    def get(self) -> Array:
        """A copy on the host."""
        view = self._view
        start, size = view.span()
        copy = numpy.empty(size, numpy.uint8)
        self._memory.download(copy.ctypes.data, start, size, view.framework.stream(view.place) or 0)
        strides = self.__cuda_array_interface__["strides"]
        return numpy.ndarray(view.shape, self.dtype, copy, view.address - start, strides).copy()

    def __repr__(self) -> str:
        return f"<{self._view.dtype} array of shape {self.shape} on {self.device}>"


class Unframed(Framework):
    """Memory of no known framework, whose work is ordered by one stream. New arrays come from our pool."""

    def __init__(self, drivers: Drivers, stream: int | None = None) -> None:
        self._drivers = drivers
        self._stream = 0 if stream == _LEGACY_STREAM else stream
        self._thread = threading.current_thread() if stream == _PER_THREAD_STREAM else None

    def empty(self, shape: Sequence[int], dtype: str, place: Place) -> View:
        memory = DeviceMemory(self._drivers, place)
        address, keeper = memory.allocate(math.prod(shape) * ITEM_BYTES[dtype], self.stream(place) or 0)
        array = DeviceArray(View(keeper, self, place, address, dtype, shape), memory)
        return View(array, self, place, address, dtype, shape)

    def stream(self, place: Place) -> int | None:
        """No other thread can name a thread's own stream. The default stream keeps in order with it."""
        return 0 if self._thread not in (None, threading.current_thread()) else self._stream

    def part(self, view: View, shape: Sequence[int]) -> DeviceArray:
        corner = view.moved(view.address, shape, view.strides, view.dtype)
        return DeviceArray(corner, DeviceMemory(self._drivers, Place("cuda", view.place.ordinal or 0)))

    def compact(self, part: Any) -> Any:
        return part


def interface_view(array: Any, label: str, drivers: Drivers) -> View:
    """Through `__cuda_array_interface__`, whose stream is the producer's, and whose strides count bytes."""
    interface = array.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError(f"{label} must be a plain array, but has a mask, which would be ignored")
    dtype = array.dtype if isinstance(array, DeviceArray) else numpy.dtype(interface["typestr"])
    shape, strides = interface["shape"], interface.get("strides")
    if strides is not None:
        strides = _element_strides(label, shape, strides, dtype.itemsize)
    address, is_read_only = interface["data"]
    framework = Unframed(drivers, interface.get("stream"))
    place = drivers.locate(0 if 0 in shape else address)
    view = View(array, framework, place, address or 0, _dtype_name(dtype), shape, strides)
    view.is_writable = not is_read_only
    view.loan = array if interface.get("stream") is None else None
    layout = _interface_layout(interface)
    view.refresh = lambda: require_same_layout(
        label, layout, _interface_layout(array.__cuda_array_interface__)
    )
    return view


def dlpack_view(array: Any, label: str, drivers: Drivers) -> View:
    """Through `__dlpack__`, whose stream is ours, and whose strides count elements."""
    from .dlpack import read_capsule

    try:
        capsule = array.__dlpack__(stream=_LEGACY_STREAM, max_version=(1, 0), copy=False)
    except TypeError:  # from before DLPack 1
        capsule = array.__dlpack__(stream=_LEGACY_STREAM)
    found = read_capsule(capsule, label)
    place = Place("cuda", found.ordinal)
    view = View(array, Unframed(drivers, 0), place, found.address, found.dtype, found.shape, found.strides)
    view.is_writable = found.is_writable
    view.loan = (array, capsule)
    return view


def _cupy_layout(array: Any) -> tuple[object, ...]:
    return array.data.ptr, array.shape, array.strides, array.dtype


def _interface_layout(interface: dict[str, Any]) -> list[object]:
    return [interface.get(key) for key in ("data", "shape", "strides", "typestr")]


def _dtype_name(dtype: numpy.dtype[Any]) -> str:
    """No op takes the name of a byte-swapped one."""
    return dtype.name if dtype.isnative else dtype.str


def _element_strides(label: str, shape: Sequence[int], strides: Sequence[int], size: int) -> list[int]:
    size = max(size, 1)
    if 0 not in shape and any(
        length > 1 and step % size for length, step in zip(shape, strides, strict=True)
    ):
        raise ValueError(f"{label} must step by whole elements of {size} bytes, but has strides {strides}")
    return [stride // size for stride in strides]
