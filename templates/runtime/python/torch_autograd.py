"""Recording calls for torch's autograd. Plain tensors skip its dispatcher, which costs more."""

import copy
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy

from .gradients import Run, run_directly
from .torch_arrays import has_tangent, refuse_gradient, requires_grad, torch

if TYPE_CHECKING:
    from .kernels import Kernels

_Function: Any = torch.autograd.Function


def check_recordable(kernels: "Kernels", inputs: Sequence[Any], out: Any) -> bool:
    """For a call in which some tensor `needs_gradient`. False if it has no result that could have one."""
    signature = kernels.signature
    if out is not None or any(map(has_tangent, inputs)):
        why = "autograd records no call with out=" if out is not None else "forward mode is not supported"
        refuse_gradient(kernels.labelled(inputs, out), why)
    if kernels.package.has_gradients and not signature.has_float_outputs:
        return False
    if kernels.gradient is None and not kernels.is_derivative:
        refuse_gradient(kernels.labelled(inputs, out), kernels.package.why_no_gradient(signature.name))

    for output, position in kernels.updated.items():
        label, value = f"{signature.name}: '{signature.inputs[position].name}'", inputs[position]
        if not isinstance(value, torch.Tensor):
            raise TypeError(
                f"{label}, which is updated, must be a tensor, but is of type {type(value).__name__}"
            )
        if requires_grad(value) and output >= len(signature.outputs):
            refuse_gradient([(label, value)], "it is updated, and its new value is not among the results")
        if value.requires_grad and value.is_leaf:
            refuse_gradient([(label, value)], "it is a leaf, and autograd lets none be updated in place")
    return True


def recorded(
    kernels: "Kernels", inputs: Sequence[Any], pure: Callable[[Sequence[Any]], Sequence[Any]]
) -> Sequence[Any]:
    """The results of a call, from `pure`, which updates nothing and gives every output.

    The gradient needs an updated input's old values, so `pure` gets a copy of them to keep.
    """
    signature = kernels.signature
    updated = kernels.updated
    if not updated:
        return pure(inputs)
    results = list(pure([v.clone() if k in updated.values() else v for k, v in enumerate(inputs)]))
    shown = len(signature.outputs)
    for output, position in updated.items():
        results[output] = inputs[position].copy_(
            results[output] if output < shown else results[output].detach()
        )
    return results[:shown]


def run_pure(kernels: "Kernels", inputs: Sequence[Any], settings: Sequence[Any]) -> tuple[Any, ...]:
    """Every output of a call on plain tensors, hidden ones too, each in new memory."""
    signature = kernels.signature
    if not kernels.updated:
        return tuple(run_directly(kernels, inputs, None, settings))
    copies = list(inputs)
    for position in kernels.updated.values():
        copies[position] = inputs[position].clone(memory_format=torch.contiguous_format)
    results = run_directly(kernels, copies, None, settings)
    hidden = range(len(results), len(signature.written))
    return (*results, *(copies[kernels.updated[output]] for output in hidden))


def save(
    ctx: Any, kernels: "Kernels", inputs: Sequence[Any], settings: Sequence[Any], outputs: Sequence[Any]
) -> None:
    ctx.kernels, ctx.settings = kernels, settings
    ctx.numbers = [None if isinstance(value, torch.Tensor) else _kept(value) for value in inputs]
    ctx.save_for_backward(*[value if isinstance(value, torch.Tensor) else None for value in inputs])
    if len(outputs) > 1:
        # An unused output's zeros then take no memory.
        ctx.set_materialize_grads(False)
        ctx.layouts = [(output.shape, output.dtype, output.device) for output in outputs]


def _kept(value: Any) -> Any:
    """Autograd notices when a saved tensor changes, but would not when an array or a list does."""
    return copy.deepcopy(value) if isinstance(value, numpy.ndarray | list | tuple) else value


def input_gradients(ctx: Any, seeds: Sequence[Any], run: Run) -> list[Any]:
    kernels: Kernels = ctx.kernels
    if kernels.gradient is None:
        raise RuntimeError(kernels.package.why_no_gradient(kernels.signature.name))
    tensors = ctx.saved_tensors
    inputs = [
        number if tensor is None else tensor for number, tensor in zip(ctx.numbers, tensors, strict=True)
    ]
    if len(seeds) > 1:
        seeds = [_zeros(*layout) if s is None else s for s, layout in zip(seeds, ctx.layouts, strict=True)]
    gradients = kernels.gradient.of_call(kernels, inputs, seeds, ctx.settings, run)
    return [None if tensor is None else each for tensor, each in zip(tensors, gradients, strict=True)]


def _zeros(shape: Sequence[int], dtype: Any, device: Any) -> Any:
    return torch.zeros((), dtype=dtype, device=device).expand(shape)


class OpkilnCall(_Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, kernels: "Kernels", settings: Sequence[Any], *inputs: Any) -> tuple[Any, ...]:
        outputs = run_pure(kernels, inputs, settings)
        save(ctx, kernels, inputs, settings, outputs)
        return outputs

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        return None, None, *input_gradients(ctx, seeds, run_directly)


def call_with_gradient(
    kernels: "Kernels", inputs: Sequence[Any], out: Any, settings: Sequence[Any]
) -> Sequence[Any]:
    """A call on plain tensors, of which some `needs_gradient`."""
    if check_recordable(kernels, inputs, out):
        return recorded(kernels, inputs, lambda each: OpkilnCall.apply(kernels, settings, *each))
    with torch.no_grad():
        return run_directly(kernels, inputs, out, settings)
