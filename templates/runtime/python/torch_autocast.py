"""Casting a call's float tensors under `torch.autocast`. The casts are torch's, so autograd undoes them."""

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from .torch_arrays import torch

if TYPE_CHECKING:
    from .kernels import Kernels

_BITS = {"float16": 16, "bfloat16": 16, "float32": 32, "float64": 64}
_NAMES = {getattr(torch, name): name for name in _BITS}
_KEYS = ("AutocastCPU", "AutocastCUDA")


def cast_inputs(
    kernels: "Kernels", inputs: Sequence[Any], out: Any, settings: Sequence[Any]
) -> Sequence[Any]:
    """What cannot be made to fit is left as it is, for the call to refuse."""
    signature = kernels.signature
    if signature.autocast == "none" or not torch._C._is_any_autocast_enabled():
        return inputs
    device = "cuda" if any(isinstance(value, torch.Tensor) and value.is_cuda for value in inputs) else "cpu"
    if not torch.is_autocast_enabled(device):
        return inputs

    # The positions of each type variable's tensors, and what pins it: a keyword, or an array never cast.
    groups: dict[str, list[int]] = {}
    pinned = {
        name: dtype
        for name, dtype in zip(reversed(signature.keyword_types), reversed(settings), strict=False)
        if dtype is not None
    }
    for port, target in zip(signature.outputs, kernels.entries(out), strict=False):
        if hasattr(target, "dtype"):
            pinned[port.dtype] = target.dtype
    for position, (port, value) in enumerate(zip(signature.inputs, inputs, strict=True)):
        if (
            isinstance(value, torch.Tensor)
            and value.dtype in _NAMES
            and position not in kernels.updated.values()
        ):
            groups.setdefault(port.dtype, []).append(position)
        elif hasattr(value, "dtype"):
            pinned[port.dtype] = value.dtype

    lower = _NAMES.get(torch.get_autocast_dtype(device))
    results, made = list(inputs), dict[tuple[int, str], Any]()
    for variable, positions in groups.items():
        available = signature.types.get(variable, (variable,))
        if variable in pinned or variable not in signature.types:
            name = (
                _name_of(pinned[variable]) if variable in signature.types and variable in pinned else variable
            )
            available = (name,) if name in available else ()
        given = frozenset(_NAMES[inputs[position].dtype] for position in positions)
        if dtype := chosen_dtype(signature.autocast, given, available, lower):
            for position in positions:
                key = (id(inputs[position]), dtype)  # as in self-attention, one tensor may come several times
                if key not in made and _NAMES[inputs[position].dtype] != dtype:
                    made[key] = inputs[position].to(getattr(torch, dtype))
                results[position] = made.get(key, inputs[position])
    return results


@lru_cache(maxsize=256)
def chosen_dtype(
    rule: str, given: frozenset[str], available: tuple[str, ...], lower: str | None
) -> str | None:
    """As in torch, float64 is never narrowed, and autocast's own dtype is the only other to narrow to."""
    if "float64" in given:
        return "float64" if "float64" in available else None
    preferred = {"lower": lower, "float32": "float32"}.get(rule)
    own = sorted(given, key=lambda name: (-_BITS[name], name != lower))
    wider = ["float32"] if len(given) > 1 else []  # neither 16-bit dtype holds the other
    candidates = (preferred, *wider, *own, "float32", lower, "float64")
    return next((name for name in candidates if name in available), None)


def _name_of(dtype: Any) -> str:
    return str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")


def register(library: Any, name: str, kernels: "Kernels") -> None:
    """An exported program calls the custom op itself, and may do so under autocast."""
    namespace, _, op = name.partition("::")
    overload = getattr(getattr(torch.ops, namespace), op).default
    count = len(kernels.signature.inputs)

    def cast_and_call(*arguments: Any) -> Any:
        inputs = cast_inputs(kernels, arguments[:count], None, arguments[count:])
        with torch._C._DisableAutocast():
            return overload(*inputs, *arguments[count:])

    for key in _KEYS:
        library.impl(name, cast_and_call, key)
