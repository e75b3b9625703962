"""Bytes and shorts are read as int32, and yet each node's result wraps: compiled and fused, against NumPy."""

import numpy as np
import onnx
import pytest

from opkiln.onnx.backend import load_drafts
from opkiln.onnx.convert import convert

DTYPES = ["int8", "uint8", "uint16"]
# Each result is halved by a later node, which would show the bits that should have been dropped.
NODES = {
    "Add(a, b)": np.add,
    "Sub(a, b)": np.subtract,
    "Mul(a, b)": np.multiply,
    "Div(a, b)": lambda a, b: np.trunc(a / b).astype(np.int64).astype(a.dtype),
    "Mod(a, b)": np.mod,
    "Abs(a)": lambda a, b: np.abs(a),
    "BitwiseNot(a)": lambda a, b: ~a,
    'BitShift<direction = "LEFT">(a, three)': lambda a, b: a << 3,
}


def model_of(dtype):
    nodes = " ".join(f"t{n} = {node} y{n} = Div(t{n}, two)" for n, node in enumerate(NODES))
    outputs = ", ".join(f"{dtype}[N] y{n}" for n in range(len(NODES)))
    return onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : {onnx.defs.onnx_opset_version()}]>
        model ({dtype}[N] a, {dtype}[N] b) => ({outputs})
        <{dtype} two = {{2}}, {dtype} three = {{3}}> {{ {nodes} }}
    """)


@pytest.fixture(scope="module")
def kernels():
    return load_drafts({f"of_{dtype}": convert(model_of(dtype)) for dtype in DTYPES})


@pytest.mark.parametrize("dtype", DTYPES)
def test_each_node_wraps(kernels, dtype):
    limits = np.iinfo(dtype)
    values = np.array([limits.min, limits.min + 1, -1, 1, 2, 100, limits.max - 1, limits.max]).astype(dtype)
    a, b = (each.ravel() for each in np.meshgrid(values, values[values != 0]))
    for (node, function), found in zip(NODES.items(), kernels[f"of_{dtype}"](a, b), strict=True):
        expected = np.trunc(function(a, b) / 2).astype(dtype)
        np.testing.assert_array_equal(found, expected, node, strict=True)
