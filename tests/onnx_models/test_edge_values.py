"""Values at the ends of their types, ties and empty sequences, held against ONNX Runtime."""

from itertools import product

import numpy as np
import onnx
import pytest
from onnx import ValueInfoProto, helper, numpy_helper

from opkiln.onnx.backend import load_drafts
from opkiln.onnx.convert import convert
from opkiln.onnx.draft import Draft
from opkiln.onnx.scaling import scaled_length
from opkiln.onnx.sizes import Size

pytestmark = pytest.mark.usefixtures("quick_cc")

RANDOM = np.random.default_rng(0)
MOST = 2**63 - 1


def one_node(operator, inputs, constants=(), *, outputs=1, symbolic=False, opset=19, **attributes):
    """A model whose node takes `inputs`, then `constants`, and the arrays to call it with."""
    fixed = {f"c{n}" if array is not None else "": array for n, array in enumerate(constants)}
    names = [f"x{n}" for n in range(len(inputs))]
    declared = [
        helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim if symbolic else x.shape
        )
        for name, x in zip(names, inputs, strict=True)
    ]
    names += [f"c{n}" if array is not None else "" for n, array in enumerate(constants)]
    results = [f"y{n}" for n in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(operator, names, results, **attributes)],
        "one",
        declared,
        [ValueInfoProto(name=name) for name in results],
        [numpy_helper.from_array(array, name) for name, array in fixed.items() if name],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10), inputs


def ints(*values):
    return np.int64(values)


def half(*shape, scale=1.0):
    return (RANDOM.standard_normal(shape) * scale).astype(np.float16)


def ramp(length):
    return np.arange(length, dtype=np.float32)


def recurrent(operator, gates, lengths):
    states = [np.full((2, 3, 2), 0.5, np.float32)] * (1 + (operator == "LSTM"))
    weights = [half(2, 2 * gates, 2), half(2, 2 * gates, 2), half(2, 4 * gates)]
    inputs = [*(x.astype(np.float32) for x in (half(4, 3, 2), *weights)), np.int32(lengths), *states]
    return one_node(operator, inputs, outputs=1 + len(states), hidden_size=2, direction="bidirectional")


def assert_same(found, expected, tolerance):
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        if ours.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance * 1e-3)
        else:
            np.testing.assert_array_equal(ours, theirs)


WIDE = np.int32(
    [[2**31 - 1, 2**31 - 1], [300_000, 400_000], [-(2**31), -7], [50_000, 3], [2**31 - 1, -(2**31)]]
)
WIDER = np.int64([[2**62, 2**62], [3 * 10**9, 4 * 10**9], [-(2**63), -(2**62)], [-3, 4]])
EXACT = {
    **{
        f"{kind} of {x.dtype}": one_node(f"Reduce{kind}", [x], [ints(1)])
        for kind in ("L1", "L2", "Sum", "SumSquare", "Prod", "Mean")
        for x in (WIDE, WIDER)
    },
    "LogSumExp of int32": one_node("ReduceLogSumExp", [WIDE[[1, 3, 4]]], [ints(1)]),
    "odd power": one_node("Pow", [np.float32([-1, -1, -2]), ints(2**24 + 1, 2**24 + 2, 2**31 + 1)]),
    "odd constant power": one_node("Pow", [np.float16([-1, 1])], [np.int32(2**24 + 1)]),
    "odd float power": one_node("Pow", [np.float32([-1, -1]), np.float64([2**24 + 1, 2**40])]),
    "odd integer power": one_node("Pow", [np.int32([-1, -1]), ints(2**24 + 1, 2**33)]),
    **{
        f"slice by {step}, symbolic={symbolic}": one_node(
            "Slice", [ramp(5)], [*map(ints, (start, end, 0, step))], symbolic=symbolic
        )
        for start, end, step in [
            (0, MOST, MOST),
            (3, MOST, -1),
            (2, 4, 2**31 - 2),
            (-1, -MOST - 1, -MOST - 1),
            (3, 2, 2**62),
        ]
        for symbolic in (False, True)
    },
    **{
        f"resize {length} by {scale}, symbolic={symbolic}": one_node(
            "Resize", [ramp(length)], [None, np.float32([scale])], symbolic=symbolic
        )
        for length, scale in [(100, 0.53), (10, 0.7), (90, 1.3), (10, 1.3)]
        for symbolic in (False, True)
    },
}
ROUNDED = {
    "gemm with alpha": one_node("Gemm", [np.full((1, 4), 200, np.float16)] * 2, transB=1, alpha=0.125),
    "gemm with a tiny alpha": one_node("Gemm", [np.full((2, 2), 6e4, np.float16)] * 2, alpha=1e-9),
    "gemm with c": one_node(
        "Gemm", [np.full((2, 2), 200, np.float16)] * 2, [np.float16([-2e4, -3e4])], beta=2.0
    ),
    "mean": one_node("Mean", [np.float16([6e4])] * 2),
    "sum": one_node("Sum", [np.float16([6e4]), np.float16([6e4]), np.float16([-6e4])]),
    "cumsum": one_node("CumSum", [np.ones(3000, np.float16)], [np.int64(0)]),
    "softmax": one_node("Softmax", [np.zeros(70_000, np.float16)]),
    "mean and variance": one_node("MeanVarianceNormalization", [half(2, 2, 3, 3, scale=1000)]),
    "instance norm": one_node(
        "InstanceNormalization", [half(1, 2, 50)], [half(2, scale=100), half(2, scale=100)]
    ),
    "batch norm in training": one_node(
        "BatchNormalization", [half(8, 2, scale=200)], [np.abs(half(2))] * 4, outputs=3, training_mode=1
    ),
    "attention": one_node("Attention", [half(1, 1, 3, 8, scale=300)] * 3, opset=23),
    "rnn": one_node(
        "RNN",
        [np.full((1, 1, 1), 300, np.float16)],
        [np.float16([[[300]]]), half(1, 1, 1), np.float16([[-6e4, -6e4]])],
        hidden_size=1,
    ),
}
RECURRENT = {name: recurrent(name, gates, [0, 4, 2]) for name, gates in [("RNN", 1), ("GRU", 3), ("LSTM", 4)]}


@pytest.mark.parametrize("name", [*EXACT, *RECURRENT])
def test_a_node_agrees_with_onnx_runtime(name, interpreted, onnx_runtime):
    model, inputs = (EXACT | RECURRENT)[name]
    assert_same(interpreted(model)(*inputs), onnx_runtime(model)(*inputs), 1e-3 if name in RECURRENT else 0)


def in_float32(model):
    """ONNX Runtime has few kernels for float16, and none is the measure of the others."""
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    for value in wide.graph.input:
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    for tensor in wide.graph.initializer:
        if (array := numpy_helper.to_array(tensor)).dtype == np.float16:
            tensor.CopyFrom(numpy_helper.from_array(array.astype(np.float32), tensor.name))
    return wide


@pytest.mark.parametrize("name", ROUNDED)
def test_float16_is_rounded_once(name, interpreted, onnx_runtime):
    model, inputs = ROUNDED[name]
    expected = onnx_runtime(in_float32(model))(*(x.astype(np.float32) for x in inputs))
    found = [y.astype(np.float16) for y in interpreted(model)(*inputs)]
    assert_same(found, [y.astype(np.float16) for y in expected], 2e-3)


@pytest.mark.parametrize("operator", ["Softmax", "LogSoftmax"])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_float16_softmax_does_not_round_its_terms(operator, axis, interpreted, onnx_runtime):
    model, (x,) = one_node(operator, [half(40, 50, scale=4)], axis=axis)
    (found,), (expected,) = interpreted(model)(x), onnx_runtime(model)(x)
    np.testing.assert_array_max_ulp(found.astype(np.float16), expected, 1)
    assert np.mean(found.astype(np.float16) == expected) > 0.99


@pytest.mark.parametrize("weights", ["Identity(p)", "Where(kept, p, zero)"])
def test_float16_attention_weights_are_not_rounded(weights, make_model, interpreted, onnx_runtime):
    ports = "(float16[40, 50] x, float16[50, 8] v, bool[40, 1] kept) => (float16[40, 8] y)"
    model = make_model(f"{ports} {{ p = Softmax(x) w = {weights} y = MatMul(w, v) }}", zero=np.float16(0))
    inputs = half(40, 50, scale=4), half(50, 8), RANDOM.random((40, 1)) < 0.9
    (found,), (expected,) = interpreted(model)(*inputs), onnx_runtime(model)(*inputs)
    assert np.mean(found.astype(np.float16) == expected) > 0.99


def test_sums_of_int64_that_fit_are_exact(interpreted):
    model, (x,) = one_node("ReduceSum", [ints(2**60, 2**60, 1)])
    assert interpreted(model)(x)[0].tolist() == [2**61 + 1]


@pytest.mark.parametrize("scale", [0.53, 0.7, 1.3, 1 / 3, 224 / 1333, 7.77, 0.001, 2])
def test_a_symbolic_length_is_scaled_in_float32(scale):
    scale, draft = float(np.float32(scale)), Draft()
    size = scaled_length(Size.named("N"), scale, draft)
    formula = compile(str(next(iter(draft.dims), size)), "size", "eval")
    lengths = np.arange(100_000)
    expected = (lengths.astype(np.float32) * np.float32(scale)).astype(np.int64)
    np.testing.assert_array_equal(eval(formula, {"N": lengths, "min": np.minimum}), expected)


TIES = [
    ("half_pixel", "round_prefer_floor"),
    ("pytorch_half_pixel", "floor"),
    ("half_pixel_symmetric", "round_prefer_ceil"),
    ("asymmetric", "round_prefer_floor"),
    ("align_corners", "ceil"),
]
FAILING = {
    "gather": one_node("Gather", [ramp(5), ints(1, -7)]),
    "gather_elements": one_node("GatherElements", [ramp(5), ints(1, -7)]),
    "gather_nd": one_node("GatherND", [ramp(5), ints(-7)]),
    "scatter_elements": one_node("ScatterElements", [ramp(5), ints(-7), ramp(1)]),
    "scatter_nd": one_node("ScatterND", [ramp(5), np.int64([[-7]]), ramp(1)]),
}
CHAIN = """<ir_version: 10, opset_import: ["" : 19]> model (float[1, 1, N] x) => (float[1, 1, M] y)
<float[3] up = {1, 1, 1.3}, float[3] down = {1, 1, 0.53}> {
    long = Resize(x, "", up)
    pooled = MaxPool<kernel_shape = [2], strides = [2]>(long)
    y = Resize<mode = "linear">(pooled, "", down)
}"""
LENGTHS = {
    "reverse": one_node("ReverseSequence", [ramp(4).reshape(2, 2), ints(2, -1)]),
    "lengths": recurrent("RNN", 1, [1, -1, 2]),
}

OVER_CHANNELS = {
    dtype: one_node("ReduceLogSumExp", [RANDOM.uniform(-9, 3, (2, 5, 3, 19)).astype(dtype)], [ints(1)])
    for dtype in ("float32", "int32")
}


@pytest.fixture(scope="module")
def resizers():
    text = """<ir_version: 10, opset_import: ["" : 19]> model (float[N] x, float[M] like) => (float[M] y) {{
        sizes = Shape(like)
        y = Resize<coordinate_transformation_mode = "{}", nearest_mode = "{}">(x, "", "", sizes)
    }}"""
    return {f"resize{n}": onnx.parser.parse_model(text.format(*modes)) for n, modes in enumerate(TIES)}


@pytest.fixture(scope="module")
def kernels(resizers):
    models = resizers | {
        f"net_{name}": model for name, (model, _) in (FAILING | LENGTHS | OVER_CHANNELS).items()
    }
    models["chain"] = onnx.parser.parse_model(CHAIN)
    return load_drafts({name: convert(model) for name, model in models.items()})


def test_rounded_lengths_feed_later_nodes(kernels, onnx_runtime):
    theirs = onnx_runtime(onnx.parser.parse_model(CHAIN))
    for length in (10, 90, 154):
        x = ramp(length).reshape(1, 1, -1)
        np.testing.assert_allclose(kernels["chain"](x), theirs(x)[0], atol=1e-3, strict=True)


@pytest.mark.parametrize("dtype", OVER_CHANNELS)
def test_log_sum_exp_over_channels(dtype, kernels):
    """Against NumPy, since ONNX Runtime truncates each term of an integer sum."""
    (x,) = OVER_CHANNELS[dtype][1]
    expected = np.logaddexp.reduce(x.astype(np.float64), axis=1, keepdims=True).astype(dtype)
    np.testing.assert_allclose(kernels[f"net_{dtype}"](x), expected, rtol=0, atol=1e-5, strict=True)


def test_nearest_pixels_break_ties_as_onnx_runtime_does(kernels, resizers, onnx_runtime):
    for name, model in resizers.items():
        theirs = onnx_runtime(model)
        for before, after in product(range(1, 80), repeat=2):
            x, like = ramp(before), ramp(after)
            assert kernels[name](x, like).tolist() == theirs(x, like)[0].tolist(), (name, before, after)


@pytest.mark.parametrize("name", FAILING)
def test_an_index_error_gives_the_callers_index(name, kernels):
    with pytest.raises(IndexError, match="index -7 "):
        kernels[f"net_{name}"](*FAILING[name][1])


@pytest.mark.parametrize("name", LENGTHS)
def test_a_negative_sequence_length_is_refused(name, kernels):
    with pytest.raises(ValueError, match="length"):
        kernels[f"net_{name}"](*LENGTHS[name][1])
