"""The mappings of ONNX's operators, a file for each family. `registry` says how one is written."""

from opkiln.onnx.operators import (
    activations,
    control,
    convolution,
    elementwise,
    indexing,
    linear,
    microsoft,
    normalization,
    pooling,
    quantization,
    recurrent,
    reductions,
    resampling,
    sequences,
    shapes,
    signals,
)
from opkiln.onnx.operators.registry import MAPPINGS, NEWEST_OPSET

__all__ = [
    "MAPPINGS",
    "NEWEST_OPSET",
    "activations",
    "control",
    "convolution",
    "elementwise",
    "indexing",
    "linear",
    "microsoft",
    "normalization",
    "pooling",
    "quantization",
    "recurrent",
    "reductions",
    "resampling",
    "sequences",
    "shapes",
    "signals",
]
