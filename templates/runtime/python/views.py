"""Arrays of any framework, on any device, as an address and a layout."""

import math
import struct
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy

from .places import HOST, Place
from .signature import Array

# In the order of `ok_dtype`.
ITEM_BYTES = {
    "bool": 1,
    **{f"{kind}{8 * size}": size for kind in ("int", "uint") for size in (1, 2, 4, 8)},
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    "complex64": 8,
    "complex128": 16,
}
_DTYPE_CODES = {name: code for code, name in enumerate(ITEM_BYTES)}


class Framework:
    """A kind of array. This one is NumPy's, and others override it."""

    keeps_captured_memory = False  # whether its allocator sets aside what a CUDA graph uses

    def empty(self, shape: Sequence[int], dtype: str, place: Place) -> "View":
        return numpy_view(numpy.empty(shape, numpy_dtype(dtype)))

    def stream(self, place: Place) -> int | None:
        """The CUDA stream that orders work on its arrays now, if there is one."""
        return None

    def part(self, view: "View", shape: Sequence[int]) -> Any:
        """The array's leading corner, in the same memory."""
        return view.owner[*map(slice, shape)]

    def compact(self, part: Any) -> Any:
        return part.copy()

    def mark_written(self, view: "View") -> None:
        """Comes before each run that writes the array."""


NUMPY = Framework()


class View:
    """`owner` is the array itself, and keeps the memory alive. Strides count elements.

    `refresh`, if there is one, comes before each run. With a `loan`, the memory is ours for as long as that
    object lives, and its producer may then reuse it on any stream.
    """

    __slots__ = (
        "address",
        "dtype",
        "framework",
        "is_writable",
        "loan",
        "owner",
        "place",
        "refresh",
        "shape",
        "strides",
    )

    def __init__(
        self,
        owner: Any,
        framework: Framework,
        place: Place,
        address: int,
        dtype: str,
        shape: Sequence[int],
        strides: Sequence[int] | None = None,
    ) -> None:
        self.owner = owner
        self.framework = framework
        self.place = place
        self.address = address
        self.dtype = dtype
        self.shape = tuple(shape)
        self.strides = packed_strides(shape) if strides is None else tuple(strides)
        self.is_writable = True
        self.loan: object = None
        self.refresh: Callable[[], object] | None = None

    @property
    def is_aligned(self) -> bool:
        return self.address % ITEM_BYTES[self.dtype] == 0

    def moved(self, address: int, shape: Sequence[int], strides: Sequence[int], dtype: str) -> "View":
        """Another layout in the same memory."""
        return View(self.owner, self.framework, self.place, address, dtype, shape, strides)

    def span(self) -> tuple[int, int]:
        """The lowest address, and the bytes from there to the end of the highest element."""
        if 0 in self.shape:
            return self.address, 0
        size = ITEM_BYTES[self.dtype]
        reaches = [(length - 1) * step * size for length, step in zip(self.shape, self.strides, strict=True)]
        return self.address + sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + size

    def packed(self) -> bytes:
        """As `read_view` in the binding takes it."""
        words = (_DTYPE_CODES[self.dtype], *self.shape, *self.strides)
        return struct.pack(f"Q{len(words)}q", self.address, *words)

    def footprint(self) -> Array:
        """Plain bytes at the same addresses. Unless they are on the host, reading one would crash."""
        size = ITEM_BYTES[self.dtype]
        if 0 in self.shape:
            return numpy.empty(self.shape, f"V{size}")
        interface = {
            "version": 3,
            "data": (self.address, False),
            "typestr": f"|V{size}",
            "shape": self.shape,
            "strides": tuple(stride * size for stride in self.strides),
        }
        return numpy.asarray(SimpleNamespace(__array_interface__=interface, view=self))


def require_same_layout(label: str, bound: object, current: object) -> None:
    if current != bound:
        raise ValueError(
            f"{label} must keep its memory and shape, and its strides and dtype, once it is bound, "
            "but has not; bind again"
        )


def packed_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def numpy_dtype(name: str) -> Any:
    if name != "bfloat16":
        return name
    import ml_dtypes

    return ml_dtypes.bfloat16


def numpy_view(array: Array) -> View:
    """Of an array that is aligned, and in the machine's byte order."""
    strides = [stride // array.itemsize for stride in array.strides]
    return View(array, NUMPY, HOST, array.ctypes.data, array.dtype.name, array.shape, strides)
