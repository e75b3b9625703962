"""The operators that ONNX Runtime's optimiser and quantiser write. `declarations` says how one is added."""

from opkiln.onnx.operators.microsoft import attention, fused, normalization, quantized

__all__ = ["attention", "fused", "normalization", "quantized"]
