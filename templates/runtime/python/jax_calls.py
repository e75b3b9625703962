"""An op as a call of XLA's foreign-function interface, with its rules for `grad` and `vmap`."""

import hashlib
import os
import struct
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy

from .abstract_calls import AbstractCall, stand_in
from .jax_arrays import call, jax
from .jax_sharding import Function, call_sharded, map_sharded, varying_alike
from .shapes import Axes, folded
from .signature import is_inexact

if TYPE_CHECKING:
    from .kernels import Kernels
    from .loader import Package

_MOST_ATTRS = 32  # OK_MAX_ATTRS


def call_in_xla(kernels: "Kernels", abstract: AbstractCall, values: Sequence[Any]) -> list[Any]:
    """`values` are JAX's arrays, NumPy's, and None for each input that is omitted."""
    is_constant = kernels.package.has_gradients and not any(map(is_inexact, abstract.output_dtypes))
    if is_constant:
        values = jax.lax.stop_gradient(list(values))
    # Zeros of different signs are equal, but make different calls.
    function = _function(kernels, abstract.settings, repr(abstract.settings), tuple(abstract.input_dtypes))
    wanted = map(jax.dtypes.canonicalize_dtype, map(jax.numpy.dtype, abstract.input_dtypes))
    pairs = zip(values, wanted, strict=True)
    arrays = [None if value is None else jax.numpy.asarray(value, dtype) for value, dtype in pairs]
    return call_sharded(kernels, abstract.settings, function, arrays)


@lru_cache(maxsize=256)
def _function(
    kernels: "Kernels", settings: tuple[Any, ...], spelling: str, dtypes: tuple[str, ...]
) -> Function:
    """It is kept, so that JAX finds what it has compiled for it."""
    signature, package = kernels.signature, kernels.package
    mapped = _mappable(kernels, settings, dtypes)
    if kernels.gradient is None:
        function = _without_gradient(mapped, package.why_no_gradient(signature.name))
    else:
        function = _with_gradient(kernels, settings, mapped)

    def named(*arrays: Any) -> list[Any]:
        return function(*varying_alike(arrays))

    named.__name__ = signature.name
    jitted: Function = jax.jit(named)
    return jitted


def _without_gradient(function: Function, reason: str) -> Function:
    def refuse(primals: Any, tangents: Any) -> NoReturn:
        raise NotImplementedError(reason)

    guarded = jax.custom_jvp(function)
    guarded.defjvp(refuse)
    return lambda *arrays: guarded(*arrays)


def _with_gradient(kernels: "Kernels", settings: Sequence[Any], function: Function) -> Function:
    name = kernels.signature.name
    once = _without_gradient(function, f"{name}: second derivatives are not supported")

    def backward(arrays: Sequence[Any], seeds: Sequence[Any]) -> tuple[Any, ...]:
        assert kernels.gradient is not None
        return _conjugates(kernels.gradient.of_call(kernels, arrays, _conjugates(seeds), settings, call))

    differentiable = jax.custom_vjp(function)
    differentiable.defvjp(lambda *arrays: (once(*arrays), arrays), backward)
    return lambda *arrays: differentiable(*arrays)


def _conjugates(gradients: Sequence[Any]) -> tuple[Any, ...]:
    """A gradient of `<op>_grad` is `d_real + 1j * d_imag`, and one of JAX is its conjugate."""
    return tuple(each.conj() if each is not None and each.dtype.kind == "c" else each for each in gradients)


def _mappable(kernels: "Kernels", settings: Sequence[Any], dtypes: Sequence[str]) -> Function:
    function = jax.custom_batching.custom_vmap(
        lambda *arrays: _foreign_call(kernels, settings, dtypes, arrays)
    )

    def mapped(is_mapped: Sequence[bool], *arrays: Any) -> list[Any]:
        if whole := folded(kernels, arrays, is_mapped, settings):
            return _mappable(kernels, whole[1], dtypes)(*whole[0])
        rows = {position: array for position, array in enumerate(arrays) if is_mapped[position]}
        return list(jax.lax.map(lambda row: function(*map(row.get, range(len(arrays)), arrays)), rows))

    def rule(size: int, flags: Sequence[bool | None], *arrays: Any) -> tuple[list[Any], list[bool]]:
        is_mapped = list(map(bool, flags))
        results = map_sharded(partial(mapped, is_mapped), arrays, is_mapped)
        return results, [True] * len(results)

    function.def_vmap(rule)
    return lambda *arrays: function(*arrays)


def _foreign_call(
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
    narrowed = [result.astype(jax.dtypes.canonicalize_dtype(result.dtype)) for result in results]
    return varying_alike(narrowed, arrays)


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
