"""Ops' names in torch's profiler."""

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
    with torch._C._profiler._RecordFunctionFast(f"opkiln::{kernels.signature.name}", tensors):
        return run(*arguments)
