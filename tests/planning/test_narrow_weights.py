"""Constant weights of 4 to 16 bits stay that small, and give the products of their widened values."""

import ml_dtypes
import numpy as np
import pytest

import opkiln
from opkiln.graph.plan import Options
from opkiln.graph.planning import plan_graph
from opkiln.graph.reading import read_all

pytestmark = pytest.mark.usefixtures("quick_cc")

N, K = 75, 896
RANDOM = np.random.default_rng(0)
W = {
    "packed": RANDOM.integers(0, 256, (N, K // 2), np.uint8),
    "signed": RANDOM.integers(-128, 128, (K, N), np.int8),
    "zero": RANDOM.integers(0, 16, (N, K // 32), np.uint8),
    "scale": RANDOM.standard_normal((N, K // 32), np.float32),
    "gain": RANDOM.standard_normal(N, np.float32),
    "half": RANDOM.standard_normal((N, K)).astype(np.float16),
    "widened": RANDOM.standard_normal((N, K)).astype(ml_dtypes.bfloat16).astype(np.float32),
}
LOW, HIGH = np.int64(W["packed"] & 15), np.int64(W["packed"] >> 4)
NEIGHBOURS = np.stack([LOW, HIGH], -1).reshape(N, K)
HALVES = np.stack([LOW.reshape(N, -1, 16), HIGH.reshape(N, -1, 16)], 2).reshape(N, K)
SCALES = W["scale"].repeat(32, 1)

# The bits of a weight, the body, and the weights as a matrix.
LAYERS = {
    "neighbours": (
        4,
        "y[t, n] = sum((int32((packed[n, k // 2] >> uint8(4 * (k % 2))) & 15) - 8)"
        " * scale[n, k // 32] * x[t, k] for k in range(896))",
        (NEIGHBOURS - 8) * SCALES,
    ),
    "halves_with_zeros": (
        4,
        "y[t, n] = sum(2 * x[t, 32 * g + 16 * h + j] * scale[n, g]"
        " * (int32(packed[n, 16 * g + j] >> uint8(4 * h) & 15) - zero[n, g])"
        " for h in range(2) for g in range(28) for j in range(16))",
        2 * (HALVES - W["zero"].repeat(32, 1)) * SCALES,
    ),
    "by_column": (
        8,
        "y[t, n] = gain[n] * sum(x[t, k] * signed[k, n] for k in range(896))",
        np.float64(W["signed"].T) * W["gain"][:, None],
    ),
    "in_a_workspace": (
        8,
        "w[n, k] = signed[k, n] * scale[n, k // 32]\n  y[t, n] = sum(x[t, k] * w[n, k] for k in range(896))",
        np.float64(W["signed"].T) * SCALES,
    ),
    "halves": (16, "y[t, n] = sum(x[t, k] * half[n, k] for k in range(896))", np.float64(W["half"])),
    "widened": (16, "y[t, n] = sum(x[t, k] * widened[n, k] for k in range(896))", np.float64(W["widened"])),
}


def spec_of(name, body, graph, rows):
    used = {key: f"{array.dtype}{list(array.shape)}" for key, array in W.items() if f"{key}[" in body}
    workspaces = f'workspaces: {{w: "float32[{N}, {K}]"}}\n' * ("w[n, k] =" in body)
    constants = {key: {"type": kind, "file": "weights.npz"} for key, kind in used.items()}
    return f"""
op: {graph}_op
inputs: {dict(x=f"float32[T, {K}]", **used)}
{workspaces}outputs: {{y: "float32[T, {N}]"}}
compute: |
  {body}
---
graph: {graph}
inputs: {{x: "float32[{rows}, {K}]"}}
constants: {constants}
nodes:
  y: {{op: {graph}_op, inputs: {dict(x="x", **{key: key for key in used})}}}
outputs: {{y: y}}
"""


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("narrow")
    np.savez(folder / "weights.npz", **W)
    texts = [spec_of(name, body, name, "T") for name, (_, body, _) in LAYERS.items()]
    texts += (spec_of(name, LAYERS[name][1], f"{name}_vector", 1) for name in ("neighbours", "halves"))
    (folder / "layers.yaml").write_text("---".join(texts))
    return folder / "layers.yaml"


@pytest.fixture(scope="module")
def kernels(spec):
    return opkiln.load(
        spec, ops=[*LAYERS, "neighbours_vector", "halves_vector", "neighbours_op", "halves_op"]
    )


def check(layer, name, rows, *weights):
    x, matrix = RANDOM.standard_normal((rows, K), np.float32), LAYERS[name][2]
    np.testing.assert_array_less(
        np.abs(layer(x, *weights) - x @ matrix.T), 3e-7 * (np.abs(x) @ np.abs(matrix.T))
    )


@pytest.mark.parametrize("rows", [1, 2, 13, 145])
@pytest.mark.parametrize("name", LAYERS)
def test_products_agree(kernels, name, rows):
    check(getattr(kernels, name), name, rows)


@pytest.mark.parametrize("name", ["neighbours", "halves"])
def test_a_single_vector(kernels, name):
    check(getattr(kernels, f"{name}_vector"), name, 1)


@pytest.mark.parametrize("rows", [1, 3, 13])
def test_weights_that_are_inputs(kernels, rows):
    check(kernels.neighbours_op, "neighbours", rows, W["packed"], W["scale"])
    check(kernels.halves_op, "halves", rows, W["half"])


def test_weights_are_stored_at_their_own_width(spec):
    for op in (op for op in read_all([spec]) if hasattr(op, "graphs")):
        plan, bits = plan_graph(op.graphs[0], Options()), LAYERS[op.signature.name.removesuffix("_vector")][0]
        padded = 96 * K
        assert max(array.nbytes for array in plan.weights.values()) == padded * bits // 8, op.signature.name


def test_narrow_vectors_agree(spec):
    generic = opkiln.load(spec, ops=["neighbours", "halves"], isa="generic")
    for name in ("neighbours", "halves"):
        for rows in (1, 7):
            check(getattr(generic, name), name, rows)
