"""An op as a call of XLA's foreign-function interface."""

import hashlib
import os
import struct
from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy

from .abstract_calls import AbstractCall, stand_in
from .jax_arrays import jax
from .shapes import Axes

if TYPE_CHECKING:
    from .kernels import Kernels
    from .loader import Package

_MOST_ATTRS = 32  # OK_MAX_ATTRS


def foreign_call(
    kernels: "Kernels", settings: Sequence[Any], dtypes: Sequence[str], arrays: Sequence[Any]
) -> list[Any]:
    signature = kernels.signature
    described = [
        None if array is None else stand_in(dtype) for array, dtype in zip(arrays, dtypes, strict=True)
    ]
    abstract = AbstractCall(kernels, described, settings)
    shapes = [None if array is None else array.shape for array in arrays]
    given = [position for position, array in enumerate(arrays) if array is not None]
    pairs = zip(abstract.result_shapes(shapes), abstract.output_dtypes, strict=True)
    target, key = _registered(kernels.package, signature.devices)

    with jax.enable_x64(True):
        foreign = jax.ffi.ffi_call(
            target,
            [jax.ShapeDtypeStruct(shape, jax.numpy.dtype(dtype)) for shape, dtype in pairs],
            input_output_aliases={given.index(input): output for output, input in kernels.updated.items()},
        )
        operands = [arrays[position].astype(dtypes[position]) for position in given]
        results = foreign(*operands, call=_request(kernels, abstract, shapes, key), op=signature.name)
    return [result.astype(jax.dtypes.canonicalize_dtype(result.dtype)) for result in results]


def _request(kernels: "Kernels", abstract: AbstractCall, shapes: Sequence[Any], library: int) -> Any:
    """An `xla_request` of `binding/xla.h`."""
    signature = kernels.signature
    named = dict(zip(kernels.keywords, abstract.settings, strict=True))
    attrs = [attr for attr in signature.attrs if not attr.choices]
    layout = "".join("d" if attr.type == "float" else "q" for attr in attrs)
    omitted = sum(1 << position for position, shape in enumerate(shapes) if shape is None)
    words = struct.pack(
        f"4q{layout}{8 * (_MOST_ATTRS - len(attrs))}x",
        library,
        abstract.kernel_number(),
        sum(1 << slot for slot, attr in enumerate(attrs) if named[attr.name] is not None),
        Axes(signature, shapes, abstract.settings).axis,
        *(0 if named[attr.name] is None else named[attr.name] for attr in attrs),
    )
    return numpy.frombuffer(words + omitted.to_bytes(-(-len(shapes) // 64) * 8, "little"), numpy.int64)


@cache
def _registered(package: "Package", devices: tuple[str, ...]) -> tuple[str, int]:
    """The name of the package's handlers, and the key of its library.

    XLA refuses two handlers of one name, and two copies of a package have two. So the name is the copy's.
    """
    name = hashlib.sha256(os.fsencode(package.folder) + package.digest.encode()).hexdigest()[:15]
    on_cpu, on_cuda = package.binding.xla_handlers(package.library, int(name, 16))
    for kind, platform, handler in (("cpu", "cpu", on_cpu), ("cuda", "CUDA", on_cuda)):
        if kind in devices:
            jax.ffi.register_ffi_target(f"opkiln_{name}", handler, platform=platform)
    return f"opkiln_{name}", int(name, 16)
