"""JAX's arrays. This is imported only once one has been seen, so JAX is loaded already.

Without its 64-bit mode, JAX gives 32 bits wherever 64 are asked for. So they do here, in inputs and results.
"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy

from .abstract_calls import AbstractCall, stand_in
from .gradients import run_directly
from .places import Place
from .signature import Port, Signature

if TYPE_CHECKING:
    from .kernels import Kernels

jax: Any = sys.modules["jax"]

_WEAK_EXAMPLES = {"b": True, "i": 1, "f": 1.0, "c": 1j}


def call(kernels: "Kernels", inputs: Sequence[Any], out: Any, settings: Sequence[Any]) -> Sequence[Any]:
    """A list of the results, which are all new arrays."""
    signature = kernels.signature
    _refuse_what_jax_cannot_do(kernels, out, settings)
    described = [
        _described(signature, port, value) for port, value in zip(signature.inputs, inputs, strict=True)
    ]
    abstract = AbstractCall(kernels, described, settings)
    values = [
        value if isinstance(value, jax.Array) else array
        for value, array in zip(inputs, abstract.converted, strict=True)
    ]

    arrays = [value for value in values if isinstance(value, jax.Array)]
    is_traced = any(isinstance(array, jax.core.Tracer) for array in arrays)
    if not is_traced and (signature.has_final_sizes or all(map(_is_on_host, arrays))):
        return _call_on_host(kernels, abstract, values)
    if any(jax.export.is_symbolic_dim(length) for array in arrays for length in array.shape):
        raise NotImplementedError(f"{signature.name}: JAX's symbolic shapes are not supported")
    if signature.has_final_sizes:
        raise NotImplementedError(
            f"{signature.name}: data decides the size of a result, which JAX cannot trace; "
            "call it outside jit, grad and vmap"
        )
    _check_device(kernels, settings[0], [] if is_traced else arrays)

    from .jax_primitive import call_in_xla

    return call_in_xla(kernels, abstract, values)


def _refuse_what_jax_cannot_do(kernels: "Kernels", out: Any, settings: Sequence[Any]) -> None:
    signature = kernels.signature
    op = signature.name
    if any(target is not None for target in kernels.entries(out)):
        raise TypeError(f"{op}: JAX's arrays never change, so 'out' must be None, but is given")
    if signature.hidden_outputs:
        name = signature.hidden_outputs[0].updates
        raise NotImplementedError(
            f"{op}: it updates '{name}' and does not return it, but JAX's arrays never change; "
            "add the updated value to the graph's outputs"
        )
    for name, value in zip(kernels.keywords, settings, strict=True):
        if isinstance(value, jax.core.Tracer):
            raise ValueError(
                f"{op}: '{name}' must be known while JAX traces, but is traced itself; "
                "name it in static_argnames, or make it an input of the op"
            )


def _described(signature: Signature, port: Port, value: Any) -> Any:
    is_updated = any(output.updates == port.name for output in signature.outputs)
    if not isinstance(value, jax.Array):
        return numpy.array(value) if is_updated and isinstance(value, numpy.ndarray) else value
    if value.weak_type and not value.shape and not is_updated and value.dtype.kind in _WEAK_EXAMPLES:
        return _WEAK_EXAMPLES[value.dtype.kind]  # jit has made this of a Python number
    allowed = signature.types.get(port.dtype, (port.dtype,))
    name = str(value.dtype)
    wide = "complex128" if name == "complex64" else name.replace("32", "64")
    return stand_in(
        wide if name not in allowed and wide in allowed and not jax.config.jax_enable_x64 else name
    )


def _is_on_host(array: Any) -> bool:
    platforms = [device.platform for device in array.devices()]
    return platforms == ["cpu"] and not isinstance(array.sharding, jax.NamedSharding)


def _check_device(kernels: "Kernels", device: Any, arrays: Sequence[Any]) -> None:
    """XLA places the call, so `device` can only agree with it."""
    platforms = {each.platform for array in arrays for each in array.devices()}
    kinds = {
        "cpu" if platform == "cpu" else "cuda" for platform in platforms or {"cpu", jax.default_backend()}
    }
    op, wanted = kernels.signature.name, device and Place.parse(str(device))
    if not kinds & set(kernels.signature.devices):
        kernels.require_built(f"{op}: each array", min(kinds))
    if wanted and wanted.kind not in kinds:
        raise RuntimeError(
            f"{op}: 'device' is '{wanted}', but JAX runs this call on {' or '.join(sorted(kinds))}"
        )


def _call_on_host(kernels: "Kernels", abstract: AbstractCall, values: Sequence[Any]) -> list[Any]:
    """With nothing traced, nothing need be compiled. NumPy sees JAX's memory, and JAX takes the results'."""
    updated = kernels.updated.values()
    arrays = [
        None
        if value is None
        else numpy.array(value, jax.numpy.dtype(dtype), copy=position in updated or None)
        for position, (value, dtype) in enumerate(zip(values, abstract.input_dtypes, strict=True))
    ]
    committed = (value for value in values if isinstance(value, jax.Array) and value.committed)
    device = next(map(_home_of, committed), None)
    return [jax.device_put(each, device) for each in run_directly(kernels, arrays, None, abstract.settings)]


def _home_of(array: Any) -> Any:
    """Where a result goes: whole, to each device of the array's mesh."""
    if isinstance(array.sharding, jax.NamedSharding):
        return jax.NamedSharding(array.sharding.mesh, jax.sharding.PartitionSpec())
    return min(array.devices(), key=lambda each: each.id)
