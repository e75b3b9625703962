"""The files that a graph's constants are stored in: raw elements, in row-major order."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy

_ALIGNMENT = 64
_OWN_FILE_BYTES = 1 << 20  # from here on an array has a file to itself, which graphs can share


@dataclass
class WeightFiles:
    """Equal arrays are stored once. The small ones share a file."""

    _contents: list[Any] = field(default_factory=list)
    _paths: dict[int, str] = field(default_factory=dict)
    _places: dict[str, tuple[int, int]] = field(default_factory=dict)
    _shared: int | None = None

    def add(self, array: Any) -> tuple[int, int]:
        """The number of its file, and its offset there."""
        data = raw_bytes(array)
        path = weights_path(data)
        if path not in self._places:
            self._places[path] = (
                self._alone(data, path) if len(data) >= _OWN_FILE_BYTES else self._beside(data)
            )
        return self._places[path]

    def files(self) -> list[tuple[str, Any]]:
        return [(self._paths.get(n) or weights_path(data), data) for n, data in enumerate(self._contents)]

    def _alone(self, data: memoryview, path: str) -> tuple[int, int]:
        self._paths[len(self._contents)] = path
        self._contents.append(data)
        return len(self._contents) - 1, 0

    def _beside(self, data: memoryview) -> tuple[int, int]:
        if self._shared is None:
            self._shared = len(self._contents)
            self._contents.append(bytearray())
        shared = self._contents[self._shared]
        offset = len(shared)
        shared += data
        shared += bytes(_ALIGNMENT - len(data) % _ALIGNMENT if len(data) % _ALIGNMENT or not data else 0)
        return self._shared, offset


def raw_bytes(array: Any) -> memoryview:
    return numpy.ascontiguousarray(array).reshape(-1).view(numpy.uint8).data


def weights_path(data: memoryview | bytearray) -> str:
    """A process keeps a file mapped, so new contents need a new name."""
    return f"weights/{hashlib.sha256(data).hexdigest()[:24]}.bin"
