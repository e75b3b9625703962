"""The results of a call on tensors that have no data, and whose sizes may be symbolic."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from . import torch_sizes
from .abstract_calls import AbstractCall, stand_in
from .shapes import Axes, Lengths
from .torch_arrays import torch

if TYPE_CHECKING:
    from .kernels import Kernels

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
_EXAMPLES = {torch.SymInt: 1, torch.SymFloat: 1.0, torch.SymBool: True}


def abstract_call_of(kernels: "Kernels", inputs: Sequence[Any], settings: Sequence[Any]) -> AbstractCall:
    """Checking a symbol would fix its value, so the checks see the value that it has in this call."""
    examples = [
        _EXAMPLES[type(value)] if _example(value) is None and value is not None else _example(value)
        for value in settings
    ]
    return AbstractCall(kernels, list(map(_described, inputs)), examples)


def device_of(kernels: "Kernels", inputs: Sequence[Any]) -> Any:
    """That of the results. Tensors on the host follow the others, or the run refuses them."""
    devices = {value.device for value in inputs if isinstance(value, torch.Tensor)} - {torch.device("cpu")}
    if len(devices) > 1:
        found = " and ".join(sorted(map(str, devices)))
        raise RuntimeError(f"{kernels.signature.name}: the arrays must be on one device, but are on {found}")
    return devices.pop() if devices else torch.device("cpu")


def fake_outputs(
    kernels: "Kernels", inputs: Sequence[Any], settings: Sequence[Any], wanted: Sequence[int]
) -> list[Any]:
    """The outputs at the positions `wanted`, with the strides that real ones have."""
    abstract = abstract_call_of(kernels, inputs, settings)
    shapes = [None if tensor is None else tuple(tensor.shape) for tensor in inputs]
    known = _result_shapes(kernels, abstract, shapes, settings)
    device = device_of(kernels, inputs)
    return [
        torch.empty(
            shapes[kernels.updated[output]] if output in kernels.updated else known[output],
            dtype=getattr(torch, abstract.output_dtypes[output]),
            device=device,
        )
        for output in wanted
    ]


def _result_shapes(
    kernels: "Kernels", abstract: AbstractCall, shapes: Sequence[Lengths | None], settings: Sequence[Any]
) -> Sequence[Lengths]:
    signature = kernels.signature
    if kernels.result_lengths is None:
        # The formulas are beyond symbols, so the sizes become constants of the compiled code.
        fixed = [shape and tuple(map(int, shape)) for shape in shapes]
        results = kernels.infer_results(*fixed, None, *map(_fixed, settings))
        new_length = torch.library.get_ctx().new_dynamic_size if signature.has_final_sizes else int
        return [tuple(new_length() if n is None else n for n in shape) for shape in results]

    if all(value is None or _example(value) is not None for value in settings):
        abstract.result_shapes([shape and tuple(map(_example, shape)) for shape in shapes])
    axes = Axes(signature, shapes, settings)
    ports = zip(signature.inputs, shapes, strict=True)
    cores = [shape and axes.split(port, shape)[1] for port, shape in ports]
    named = dict(zip(kernels.keywords, settings, strict=True))
    attrs = [
        a.choices.index(named[a.name]) if isinstance(named[a.name], str) else named[a.name]
        for a in signature.attrs
    ]
    batch = tuple(torch.broadcast_shapes((), *axes.batches))
    lengths = kernels.result_lengths(torch_sizes, *cores, *attrs)
    return [
        axes.join(port, batch, tuple(core)) for port, core in zip(signature.outputs, lengths, strict=True)
    ]


def _described(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return stand_in(str(value.dtype).removeprefix("torch."))
    return _EXAMPLES.get(type(value), value)


def _example(value: Any) -> Any:
    """None for a symbol that data decides."""
    return value.node.hint if isinstance(value, SYMBOLIC) else value


def _fixed(value: Any) -> Any:
    return type(_EXAMPLES[type(value)])(value) if isinstance(value, SYMBOLIC) else value
