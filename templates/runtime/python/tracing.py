"""How a call reaches torch's compiler, tracers, autocast and profiler, which cannot see into the binding.

The compiler reads the bytecode of all that is here, so it stays simple.
"""

import sys
from typing import Any

_modules: dict[str, Any] = sys.modules


def is_intercepted(casts_valid_calls: bool) -> bool:
    """Every call on tensors pays for this. Autocast is dearest to ask, and most ops can leave it to their
    slow path, since it changes only those of their calls that the binding would refuse."""
    torch = _modules.get("torch")
    if torch is None:
        return False
    core = torch._C
    is_any: bool = (
        torch.compiler.is_dynamo_compiling()
        or core._len_torch_dispatch_stack() > 0
        or core._is_tracing()
        or (casts_valid_calls and core._is_any_autocast_enabled())
        or _modules["torch.autograd.profiler"]._is_profiler_enabled
    )
    return is_any


def is_compiled() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].compiler.is_dynamo_compiling())


def call_intercepted(operation: Any, *arguments: Any) -> Any:
    """As the binding's `call`. The compiler really runs an import, so even a first call can be inside it."""
    torch, kernels = _modules["torch"], operation._kernels
    if not (is_compiled() or torch._C._len_torch_dispatch_stack() or torch._C._is_tracing()):
        from .torch_eager import call_eagerly

        return call_eagerly(kernels, *arguments)
    from .torch_compiler import call_in_graph, dual_level

    results = call_in_graph(kernels.key, dual_level(), *arguments)
    return results[0] if kernels.output_type is None else operation.Outputs(*results)
