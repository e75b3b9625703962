"""The one function that torch's compiler runs on fake tensors, and whose bytecode it does not read."""

from typing import Any

from . import torch_ops
from .gradients import run_directly
from .kernels import BY_KEY
from .torch_arrays import torch
from .torch_autocast import cast_inputs


def call_in_graph(key: str, *arguments: Any) -> tuple[Any, ...]:
    kernels = BY_KEY[key]
    inputs, out, settings = kernels.unpacked(arguments)
    run = torch_ops.call if any(isinstance(value, torch.Tensor) for value in inputs) else run_directly
    inputs = cast_inputs(kernels, inputs, out, settings)
    with torch._C._DisableAutocast():  # the custom op would choose again, knowing nothing of `out`
        if kernels.as_gradient:
            return tuple(kernels.as_gradient.run(inputs, out, settings, run))
        return tuple(run(kernels, inputs, out, settings))


torch.compiler.allow_in_graph(call_in_graph)
