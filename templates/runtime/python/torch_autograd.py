"""Recording calls for torch's autograd. Plain tensors skip its dispatcher, which costs more."""

import copy
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy

from .derivatives import Site
from .gradients import Run, run_directly
from .torch_arrays import has_tangent, refuse_gradient, requires_grad, torch, without_tangent

if TYPE_CHECKING:
    from .kernels import Kernels

_Function: Any = torch.autograd.Function
forward_ad = torch.autograd.forward_ad


def check_recordable(kernels: "Kernels", inputs: Sequence[Any], out: Any) -> bool:
    """For a call in which some tensor `needs_gradient`. False if it has no result that could have one."""
    signature = kernels.signature
    if out is not None:
        refuse_gradient(kernels.labelled(inputs, out), "autograd records no call with out=")
    if kernels.package.has_gradients and not signature.has_float_outputs:
        return False
    if kernels.gradient is None and not kernels.rules.is_derivative:
        # Forward mode may work where reverse mode does not, as through a `while`.
        is_reversed = torch.is_grad_enabled() and any(map(_requires_grad, inputs))
        if is_reversed or not kernels.package.has_gradients:
            refuse_gradient(kernels.labelled(inputs, out), kernels.package.why_no_gradient(signature.name))

    for output, position in kernels.updated.items():
        label, value = f"{signature.name}: '{signature.inputs[position].name}'", inputs[position]
        if not isinstance(value, torch.Tensor):
            raise TypeError(
                f"{label}, which is updated, must be a tensor, but is of type {type(value).__name__}"
            )
        if (requires_grad(value) or has_tangent(value)) and output >= len(signature.outputs):
            refuse_gradient([(label, value)], "it is updated, and its new value is not among the results")
        if value.requires_grad and value.is_leaf:
            refuse_gradient([(label, value)], "it is a leaf, and autograd lets none be updated in place")
    return True


def _requires_grad(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and requires_grad(value)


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
    ctx: Any,
    kernels: "Kernels",
    inputs: Sequence[Any],
    settings: Sequence[Any],
    outputs: Sequence[Any],
    is_dual: bool = False,
    saved: Sequence[Any] = (),
) -> None:
    """`is_dual` says that forward mode may need them too."""
    ctx.kernels, ctx.settings = kernels, settings
    ctx.numbers = [None if isinstance(value, torch.Tensor) else _kept(value) for value in inputs]
    tensors = [value if isinstance(value, torch.Tensor) else None for value in inputs]
    ctx.save_for_backward(*tensors, *saved)
    ctx.layouts = ()
    if is_dual:
        ctx.save_for_forward(*tensors)
    if is_dual or len(outputs) > 1:
        # The zeros of an unused output, or of an input without a tangent, then take no memory.
        ctx.set_materialize_grads(False)
        ctx.layouts = [(output.shape, output.dtype, output.device) for output in outputs]


def _kept(value: Any) -> Any:
    """Autograd notices when a saved tensor changes, but would not when an array or a list does."""
    return copy.deepcopy(value) if isinstance(value, numpy.ndarray | list | tuple) else value


def input_gradients(ctx: Any, seeds: Sequence[Any], wanted: Sequence[bool], run: Run) -> list[Any]:
    tensors, given = ctx.saved_tensors, [seed is not None for seed in seeds]
    tensors, saved = tensors[: len(ctx.numbers)], tensors[len(ctx.numbers) :]
    if ctx.layouts:
        seeds = [_zeros(*layout) if s is None else s for s, layout in zip(seeds, ctx.layouts, strict=True)]
    gradients = ctx.kernels.rules.gradients(_site(ctx, tensors, run), seeds, wanted, given, saved)
    return [None if tensor is None else each for tensor, each in zip(tensors, gradients, strict=True)]


def output_tangents(ctx: Any, tangents: Sequence[Any], run: Run) -> tuple[Any, ...]:
    floats = [dtype.is_floating_point or dtype.is_complex for _, dtype, _ in ctx.layouts]
    if not any(floats):
        return (None,) * len(floats)
    # torch turns forward mode off here, which would hide this call from an outer `torch.func.jvp`.
    with forward_ad._set_fwd_grad_enabled(True):
        primals = [each if each is None else without_tangent(each) for each in ctx.saved_tensors]
        results = ctx.kernels.rules.tangents(_site(ctx, primals, run), tangents)
    return tuple(
        _zeros(*layout).clone() if result is None and is_float else result
        for result, layout, is_float in zip(results, ctx.layouts, floats, strict=True)
    )


def _site(ctx: Any, tensors: Sequence[Any], run: Run) -> Site:
    pairs = zip(ctx.numbers, tensors, strict=True)
    return Site(
        [number if tensor is None else tensor for number, tensor in pairs], ctx.settings, run, _zeros_like
    )


def _zeros(shape: Sequence[int], dtype: Any, device: Any) -> Any:
    return torch.zeros((), dtype=dtype, device=device).expand(shape)


def _zeros_like(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return _zeros(value.shape, value.dtype, value.device)
    return numpy.zeros_like(value) if hasattr(value, "dtype") else numpy.zeros_like(value).tolist()


class OpkilnCall(_Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, kernels: "Kernels", settings: Sequence[Any], *inputs: Any) -> tuple[Any, ...]:
        outputs = run_pure(kernels, inputs, settings)
        save(ctx, kernels, inputs, settings, outputs, forward_ad._current_level >= 0)
        return outputs

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        return None, None, *input_gradients(ctx, seeds, ctx.needs_input_grad[2:], run_directly)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Any, ...]:
        return output_tangents(ctx, tangents[2:], run_directly)


class OpkilnSavingCall(_Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, kernels: "Kernels", settings: Sequence[Any], run: Run, *inputs: Any) -> Any:
        assert kernels.saving and kernels.saving_gradient
        read = {port.name for port in kernels.saving_gradient.kernels.signature.inputs}
        results = run(kernels.saving, inputs, None, settings)
        pairs = zip(kernels.saving.signature.outputs, results, strict=True)
        saved = [each if port.name in read else None for port, each in pairs]
        # The caller may change an output in place, so the gradient keeps its own.
        count = len(kernels.signature.outputs)
        outputs = tuple(results[n] if saved[n] is None else results[n].clone() for n in range(count))
        save(ctx, kernels, inputs, settings, outputs, saved=saved)
        ctx.run = run
        return outputs

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        return None, None, None, *input_gradients(ctx, seeds, ctx.needs_input_grad[3:], ctx.run)


def can_save(kernels: "Kernels") -> bool:
    return kernels.saving is not None and forward_ad._current_level < 0


@cache
def _function_called(name: str, function: type) -> Any:
    """The profiler, `grad_fn` and anomaly detection all show a function's class."""
    return type(name, (function,), {})


def call_with_gradient(
    kernels: "Kernels", inputs: Sequence[Any], out: Any, settings: Sequence[Any]
) -> Sequence[Any]:
    """A call on plain tensors, of which some `needs_gradient`."""
    if check_recordable(kernels, inputs, out):
        name = kernels.operation.__name__
        if can_save(kernels):
            return list(
                _function_called(name, OpkilnSavingCall).apply(kernels, settings, run_directly, *inputs)
            )
        function = _function_called(name, OpkilnCall)
        return recorded(kernels, inputs, lambda each: function.apply(kernels, settings, *each))
    with torch.no_grad():
        return run_directly(kernels, inputs, out, settings)
