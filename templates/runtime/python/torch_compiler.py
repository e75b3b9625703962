"""The one function that torch's compiler runs on fake tensors, and whose bytecode it does not read."""

from collections.abc import Sequence
from typing import Any

from . import torch_ops
from .gradients import run_directly
from .kernels import BY_KEY, Kernels
from .torch_arrays import torch
from .torch_autocast import cast_inputs

_forward_ad = torch.autograd.forward_ad


def dual_level() -> int:
    return int(_forward_ad._current_level)


def call_in_graph(key: str, level: int, *arguments: Any) -> tuple[Any, ...]:
    """A graph enters a dual level without telling Python, so `level` is the one at which it was traced."""
    usual = _forward_ad._current_level
    if level <= usual:
        return _call(BY_KEY[key], arguments)
    _forward_ad._current_level = level
    try:
        return _call(BY_KEY[key], arguments)
    finally:
        _forward_ad._current_level = usual


def _call(kernels: Kernels, arguments: Sequence[Any]) -> tuple[Any, ...]:
    inputs, out, settings = kernels.unpacked(arguments)
    run = torch_ops.call if any(isinstance(value, torch.Tensor) for value in inputs) else run_directly
    inputs = cast_inputs(kernels, inputs, out, settings)
    with torch._C._DisableAutocast():  # the custom op would choose again, knowing nothing of `out`
        if kernels.as_gradient:
            return tuple(kernels.as_gradient.run(inputs, out, settings, run))
        return tuple(run(kernels, inputs, out, settings))


torch.compiler.assume_constant_result(dual_level)
torch.compiler.allow_in_graph(call_in_graph)
