"""Reading a DLPack capsule, without taking it over: it frees the tensor when it ends."""

import ctypes
from typing import NamedTuple

_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_READ_ONLY, _IS_COPY = 1, 2
_MAJOR_VERSION = 1

_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


class Exported(NamedTuple):
    address: int
    ordinal: int
    dtype: str
    shape: list[int]
    strides: list[int] | None
    is_writable: bool


def read_capsule(capsule: object, label: str) -> Exported:
    if _is_named(capsule, b"dltensor_versioned"):
        versioned = _Versioned.from_address(_pointer_in(capsule, b"dltensor_versioned"))
        major, minor = versioned.version
        if major != _MAJOR_VERSION:  # nothing after the deleter need be where it is here
            raise TypeError(f"{label} must be exported with DLPack {_MAJOR_VERSION}, but has {major}.{minor}")
        tensor, flags = versioned.tensor, versioned.flags
    else:
        tensor, flags = _Tensor.from_address(_pointer_in(capsule, b"dltensor")), 0
    dtype = f"{_KINDS.get(tensor.code, 'opaque')}{tensor.bits}".replace("bool8", "bool")
    return Exported(
        address=(tensor.data or 0) + tensor.byte_offset,
        ordinal=tensor.device_id,
        dtype=dtype if tensor.lanes == 1 else f"{dtype}x{tensor.lanes}",
        shape=tensor.shape[: tensor.ndim] if tensor.ndim else [],
        strides=tensor.strides[: tensor.ndim] if tensor.strides else None,
        is_writable=not flags & (_READ_ONLY | _IS_COPY),
    )
