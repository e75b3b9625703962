"""Reads the tensors of .safetensors, .npy and .npz files. Nothing is ever unpickled."""

import json
import math
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from opkiln.frontend.mistakes import Mistake
from opkiln.reference import Array, storage_dtype
from opkiln.spec.dtypes import DType
from opkiln.spec.suggest import did_you_mean

_SAFETENSORS_DTYPES = {
    "BOOL": DType.BOOL,
    "BF16": DType.BFLOAT16,
    "C64": DType.COMPLEX64,
    **{f"{dtype[0].upper()}{dtype.bits}": dtype for dtype in DType if dtype[0] in "iuf"},
}
_MAX_HEADER_BYTES = 100_000_000  # the format's own limit
_DAMAGE = (ValueError, TypeError, KeyError, EOFError, RecursionError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class WeightsFile:
    """An .npy file has one tensor, and no `keys`."""

    path: Path
    keys: tuple[str, ...] | None
    _read: Callable[[str], Array]

    def read(self, key: str) -> Array:
        """In row-major order and this machine's byte order. It stays mapped if the file has it so."""
        try:
            array = self._read(key)
        except (OSError, *_DAMAGE) as error:
            raise _unreadable(self.path, error) from None
        if array.dtype.kind == "V" and array.dtype.itemsize == 2 and not array.dtype.names:
            array = array.view(storage_dtype(DType.BFLOAT16))  # NumPy saves bfloat16 as plain bytes.
        native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
        return np.require(np.asarray(array), native, ["C_CONTIGUOUS", "ALIGNED"])


def open_weights(path: Path) -> WeightsFile:
    openers = {".safetensors": _safetensors, ".npy": _npy, ".npz": _npz}
    if path.suffix.lower() not in openers:
        raise Mistake(f"`{path.name}` is no file of weights", "use a .safetensors, .npy or .npz file")
    try:
        if not path.is_file():
            names = [each.name for each in path.parent.iterdir()] if path.parent.is_dir() else []
            match = did_you_mean(path.name, names)
            fix = f"did you mean `{match}`?" if match else "correct the path, which is relative to this spec"
            raise Mistake(f"there is no file `{path}`", fix)
        return openers[path.suffix.lower()](path)
    except (OSError, *_DAMAGE) as error:
        raise _unreadable(path, error) from None


def _unreadable(path: Path, error: Exception) -> Mistake:
    if isinstance(error, OSError) and error.strerror:
        return Mistake(f"`{path}` cannot be read: {error.strerror}", "check the file and its permissions")
    message = f"`{path}` is not a whole {path.suffix} file of plain numbers"
    return Mistake(message, "save the weights again; Python objects in a file are never loaded")


def _npy(path: Path) -> WeightsFile:
    array = np.lib.format.open_memmap(path, mode="r")
    return WeightsFile(path, None, lambda _: array)


def _npz(path: Path) -> WeightsFile:
    def read(key: str) -> Array:
        with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as member:
            return np.lib.format.read_array(member, allow_pickle=False)

    with zipfile.ZipFile(path) as archive:
        keys = tuple(name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy"))
    return WeightsFile(path, keys, read)


def _safetensors(path: Path) -> WeightsFile:
    """The safetensors package copies each tensor, and its NumPy side has no bfloat16."""
    data = np.memmap(path, np.uint8, mode="r")
    length = int.from_bytes(data[:8].tobytes(), "little")
    if length > min(_MAX_HEADER_BYTES, len(data) - 8):
        raise ValueError(length)
    header: Mapping[str, Any] = dict(json.loads(data[8 : 8 + length].tobytes()))

    def read(key: str) -> Array:
        entry = header[key]
        if entry["dtype"] not in _SAFETENSORS_DTYPES:
            raise Mistake(f"`{key}` is {entry['dtype']}, which opkiln has no dtype for", "save it as float32")
        dtype = storage_dtype(_SAFETENSORS_DTYPES[entry["dtype"]])
        start, end = entry["data_offsets"]
        if start < 0 or end - start != math.prod(entry["shape"]) * dtype.itemsize:
            raise ValueError(key)
        return np.ndarray(entry["shape"], dtype, data, 8 + length + start)

    return WeightsFile(path, tuple(key for key in header if key != "__metadata__"), read)
