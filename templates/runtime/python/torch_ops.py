"""Each op as a custom op of torch, for its compiler, its exporter and its function transforms.

An op that updates inputs is two: one that does so, and one that gives new tensors, which autograd records.
"""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy

from . import torch_autocast, torch_onnx
from .gradients import run_directly
from .shapes import folded
from .torch_arrays import has_tangent, needs_gradient, register, torch
from .torch_autograd import (
    OpkilnSavingCall,
    can_save,
    check_recordable,
    input_gradients,
    output_tangents,
    recorded,
    run_pure,
    save,
)
from .torch_fakes import SYMBOLIC, abstract_call_of, device_of, fake_outputs

if TYPE_CHECKING:
    from .kernels import Kernels

_Function: Any = torch.autograd.Function
_SCHEMA_TYPES = {"int": "SymInt", "float": "float", "bool": "bool", "choice": "str"}
_defining = threading.RLock()
_AUTOGRAD_KEYS = ("AutogradCPU", "AutogradCUDA", "AutogradMeta")
_libraries: list[Any] = []  # what one has registered lasts as long as it does


def call(kernels: "Kernels", inputs: Sequence[Any], out: Any, settings: Sequence[Any]) -> Sequence[Any]:
    """A call through torch's dispatcher. It gives a list of the results."""
    signature = kernels.signature
    given = kernels.entries(out)
    is_exported = torch_onnx.is_exporting(inputs)
    needs_record = not is_exported and any(map(needs_gradient, (*inputs, *given)))
    is_recorded = needs_record and check_recordable(kernels, inputs, out)
    abstract = abstract_call_of(kernels, inputs, settings)
    settings = [
        old if isinstance(old, SYMBOLIC) else new
        for old, new in zip(settings, abstract.settings, strict=True)
    ]
    device = device_of(kernels, inputs)
    tensors = list(map(partial(_tensor, device), inputs, abstract.converted, abstract.input_dtypes))
    for position in kernels.updated.values():
        if tensors[position] is not inputs[position]:
            name = signature.inputs[position].name
            raise TypeError(f"{signature.name}: '{name}', which is updated, must be a tensor, but is not")
    tensors = [_following(device, tensor, is_named=settings[0] is not None) for tensor in tensors]

    results: Sequence[Any]
    if is_exported:
        results = torch_onnx.results(kernels, tensors, settings, range(len(signature.outputs)), False)
    elif is_recorded and can_save(kernels) and _is_only_compiled():
        results = OpkilnSavingCall.apply(kernels, settings, call, *tensors)
    elif is_recorded or not kernels.updated or torch._C._are_functorch_transforms_active():
        results = recorded(kernels, tensors, partial(_call_pure, kernels, settings))
    else:
        fresh = iter(_several(custom_op(kernels)(*tensors, *_encoded(kernels, settings))))
        results = [
            tensors[kernels.updated[output]] if port.updates else next(fresh)
            for output, port in enumerate(signature.outputs)
        ]
    results = _copied_back(kernels, inputs, tensors, results)
    return results if out is None else _copied_into(kernels, given, results)


def custom_op(kernels: "Kernels", is_pure: bool = False) -> Any:
    """Its name holds the build's digest, so whatever has that name already is the same op."""
    signature = kernels.signature
    namespace = f"opkiln_{kernels.package.digest}"
    name = f"{signature.name}_Pure" if is_pure and kernels.updated else signature.name
    if name in dir(type(torch.ops.aten)) or name == "name":  # an attribute of torch's namespace objects
        name = f"{name}_Op"
    with _defining:
        if not hasattr(getattr(torch.ops, namespace), name):
            _define(kernels, f"{namespace}::{name}", is_pure or not kernels.updated)
    return getattr(getattr(torch.ops, namespace), name).default


# ---- Calling ----


def _is_only_compiled() -> bool:
    """An exported program and torch's function transforms must see the op itself."""
    is_hidden = torch.compiler.is_compiling() and not torch.compiler.is_exporting()
    return bool(is_hidden and not torch._C._are_functorch_transforms_active())


def _tensor(device: Any, value: Any, array: Any, dtype: str) -> Any:
    if array is None:
        return value
    if isinstance(value, SYMBOLIC):
        return torch.scalar_tensor(value, dtype=getattr(torch, dtype), device=device)
    native = numpy.array(array, "float32" if dtype == "bfloat16" else dtype, order="C")
    return torch.tensor(native, dtype=getattr(torch, dtype), device=device)


def _following(device: Any, tensor: Any, is_named: bool) -> Any:
    """A copy from the host is an op of the traced graph. Within ours, a CUDA graph would keep its values."""
    is_copied = device.type == "cuda" and tensor is not None and (is_named or tensor.dim() == 0)
    return tensor.to(device) if is_copied else tensor


def _copied_back(
    kernels: "Kernels", inputs: Sequence[Any], tensors: Sequence[Any], results: Sequence[Any]
) -> list[Any]:
    """The results, once each input of the host has the update that was made to its copy."""
    updated = {
        output: inputs[position].copy_(tensors[position])
        for output, position in kernels.updated.items()
        if tensors[position] is not inputs[position]
    }
    return [updated.get(output, result) for output, result in enumerate(results)]


def _call_pure(kernels: "Kernels", settings: Sequence[Any], tensors: Sequence[Any]) -> Sequence[Any]:
    transforms = torch._C._functorch.get_interpreter_stack() or ()
    if any(transform.key().name in ("Grad", "Jvp") for transform in transforms) or any(
        map(has_tangent, tensors)
    ):
        return _several(_Transformed.apply(partial(_dispatch, kernels, settings), *tensors))
    return _dispatch(kernels, settings, tensors)


def _dispatch(kernels: "Kernels", settings: Sequence[Any], tensors: Sequence[Any]) -> tuple[Any, ...]:
    return _several(custom_op(kernels, is_pure=True)(*tensors, *_encoded(kernels, settings)))


class _Transformed(_Function):  # type: ignore[misc]
    """`torch.func` takes no gradient from a custom op's own formula, and such an op has no forward mode."""

    @staticmethod
    def forward(dispatch: Any, *tensors: Any) -> Any:
        return dispatch(tensors)

    @staticmethod
    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        kernels, settings = inputs[0].args
        save(ctx, kernels, inputs[1:], settings, output, is_dual=True)

    @staticmethod
    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        return None, *input_gradients(ctx, seeds, ctx.needs_input_grad[1:], call)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> tuple[Any, ...]:
        return output_tangents(ctx, tangents[1:], call)

    @staticmethod
    def vmap(info: Any, dimensions: Sequence[int | None], dispatch: Any, *tensors: Any) -> Any:
        kernels, settings = dispatch.args
        results = _map(_call_pure, kernels, settings, tensors, dimensions[1:], info.batch_size)
        return results, (0,) * len(results)


def _copied_into(kernels: "Kernels", targets: Sequence[Any], results: Sequence[Any]) -> list[Any]:
    signature = kernels.signature
    op = signature.name
    if len(targets) != len(results):
        raise ValueError(f"{op}: 'out' must have a tensor or None for each of the {len(results)} outputs")
    if signature.has_final_sizes:
        raise ValueError(f"{op}: data decides the results' sizes, so a traced call takes no 'out'")
    filled = []
    for port, target, result in zip(signature.outputs, targets, results, strict=True):
        label = f"{op}: 'out' for '{port.name}'"
        if target is None or target is result:
            filled.append(result)
        elif port.updates:
            raise ValueError(f"{label} must be '{port.updates}' or None, but is something else")
        elif not isinstance(target, torch.Tensor) or target.dtype != result.dtype:
            came = getattr(target, "dtype", type(target).__name__)
            raise TypeError(f"{label} must be a tensor of {result.dtype}, but is of {came}")
        elif target.shape != result.shape:
            raise ValueError(f"{label} must have shape {(*result.shape,)}, but has shape {(*target.shape,)}")
        else:
            filled.append(target.copy_(result))
    return filled


def _several(results: Any) -> tuple[Any, ...]:
    return () if results is None else tuple(results) if isinstance(results, tuple | list) else (results,)


def _as_returned(results: Sequence[Any]) -> Any:
    return None if not results else results[0] if len(results) == 1 else tuple(results)


# ---- Settings. A schema has no type for a mix of names and numbers, so a choice travels as text. ----


def _encoded(kernels: "Kernels", settings: Sequence[Any]) -> list[Any]:
    choices = {attr.name for attr in kernels.signature.attrs if attr.choices}
    return [str(v) if name in choices else v for name, v in zip(kernels.keywords, settings, strict=True)]


def _decoded(kernels: "Kernels", arguments: Sequence[Any]) -> tuple[Sequence[Any], list[Any]]:
    count = len(kernels.signature.inputs)
    settings = list(arguments[count:])
    for position, attr in enumerate(kernels.signature.attrs, start=1 + kernels.signature.has_axis):
        if attr.choices:
            text = settings[position]
            settings[position] = next((choice for choice in attr.choices if str(choice) == text), text)
    return arguments[:count], settings


# ---- Defining ----


def _schema(kernels: "Kernels", updated: Sequence[int], result_count: int) -> str:
    signature = kernels.signature
    parameters = []
    for position, port in enumerate(signature.inputs):
        kind = "Tensor" if port.default is None else "Tensor?"
        parameters.append(
            f"Tensor(a{position}!) {port.name}" if position in updated else f"{kind} {port.name}"
        )
    parameters += ["str? device", *(["int axis"] if signature.has_axis else [])]
    for attr in signature.attrs:
        is_formula = isinstance(attr.default, str) and not attr.choices
        parameters.append(f"{_SCHEMA_TYPES[attr.type]}{'?' if is_formula else ''} {attr.name}")
    parameters += [f"str? {name}" for name in signature.keyword_types]
    results = "Tensor" if result_count == 1 else f"({', '.join(['Tensor'] * result_count)})"
    return f"({', '.join(parameters)}) -> {results}"


def _define(kernels: "Kernels", name: str, is_pure: bool) -> None:
    signature = kernels.signature
    updated = [] if is_pure else list(kernels.updated.values())
    returned = [output for output, port in enumerate(signature.written) if is_pure or not port.updates]
    register(kernels.package.binding)
    is_capturable = kernels.is_capturable()

    def run_kernels(inputs: Sequence[Any], settings: Sequence[Any]) -> Sequence[Any]:
        if is_pure:
            return run_pure(kernels, inputs, settings)
        return run_directly(kernels, inputs, None, settings)

    def run(*arguments: Any) -> Any:
        inputs, settings = _decoded(kernels, arguments)
        if is_capturable:
            _refuse_captured_copy(signature.name, inputs)
        if _may_differentiate():
            with torch.no_grad(), torch.autograd.forward_ad._set_fwd_grad_enabled(False):
                outputs = run_kernels(inputs, settings)
        else:
            outputs = run_kernels(inputs, settings)
        return _as_returned([outputs[output] for output in returned])

    def fake(*arguments: Any) -> Any:
        return _as_returned(fake_outputs(kernels, *_decoded(kernels, arguments), returned))

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        save(ctx, kernels, *_decoded(kernels, inputs), _several(output))

    def backward(ctx: Any, *seeds: Any) -> tuple[Any, ...]:
        return *input_gradients(ctx, seeds, ctx.needs_input_grad, call), *[None] * len(kernels.keywords)

    op = torch.library.custom_op(
        name,
        run,
        mutates_args=[signature.inputs[position].name for position in updated],
        schema=_schema(kernels, updated, len(returned)),
        tags=[
            torch.Tag.flexible_layout,
            *[torch.Tag.cudagraph_unsafe] * (not is_capturable),
            *[torch.Tag.dynamic_output_shape] * signature.has_final_sizes,
        ],
    )
    op.register_fake(fake)
    if is_pure:
        op.register_autograd(backward, setup_context=setup_context)
        op.register_vmap(partial(_mapped, kernels))
    _libraries.append(library := torch.library.Library(name.partition("::")[0], "FRAGMENT"))
    torch_autocast.register(library, name, kernels)
    for key in _AUTOGRAD_KEYS:
        usual = torch.library.get_kernel(name, key)
        guard = partial(_before_autograd, kernels, returned, is_pure, op._opoverload, usual)
        library.impl(name, guard, key, with_keyset=True)


def _may_differentiate() -> bool:
    """Compiled code runs with both modes off, and each of its calls pays for whatever it cannot skip."""
    return bool(torch.is_grad_enabled() or torch.autograd.forward_ad._current_level >= 0)


def _refuse_captured_copy(op: str, inputs: Sequence[Any]) -> None:
    """Only a direct call of the custom op still has tensors on the host."""
    is_mixed = len({tensor.is_cuda for tensor in inputs if tensor is not None}) > 1
    if is_mixed and torch.cuda.is_current_stream_capturing():
        raise RuntimeError(
            f"{op}: a CUDA graph would keep the present values of an input on the CPU; move it to the device"
        )


def _before_autograd(
    kernels: "Kernels",
    returned: Sequence[int],
    is_pure: bool,
    op: Any,
    usual: Any,
    keys: Any,
    *arguments: Any,
) -> Any:
    """An exported program calls the custom op itself, and torch would pass over an update or a tangent."""
    inputs, settings = _decoded(kernels, arguments)
    if torch_onnx.is_exporting(inputs):
        return _as_returned(torch_onnx.results(kernels, inputs, settings, returned, is_pure))
    if not _may_differentiate():
        with torch._C._AutoDispatchBelowAutograd():
            return op.redispatch(keys & torch._C._after_autograd_keyset, *arguments)
    is_missed = any(map(has_tangent if is_pure else needs_gradient, inputs))
    if is_missed and check_recordable(kernels, inputs, None):
        if is_pure and torch._C._are_functorch_transforms_active():
            raise NotImplementedError(
                f"{kernels.signature.name}: torch.func cannot differentiate an exported program;"
                " use dual tensors, or call the op's function"
            )
        results = recorded(kernels, inputs, partial(_call_pure, kernels, settings))
        return _as_returned([results[output] for output in returned])
    return usual.call_boxed(keys, *arguments)


def _mapped(kernels: "Kernels", info: Any, dimensions: Sequence[int | None], *arguments: Any) -> Any:
    inputs, settings = _decoded(kernels, arguments)
    results = _map(_dispatch, kernels, settings, inputs, dimensions, info.batch_size)
    return _as_returned(results), _as_returned([0] * len(results))


def _map(
    run: Callable[["Kernels", Sequence[Any], Sequence[Any]], Sequence[Any]],
    kernels: "Kernels",
    settings: Sequence[Any],
    inputs: Sequence[Any],
    dimensions: Sequence[int | None],
    size: int,
) -> tuple[Any, ...]:
    """The results of `vmap`, with the mapped axis first."""
    pairs = list(zip(inputs, dimensions, strict=False))
    tensors = [tensor if dimension is None else tensor.movedim(dimension, 0) for tensor, dimension in pairs]
    is_mapped = [dimension is not None for _, dimension in pairs]
    if whole := folded(kernels, tensors, is_mapped, settings):
        return tuple(run(kernels, whole[1], whole[0]))
    if size == 0:
        row = [t.new_empty(t.shape[1:]) if m else t for t, m in zip(tensors, is_mapped, strict=True)]
        return tuple(_no_rows(kernels, row, settings))
    rows = [
        run(kernels, settings, [t[k] if m else t for t, m in zip(tensors, is_mapped, strict=True)])
        for k in range(size)
    ]
    return tuple(torch.stack(column) for column in zip(*rows, strict=True))


def _no_rows(kernels: "Kernels", row: Sequence[Any], settings: Sequence[Any]) -> list[Any]:
    """The results of a map over nothing. An `at_most` size is 0."""
    abstract, device = abstract_call_of(kernels, row, settings), device_of(kernels, row)
    shapes = abstract.result_shapes([None if tensor is None else tuple(tensor.shape) for tensor in row])
    return [
        torch.empty((0, *(length or 0 for length in shape)), dtype=getattr(torch, dtype), device=device)
        for shape, dtype in zip(shapes, abstract.output_dtypes, strict=True)
    ]
