"""An op as a node of the domain `opkiln`, while `torch.onnx.export` translates a program.

The node has the op's inputs, all of its outputs, and an attribute for each keyword that has a value. No name
in a spec starts with `_`, which leaves these two free:

    _spec             the spec and those that it needs, as a JSON list; absent if an import would not trust it
    _symbolic_attrs   the attrs that depend on symbolic sizes, whose values follow the inputs
"""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy

from .torch_arrays import torch
from .torch_fakes import SYMBOLIC, fake_outputs

if TYPE_CHECKING:
    from .kernels import Kernels

DOMAIN, VERSION = "opkiln", 1
_SCALAR_DTYPES = {torch.SymInt: torch.int64, torch.SymFloat: torch.float64, torch.SymBool: torch.bool}


def is_exporting(inputs: Sequence[Any]) -> bool:
    """torch's flag is the whole process's, and its stand-in for a node would give real tensors zeros."""
    if "torch.onnx" not in sys.modules or not torch.onnx.is_in_onnx_export():
        return False
    if torch._C._is_tracing():
        raise RuntimeError("torch's older ONNX exporter cannot write opkiln's ops: export with dynamo=True")
    return any(map(torch._subclasses.fake_tensor.is_fake, inputs))


def results(
    kernels: "Kernels", inputs: Sequence[Any], settings: Sequence[Any], returned: Sequence[int], is_pure: bool
) -> list[Any]:
    """In place of a call, or of a custom op in a program that was exported before."""
    outputs = _node_outputs(kernels, settings, inputs)
    for output, position in () if is_pure else kernels.updated.items():
        outputs[output] = inputs[position].copy_(outputs[output])
    return [outputs[output] for output in returned]


def _node_outputs(kernels: "Kernels", settings: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
    """Every output of a call that updates nothing, hidden ones too."""
    signature = kernels.signature
    if signature.has_final_sizes or signature.gradient_of:
        reason = "it is a gradient" if signature.gradient_of else "the data decides its results' sizes"
        raise RuntimeError(f"{signature.name} cannot be exported to ONNX, since {reason}")
    named = {k: v for k, v in zip(kernels.keywords[1:], settings[1:], strict=True) if v is not None}
    symbolic = {name: value for name, value in named.items() if isinstance(value, SYMBOLIC)}
    attributes = {name: _attribute(value) for name, value in named.items() if name not in symbolic}
    if symbolic:
        attributes["_symbolic_attrs"] = list(symbolic)
    if kernels.operation._spec:
        attributes["_spec"] = kernels.operation._spec
    scalars = [torch.scalar_tensor(value, dtype=_SCALAR_DTYPES[type(value)]) for value in symbolic.values()]
    with torch.no_grad():
        like = fake_outputs(kernels, inputs, settings, range(len(signature.written)))
        outputs = torch.onnx.ops.symbolic_multi_out(
            f"{DOMAIN}::{signature.name}",
            [*inputs, *scalars],
            attributes,
            dtypes=[each.dtype for each in like],
            shapes=[each.shape for each in like],
            version=VERSION,
        )
    return [
        output.to(each.device) if output.device != each.device else output
        for output, each in zip(outputs, like, strict=True)
    ]


def _attribute(value: Any) -> Any:
    """ONNX's floats have 32 bits, so one whose digits that would change travels as text."""
    if isinstance(value, float):
        with numpy.errstate(over="ignore"):
            return value if float(str(numpy.float32(value))) == value else repr(value)
    return int(value) if isinstance(value, bool) else value
