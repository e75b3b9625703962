"""How a call reaches torch's compiler and tracers, which cannot see into the binding.

The compiler reads the bytecode of all that is here, so it stays simple.
"""

import sys
from typing import Any


def is_traced() -> bool:
    """Whether torch is recording operations, even those on plain tensors."""
    if "torch" not in sys.modules:
        return False
    torch: Any = sys.modules["torch"]
    return bool(
        torch.compiler.is_dynamo_compiling() or torch._C._len_torch_dispatch_stack() or torch._C._is_tracing()
    )


def is_compiled() -> bool:
    return "torch" in sys.modules and bool(sys.modules["torch"].compiler.is_dynamo_compiling())


def call_traced(operation: Any, *arguments: Any) -> Any:
    """As the binding's `call`. The compiler really runs an import, so even a first call can be inside it."""
    from .torch_compiler import call_in_graph

    kernels = operation._kernels
    results = call_in_graph(kernels.key, *arguments)
    return results[0] if kernels.output_type is None else operation.Outputs(*results)
