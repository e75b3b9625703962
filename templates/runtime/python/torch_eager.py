"""A call that nothing traces, under torch's autocast or its profiler."""

from typing import TYPE_CHECKING, Any

from .frameworks import framework_of
from .gradients import run_directly
from .torch_arrays import special_call, torch
from .torch_autocast import cast_inputs

if TYPE_CHECKING:
    from .kernels import Kernels


def call_eagerly(kernels: "Kernels", *arguments: Any) -> Any:
    inputs, out, settings = kernels.unpacked(arguments)
    values = (*inputs, *kernels.entries(out))
    if kernels.as_gradient:
        return kernels.as_gradient(*arguments)
    if "torch" not in map(framework_of, values):
        return kernels.call(*arguments)
    inputs = cast_inputs(kernels, inputs, out, settings)
    special = special_call((*inputs, *kernels.entries(out)))
    if special is None:
        return kernels.result(run_directly(kernels, inputs, out, settings))
    with torch._C._DisableAutocast():  # a custom op would choose again, knowing nothing of `out`
        return kernels.result(special(kernels, inputs, out, settings))
