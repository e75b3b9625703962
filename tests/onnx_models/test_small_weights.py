"""Narrow weights reach the op that reads them as they are stored, and give what the widened ones give."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from opkiln.onnx.backend import load_drafts
from opkiln.onnx.convert import convert
from opkiln.onnx.documents import specs_of

RANDOM = np.random.default_rng(0)
DEPTH, COLUMNS = 41, 6  # the last block is short, and ends in the middle of a byte
INT4, UINT4 = ml_dtypes.int4, ml_dtypes.uint4


def real(*shape, dtype=np.float32):
    return RANDOM.standard_normal(shape).astype(dtype)


def levels(dtype, *shape):
    limits = ml_dtypes.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max + 1, shape).astype(dtype)


def blocks(dtype, axis, has_zeros, scale_dtype=np.float32):
    """The text that makes `w` with its DEPTH along `axis`, and the weights."""
    order = slice(None, None, -1 if axis else 1)
    weights = {"q": levels(dtype, *(DEPTH, COLUMNS)[order])}
    weights["scale"] = (real(*(3, COLUMNS)[order]) / ml_dtypes.iinfo(dtype).max).astype(scale_dtype)
    if has_zeros:
        weights["zero"] = levels(dtype, *(3, COLUMNS)[order])
    return f"w = DequantizeLinear<axis = {axis}, block_size = 16>({', '.join(weights)})", weights


def halves(dtype, *shape):
    return "w = Cast<to = 1>(q)", {"q": real(*shape, dtype=dtype)}


GEMM = "y = Gemm<transB = 1, alpha = 0.5, beta = 2.0>(x, w, bias)"
TRANSPOSED = "t = Transpose(w) y = MatMul(x, t)"
LOOKUP = "rows = Gather(w, ids) y = Add(rows, x)"
CASES = {
    "int4": (blocks(INT4, 0, False), "y = MatMul(x, w)"),
    "int4_zeros": (blocks(INT4, 1, True), GEMM),
    "uint4": (blocks(UINT4, 1, False), TRANSPOSED),
    "uint4_zeros": (blocks(UINT4, 0, True), "a = MatMul(x, w) b = MatMul(x, w) y = Add(a, b)"),
    "int8": (blocks(np.int8, 0, True), "y = Gemm(x, w)"),
    "uint8": (blocks(np.uint8, 1, True), GEMM),
    "int4_rows": (blocks(INT4, 1, True), LOOKUP),
    "float16": (halves(np.float16, DEPTH, COLUMNS), "y = MatMul(x, w)"),
    "bfloat16": (halves(ml_dtypes.bfloat16, COLUMNS, DEPTH), GEMM),
    "float16_rows": (halves(np.float16, COLUMNS, DEPTH), LOOKUP),
}
INPUTS = {"x": real(2, DEPTH), "ids": np.int64([5, -2])}


@pytest.fixture
def model_of(make_model):
    def make(widening, reader, dtype="float"):
        text, weights = widening
        bias = real(COLUMNS, dtype=np.float32 if dtype == "float" else dtype)
        ports = f"({dtype}[2, {DEPTH}] x, int64[2] ids) => ({dtype}[2, ?] y)"
        return make_model(f"{ports} {{ {text} {reader} }}", bias=bias, **weights)

    return make


def assert_nothing_widens(draft, weight):
    """A node that reads only constants is worked out by the build, which stores its result."""
    constant = [node.op for node in draft.live_nodes() if not any(x.sources for x in node.operands)]
    assert set(constant) <= {"transpose", "multiply"}
    stored = [x for x in specs_of(draft, "net").weights.values() if x.size > 3 * COLUMNS]
    bits = 4 if weight.dtype in (INT4, UINT4) else 8 * weight.itemsize
    assert [x.nbytes for x in stored] == [COLUMNS * -(-DEPTH * bits // 8)]


@pytest.mark.parametrize("name", CASES)
def test_widened_weights_are_read_as_they_are_stored(name, model_of, interpreted):
    model = model_of(*CASES[name])
    assert_nothing_widens(convert(model), CASES[name][0][1]["q"])
    (expected,) = ReferenceEvaluator(model).run(None, INPUTS)
    np.testing.assert_allclose(interpreted(model)(*INPUTS.values())[0], expected, rtol=1e-5, atol=1e-5)


def test_a_float16_gemm_of_blocks_gives_float16(model_of, interpreted):
    model = model_of(blocks(INT4, 1, True, np.float16), GEMM, "float16")
    inputs = INPUTS | {"x": np.float16(INPUTS["x"])}
    (expected,) = ReferenceEvaluator(model).run(None, inputs)
    assert convert(model).outputs[0][1].dtype.value == "float16"
    np.testing.assert_allclose(interpreted(model)(*inputs.values())[0], expected, atol=2e-2)


@pytest.mark.parametrize(("axis", "scales"), [(0, (14, COLUMNS)), (1, (DEPTH, 2))])
def test_odd_blocks_along_the_sum_and_across_it(axis, scales, model_of, interpreted):
    weights = {"q": levels(INT4, DEPTH, COLUMNS), "scale": real(*scales)}
    model = model_of(
        (f"w = DequantizeLinear<axis = {axis}, block_size = 3>(q, scale)", weights), "y = MatMul(x, w)"
    )
    (expected,) = ReferenceEvaluator(model).run(None, INPUTS)
    np.testing.assert_allclose(interpreted(model)(*INPUTS.values())[0], expected, rtol=1e-5, atol=1e-4)


@pytest.mark.usefixtures("quick_cc")
def test_they_compile(model_of):
    models = {name: model_of(*CASES[name]) for name in ("int4_zeros", "int8", "bfloat16")}
    built = load_drafts({f"of_{name}": convert(model) for name, model in models.items()})
    for name, model in models.items():
        (expected,) = ReferenceEvaluator(model).run(None, INPUTS)
        np.testing.assert_allclose(built[f"of_{name}"](*INPUTS.values()), expected, rtol=1e-5, atol=1e-5)


def test_tied_embeddings_are_stored_once(interpreted, onnx_runtime):
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        tied (int64[N] ids) => (float[N, 40] y) <int64[2] shape = {40, 16}> {
            table = Reshape(packed, shape)
            x = com.microsoft.GatherBlockQuantized<block_size = 16>(table, ids, scale)
            y = com.microsoft.MatMulNBits<K = 32, N = 40, bits = 4, block_size = 16>(x, packed, scale)
        }
    """)
    weights = {"packed": levels(np.uint8, 40, 2, 8), "scale": real(40, 2) / 8}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    specs = specs_of(convert(model), "net")
    assert {name: x.shape for name, x in specs.weights.items()} == {"packed": (40, 16), "scale": (40, 2)}
    ids = np.int64([3, 39])
    np.testing.assert_allclose(interpreted(model)(ids)[0], onnx_runtime(model)(ids)[0], atol=1e-4)
