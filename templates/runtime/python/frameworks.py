"""Telling whose array a value is. No framework is ever imported here: its arrays show that it is loaded."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy

from .views import View

if TYPE_CHECKING:
    from .kernels import Kernels

_USUAL = (numpy.ndarray, numpy.generic, type(None), int, float, list, tuple)
_BY_CLASS = {
    ("torch", "Tensor"): "torch",
    ("torch", "Proxy"): "proxy",  # it has every attribute, so it would pass for CUDA memory
    ("cupy", "ndarray"): "cupy",
    ("dask", "Array"): "dask",
}
FUNCTIONAL = {"jax": "JAX", "dask": "Dask"}  # their arrays are values, and need not have memory
_JAX_MODULES = ("jax", "jaxlib")
_DLPACK_CUDA = (2, 13)  # plain and managed


def framework_of(value: Any) -> str | None:
    """A framework's name; `interface` or `dlpack` for other CUDA memory; None for what is left to NumPy."""
    if isinstance(value, _USUAL):
        return None
    if known := _framework_of_class(value.__class__):
        return known
    if hasattr(value, "__cuda_array_interface__"):
        return "interface"
    if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in _DLPACK_CUDA:
        return "dlpack"
    return None


@lru_cache(maxsize=64)
def _framework_of_class(kind: type) -> str | None:
    for base in kind.__mro__:
        package = str(base.__module__).partition(".")[0]
        if package in _JAX_MODULES:
            return "jax"
        if (package, base.__name__) in _BY_CLASS:
            return _BY_CLASS[package, base.__name__]
    return None


def view_of(kernels: "Kernels", label: str, value: Any) -> View | None:
    """`label` names the op and the argument."""
    framework = framework_of(value)
    if framework is None:
        return None
    if framework in FUNCTIONAL:
        raise TypeError(
            f"{label} must be an array whose memory can be bound, but is {FUNCTIONAL[framework]}'s; "
            "call the op itself, or pass a NumPy array"
        )
    if framework == "proxy":
        raise TypeError(f"{label} must be an array, but is a Proxy of torch.fx; trace with torch.export")
    if framework == "torch":
        from .torch_arrays import TORCH

        return TORCH.view(value, label)

    from .cuda_arrays import CUPY, dlpack_view, interface_view

    if framework == "cupy":
        return CUPY.view(value, label)
    kernels.require_built(label, "cuda")
    return (interface_view if framework == "interface" else dlpack_view)(value, label, kernels.drivers())
