"""Ops' names in torch's profiler."""

import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .kernels import Kernels


def run_profiled(kernels: "Kernels", run: Callable[..., Any], *arguments: Any) -> Any:
    """`run(*arguments)`. While a profiler records, that is the event `opkiln::<op>`."""
    profiler = sys.modules.get("torch.autograd.profiler")
    if profiler is None or not profiler._is_profiler_enabled:
        return run(*arguments)
    torch: Any = sys.modules["torch"]
    tensors = [value for value in arguments if isinstance(value, torch.Tensor)]  # for `record_shapes`
    name = kernels.signature.name
    if kernels.package.is_internal(name):  # The pair that saves values stands in for the op and its gradient.
        name = re.sub(r"_saving(_grad)?$", r"\1", name)
    with torch._C._profiler._RecordFunctionFast(f"opkiln::{name}", tensors):
        return run(*arguments)
