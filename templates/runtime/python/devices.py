"""One call's access to the memory of the device that it runs on."""

import ctypes
from typing import Any

from .places import KINDS, Place

_ERRORS = (None, ValueError, IndexError, MemoryError, RuntimeError)  # by `ok_status`


class Drivers:
    """The functions of `devices/device.h` in a package's library, which fail in the name of `op`."""

    def __init__(self, ffi: Any, calls: Any, op: str) -> None:
        self.ffi = ffi
        self.calls = calls
        self.op = op

    def pointer(self, address: int) -> Any:
        return self.ffi.cast("void *", address)

    def checked(self, function: Any, *arguments: Any) -> None:
        error = self.ffi.new("ok_error *")
        if kind := _ERRORS[function(*arguments, error)]:
            message = self.ffi.string(error.message).decode(errors="replace")
            raise kind(message if message.startswith(f"{self.op}:") else f"{self.op}: {message}")

    def locate(self, address: int) -> Place:
        """The CUDA device that holds `address`. An empty array has none, and may be anywhere."""
        if not address:
            return Place("cuda")
        ordinal = self.ffi.new("int32_t *")
        self.checked(self.calls.locate, KINDS.index("cuda"), self.pointer(address), ordinal)
        return Place("cuda", ordinal[0])


class Memory:
    """The host's. All addresses and streams are integers."""

    def upload(self, to: int, source: int, size: int, stream: int) -> None:
        ctypes.memmove(to, source, size)

    def download(self, to: int, source: int, size: int, stream: int) -> None:
        ctypes.memmove(to, source, size)

    def copy(self, to: int, source: int, size: int, stream: int) -> None:
        ctypes.memmove(to, source, size)

    def wait(self, stream: int) -> None:
        """Returns once the work that is queued on `stream` is done."""

    def is_capturing(self, stream: int) -> bool:
        """Whether work on `stream` is being recorded into a CUDA graph."""
        return False


class DeviceMemory(Memory):
    def __init__(self, drivers: Drivers, place: Place) -> None:
        self._drivers = drivers
        self._calls = drivers.calls
        opened = drivers.ffi.new("ok_device **")
        drivers.checked(self._calls.open, KINDS.index(place.kind), place.ordinal, opened)
        self._device = opened[0]
        self.fault_bytes: int = self._calls.fault_bytes

    def allocate(self, size: int, stream: int) -> tuple[int, object]:
        """An address, and an object whose end gives the block back."""
        ffi, device, release = self._drivers.ffi, self._device, self._calls.release
        address, queue = ffi.new("void **"), self._drivers.pointer(stream)
        self._drivers.checked(self._calls.allocate, device, min(size, 2**63), queue, address)
        keeper = ffi.gc(address[0], lambda block: release(device, block, queue))
        return int(ffi.cast("uintptr_t", address[0])), keeper

    def upload(self, to: int, source: int, size: int, stream: int) -> None:
        self._move(self._calls.upload, to, source, size, stream)

    def download(self, to: int, source: int, size: int, stream: int) -> None:
        self._move(self._calls.download, to, source, size, stream)

    def copy(self, to: int, source: int, size: int, stream: int) -> None:
        self._move(self._calls.copy, to, source, size, stream)

    def clear(self, address: int, size: int, stream: int) -> None:
        pointer = self._drivers.pointer
        self._drivers.checked(self._calls.clear, self._device, pointer(address), size, pointer(stream))

    def wait(self, stream: int) -> None:
        self._drivers.checked(self._calls.wait, self._device, self._drivers.pointer(stream))

    def is_capturing(self, stream: int) -> bool:
        if not stream:
            return False
        answer = self._drivers.ffi.new("_Bool *")
        self._drivers.checked(self._calls.is_capturing, self._device, self._drivers.pointer(stream), answer)
        return bool(answer[0])

    def raise_fault(self, record: int, stream: int) -> None:
        """Waits for `stream`, and raises what the record holds, if anything."""
        pointer = self._drivers.pointer
        self._drivers.checked(self._calls.read_fault, self._device, pointer(record), pointer(stream))

    def _move(self, function: Any, to: int, source: int, size: int, stream: int) -> None:
        pointer = self._drivers.pointer
        self._drivers.checked(function, self._device, pointer(to), pointer(source), size, pointer(stream))
