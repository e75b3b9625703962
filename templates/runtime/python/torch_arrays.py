"""torch's tensors. This is imported only once one has been seen, so torch is loaded already."""

import operator
import sys
from collections.abc import Iterable, Sequence
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, NoReturn

from .places import HOST, Place
from .views import ITEM_BYTES, Framework, View, require_same_layout

if TYPE_CHECKING:
    from .gradients import Run
    from .kernels import Kernels

torch: Any = sys.modules["torch"]
_forward_ad, _functorch = torch.autograd.forward_ad, torch._C._functorch
# What code from torch's compiler allocates with. It skips the parser of arguments and the dispatcher.
_allocators = torch._C._dynamo.guards


class Torch(Framework):
    keeps_captured_memory = True

    def view(self, tensor: Any, label: str) -> View:
        device = tensor.device
        if device.type not in ("cpu", "cuda"):
            raise RuntimeError(f"{label} must be on the CPU or a CUDA device, but is on {device}")
        if not _has_plain_memory(tensor):
            raise TypeError(
                f"{label} must be a dense tensor with memory of its own, "
                f"but is a {type(tensor).__name__} without any, in the layout {tensor.layout}"
            )
        stored = tensor.resolve_neg().resolve_conj()
        place = HOST if device.type == "cpu" else Place("cuda", device.index)
        dtype = str(tensor.dtype).removeprefix("torch.")
        view = View(tensor, self, place, stored.data_ptr(), dtype, stored.shape, stored.stride())
        view.is_writable = not (tensor.is_neg() or tensor.is_conj())
        view.refresh = partial(_refresh, label, tensor, _layout(tensor), None if view.is_writable else stored)
        return view

    def empty(self, shape: Sequence[int], dtype: str, place: Place) -> View:
        try:
            tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=str(place))
        except RuntimeError as error:
            if "memory" not in str(error) and "overflow" not in str(error):
                raise
            raise MemoryError(str(error)) from None
        return self.view(tensor, "a result")

    def stream(self, place: Place) -> int | None:
        return None if place == HOST else int(torch.cuda.current_stream(place.ordinal).cuda_stream)

    def compact(self, part: Any) -> Any:
        return part.clone(memory_format=torch.contiguous_format)

    def mark_written(self, view: View) -> None:
        torch.autograd.graph.increment_version(view.owner)


TORCH = Torch()


def needs_gradient(value: object) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    return (requires_grad(value) and torch.is_grad_enabled()) or has_tangent(value)


def requires_grad(tensor: Any) -> bool:
    return bool(_unmapped(tensor).requires_grad)


def has_tangent(value: object) -> bool:
    if _forward_ad._current_level < 0 or not isinstance(value, torch.Tensor):
        return False
    return torch._C._is_fwd_grad_enabled() and _unpacked(_unmapped(value))[1] is not None


def without_tangent(tensor: Any) -> Any:
    return _unpacked(tensor)[0]


def _unpacked(tensor: Any) -> tuple[Any, Any]:
    """`is_grads_batched` wraps tensors that torch cannot unpack. The custom op gets their rows, and does."""
    if _functorch.is_legacy_batchedtensor(tensor):
        return tensor, None
    primal, tangent = _forward_ad.unpack_dual(tensor, level=0)
    return primal, tangent


def _unmapped(tensor: Any) -> Any:
    """The wrapper that `vmap` puts around a tensor hides what autograd knows of it."""
    while _functorch.is_batchedtensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor


def special_call(values: Sequence[Any]) -> "Run | None":
    """What must make a call on these inputs and targets, if it takes more than their memory."""
    tensors = [value for value in values if isinstance(value, torch.Tensor)]
    if any(map(_is_wrapper, tensors)) or all(tensor.is_meta for tensor in tensors):
        return _module("torch_ops").call  # type: ignore[no-any-return]
    if any(map(needs_gradient, tensors)):
        return _module("torch_autograd").call_with_gradient  # type: ignore[no-any-return]
    return None


def widened(kernels: "Kernels", inputs: Sequence[Any], out: Any, settings: Sequence[Any]) -> Any:
    """The inputs as autocast's rule `widest` casts them, or None if it casts none."""
    if kernels.signature.autocast != "widest" or not torch._C._is_any_autocast_enabled():
        return None
    cast = _module("torch_autocast").cast_inputs(kernels, inputs, out, settings)
    return cast if any(map(operator.is_not, cast, inputs)) else None


@cache
def _module(name: str) -> Any:
    return import_module(f".{name}", __package__)


def refuse_gradient(arguments: Iterable[tuple[str, Any]], reason: str) -> NoReturn:
    label, value = next((label, value) for label, value in arguments if needs_gradient(value))
    advice = "pass its .detach()" + ("" if has_tangent(value) else ", or call under torch.no_grad()")
    raise RuntimeError(f"{label} requires a gradient, but {reason}; to do without, {advice}")


@cache
def register(binding: Any) -> None:
    """From now on, the binding takes plain tensors without any Python."""
    capsule = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
    if type(capsule).__name__ == "PyCapsule":
        binding.register_torch(
            capsule,
            torch.Tensor,
            torch.nn.Parameter,
            "requires_grad",
            torch.Tensor.is_neg,
            torch.Tensor.is_conj,
            torch.is_grad_enabled,
            torch._C._increment_version,
            tuple(getattr(torch, name) for name in ITEM_BYTES),
            _allocators._empty_strided_cpu,
            _allocators._empty_strided_cuda,
            getattr(torch._C, "_cuda_getDevice", None),  # only builds for CUDA have it
            _empty_elsewhere,
            _forward_ad,
            "_current_level",
        )


def _empty_elsewhere(shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any, ordinal: int) -> Any:
    return torch.empty_strided(shape, strides, dtype=dtype, device=torch.device("cuda", ordinal))


def _is_wrapper(tensor: Any) -> bool:
    """A subclass that handles operations itself may mean anything by its memory. Fake tensors are such."""
    return bool(
        type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
        or _functorch.is_functorch_wrapped_tensor(tensor)
        or _functorch.is_legacy_batchedtensor(tensor)  # from `is_grads_batched`
        or tensor._is_zerotensor()  # the gradient of a flat function, which has no memory
    )


def _has_plain_memory(tensor: Any) -> bool:
    if _is_wrapper(tensor) or tensor.layout != torch.strided or tensor.is_nested:
        return False
    try:
        return bool(tensor.untyped_storage().data_ptr() or not tensor.numel())
    except RuntimeError:
        return False


def _layout(tensor: Any) -> tuple[object, ...]:
    return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype


def _refresh(label: str, tensor: Any, layout: tuple[object, ...], resolved: Any) -> None:
    """`resolved` stands in for a tensor whose negation or conjugation torch has put off."""
    require_same_layout(label, layout, _layout(tensor))
    if needs_gradient(tensor):
        refuse_gradient([(label, tensor)], "autograd records no bound call")
    if resolved is not None:
        resolved.copy_(tensor)
