"""Symbolic sizes and the attributes that onnx's own tests leave out, held against ONNX Runtime."""

import numpy as np
import pytest

import opkiln

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def ints(*values):
    return np.int64(values)


def case(name, body, opset=21, **weights):
    return pytest.param(body, opset, weights, id=name)


def sliced(start, end, step):
    bounds = {"start": ints(start), "end": ints(end), "axis": ints(2), "step": ints(step)}
    return case(f"slice {start}:{end}:{step}", "y = Slice(x, start, end, axis, step)", **bounds)


def resized(attributes, *scales):
    return case(f"resize {attributes}", f'y = Resize<{attributes}>(x, "", scales)', scales=np.float32(scales))


def recurrent(operator, gates, attributes):
    body = f"""
        rows = ReduceSum<keepdims = 0>(x, last)
        steps = Transpose<perm = [2, 0, 1]>(rows)
        all, state = {operator}<hidden_size = 3, direction = "bidirectional" {attributes}>(steps, w, r, b)
        y = Add(all, state)
    """
    weights = {"w": normal(2, 3 * gates, 4), "r": normal(2, 3 * gates, 3) / 2, "b": normal(2, 6 * gates)}
    return case(f"{operator} {attributes}", body, last=ints(3), **weights)


END = 2**63 - 1
CASES = [
    *(sliced(*bounds) for bounds in [(1, END, 1), (0, -1, 2), (-1, END, 1), (-7, 8, 3), (-1, -END, -1)]),
    *(sliced(*bounds) for bounds in [(7, 1, -2), (2, 100, 1), (-2, -100, -3), (-3, 4, 1), (7, END, 1)]),
    sliced(0, -7, 2),
    case("conv same", 'y = Conv<auto_pad = "SAME_LOWER", strides = [2, 3]>(x, w)', w=normal(2, 4, 4, 2)),
    case(
        "conv groups", "y = Conv<group = 2, pads = [1, 0, 2, 1]>(x, w, b)", w=normal(6, 2, 2, 3), b=normal(6)
    ),
    case("conv library groups", "y = Conv<group = 2, dilations = [2, 2]>(x, w)", w=normal(6, 2, 2, 2)),
    case("conv depthwise", "y = Conv<group = 4, pads = [1, 1, 1, 1]>(x, w)", w=normal(4, 1, 3, 3)),
    case(
        "conv transposed",
        "y = ConvTranspose<group = 2, strides = [2, 3], pads = [1, 0, 0, 2], dilations = [2, 1]>(x, w, b)",
        w=normal(4, 3, 2, 3),
        b=normal(6),
    ),
    *(
        case(
            f"conv transposed {text}",
            f"y = ConvTranspose<{text}>(x, w, b)",
            w=normal(4, 2, 3, 4),
            b=normal(2),
        )
        for text in (
            "strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 0]",
            "strides = [4, 1], pads = [0, 2, 1, 0]",
            'strides = [3, 2], dilations = [1, 2], auto_pad = "SAME_UPPER"',
        )
    ),
    case(
        "spectrogram",
        "wave = Reshape(x, shape) y = STFT(wave, step, window)",
        shape=ints(0, -1, 1),
        step=np.int64(37),
        window=normal(9),
    ),
    case(
        "sequences",
        """
        parts = SplitToSequence<axis = 1>(x, three)
        last = SequenceAt(parts, minus)
        more = SequenceInsert(parts, last, zero)
        y = ConcatFromSequence<axis = 1>(more)
        """,
        three=np.int64(3),
        minus=np.int64(-1),
        zero=np.int64(0),
    ),
    case("max pool", "y = MaxPool<kernel_shape = [3, 2], strides = [2, 3], ceil_mode = 1>(x)"),
    case(
        "max pool indices",
        "top, at = MaxPool<kernel_shape = [2, 2], storage_order = 1>(x) y = Cast<to = 1>(at)",
    ),
    case(
        "average pool",
        "y = AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 0, 0], ceil_mode = 1,"
        " count_include_pad = 1>(x)",
    ),
    resized('mode = "nearest", coordinate_transformation_mode = "asymmetric"', 1, 1, 2, 3),
    resized('mode = "linear"', 1, 1, 0.7, 1.5),
    resized('mode = "cubic", coordinate_transformation_mode = "align_corners"', 1, 1, 2, 2),
    case(
        "affine grid",
        """
        corner = Slice(x, starts, ends, axes)
        theta = ReduceSum<keepdims = 0>(corner, one)
        s = Shape(x)
        y = AffineGrid(theta, s)
        """,
        starts=ints(0, 0),
        ends=ints(2, 3),
        axes=ints(2, 3),
        one=ints(1),
    ),
    case(
        "fold",
        "s = Shape<start = 2>(x) rows = Reshape(x, shape) y = Col2Im<pads = [1, 0, 0, 1]>(rows, s, block)",
        shape=ints(0, 4, -1),
        block=ints(2, 2),
    ),
    case("pad", 'y = Pad<mode = "reflect">(x, pads)', pads=ints(0, 0, 2, -1, 0, 1, 1, 3)),
    case("softmax 11", "y = Softmax<axis = 2>(x)", opset=11),
    case("softmax 13", "y = Softmax<axis = 2>(x)", opset=13),
    case("reduce 11", "y = ReduceLogSumExp<axes = [0, -1]>(x)", opset=11),
    case("clip 6", "y = Clip<min = -0.5>(x)", opset=10),
    case("split", "a, b = Split<axis = 1, num_outputs = 2>(x) y = Concat<axis = 2>(b, a, b)"),
    case("tile", "y = Tile(x, repeats)", repeats=ints(2, 1, 3, 1)),
    case("gather", "y = Gather<axis = 2>(x, at)", at=ints(-1, 2, 0, -3).reshape(2, 2)),
    case("last row", "y = Gather<axis = 2>(x, at)", at=np.int64(-1)),
    case("einsum", 'y = Einsum<equation = "...ij,...kj->...ki">(x, x)'),
    case("cumsum", "y = CumSum<reverse = 1, exclusive = 1>(x, axis)", axis=np.int64(2)),
    case("lrn", "y = LRN<size = 3, alpha = 0.5>(x)"),
    case("instance norm", "y = InstanceNormalization(x, g, b)", g=normal(4), b=normal(4)),
    case("open reshape", "y = Reshape(x, shape)", shape=ints(0, 2, -1)),
    case("sizes as values", "s = Shape(x) n = ReduceProd(s) f = Cast<to = 1>(n) y = Div(x, f)"),
    case(
        "expand as torch writes it",
        """
        s = Shape<start = 3>(x)
        wanted = Concat<axis = 0>(minus, s)
        kept = Equal(wanted, minus)
        shape = Where(kept, one, wanted)
        y = Expand(column, shape)
        """,
        minus=ints(-1),
        one=ints(1),
        column=normal(3, 1),
    ),
    case(
        "causal mask",
        """
        s = Shape(x)
        n = Gather(s, three)
        steps = Range(zero, n, one)
        column = Unsqueeze(steps, axis)
        seen = LessOrEqual(steps, column)
        mask = Cast<to = 1>(seen)
        y = MatMul(x, mask)
        """,
        three=np.int64(3),
        zero=np.int64(0),
        one=np.int64(1),
        axis=ints(1),
    ),
    recurrent("RNN", 1, ""),
    recurrent("GRU", 3, ""),
    recurrent("GRU", 3, ", linear_before_reset = 1"),
    recurrent("LSTM", 4, ""),
]


@pytest.mark.parametrize(("body", "opset", "weights"), CASES)
def test_one_import_serves_several_sizes(body, opset, weights, make_model, interpreted, onnx_runtime):
    model = make_model(f"(float[N, 4, H, W] x) => (float y) {{ {body} }}", opset, **weights)
    model.graph.output[0].type.tensor_type.ClearField("shape")
    ours, theirs = interpreted(model), onnx_runtime(model)
    for x in (normal(1, 4, 5, 6), normal(2, 4, 10, 7)):
        np.testing.assert_allclose(ours(x)[0], theirs(x)[0], rtol=1e-4, atol=1e-5, strict=True)


def test_softmax_follows_the_opset(make_model, interpreted):
    text = "(float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax(x) }"
    for opset, expected in ((11, 0.25), (13, 0.5)):
        assert (interpreted(make_model(text, opset))(np.zeros((1, 2, 2), np.float32))[0] == expected).all()


def test_integer_division_truncates_at_import_and_in_a_call(make_model, interpreted):
    a, b = ints(-7, 7, -7, 7), ints(2, -2, -2, 2)
    text = "(int64[4] x) => (int64[4] called, int64[4] folded) { called = Div(x, b) folded = Div(a, b) }"
    assert [y.tolist() for y in interpreted(make_model(text, a=a, b=b))(a)] == [[-3, -3, 3, 3]] * 2


def test_an_omitted_input_has_an_empty_name(make_model, interpreted):
    model = make_model('(float[2] x) => (float[2] y) { y = Clip(x, "", high) }', high=np.float32(1))
    assert interpreted(model)(np.float32([-5, 5]))[0].tolist() == [-5, 1]


def test_a_slice_that_would_be_cut_short_is_refused_in_the_call(make_model, interpreted):
    text = "(float[N] x) => (float[N] y) { n = Shape(x) rows = Slice(table, zero, n) y = Add(x, rows) }"
    run = interpreted(make_model(text, table=np.arange(100, dtype=np.float32), zero=ints(0)))
    assert run(np.float32([5, 5]))[0].tolist() == [5, 6]
    with pytest.raises(ValueError, match="N <= 100"):
        run(normal(101))


def test_a_product_of_bytes_is_exact(make_model, imported, tmp_path, quick_cc):
    """The sums pass 2 ** 24, beyond which a float32 has no odd numbers."""
    a, b = RANDOM.integers(240, 256, (3, 768), np.uint8), RANDOM.integers(110, 128, (768, 2), np.int8)
    text = '(uint8[M, 768] a) => (int32[M, 2] y) { y = MatMulInteger(a, b, "", zero) }'
    imported(make_model(text, b=b, zero=np.int8(-128)))
    assert opkiln.load(tmp_path / "specs").net(a).tolist() == (np.int64(a) @ (np.int64(b) + 128)).tolist()


@pytest.mark.parametrize(
    ("product", "x_shape", "w_shape", "axis", "is_folded"),
    [
        ("Conv<pads = [1, 1, 1, 1]>(a, b, bias)", (2, 5, 6, 7), (20, 5, 3, 3), 0, True),
        ("Conv<group = 20>(a, b)", (1, 20, 4, 4), (20, 1, 3, 3), 0, True),
        ("MatMul(a, b)", (2, 9, 7), (7, 20), 1, True),
        ("Gemm<transA = 1, transB = 1>(a, b, bias)", (7, 9), (20, 7), 0, True),
        ("MatMul(a, b)", (9, 20), (20, 7), 0, False),  # a scale for each term
        ("MatMul(a, b)", (1, 40_000), (40_000, 20), 1, False),  # an int32 might overflow
    ],
)
def test_dequantised_operands_are_multiplied_as_integers(
    make_model, imported, interpreted, product, x_shape, w_shape, axis, is_folded
):
    from onnx.reference import ReferenceEvaluator

    x, w = RANDOM.integers(0, 256, x_shape, np.uint8), RANDOM.integers(-128, 128, w_shape, np.int8)
    text = f"""(uint8{list(x_shape)} x) => (float[{", ".join("?" * len(x_shape))}] y) {{
        a = DequantizeLinear(x, step, zero)
        b = DequantizeLinear<axis = {axis}>(w, steps, zeros)
        y = {product}
    }}"""
    steps = {"step": np.float32(0.02), "steps": normal(20), "zero": np.uint8(100), "zeros": w.ravel()[:20]}
    model = make_model(text, w=w, bias=normal(20), **steps)
    assert ("int32" in imported(model)) is is_folded
    (expected,) = ReferenceEvaluator(model).run(None, {"x": x})
    np.testing.assert_allclose(interpreted(model)(x)[0], expected, atol=1e-4 * np.abs(expected).max())


def test_a_nearest_resize_picks_the_same_pixels(make_model, interpreted, onnx_runtime):
    resize = 'Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">'
    text = f"""(float[N] x, float[M] like) => (float[M] y, float[K] z) {{
        sizes = Shape(like)
        y = {resize}(x, "", "", sizes)
        z = {resize}(x, "", scales)
    }}"""
    model = make_model(text, scales=np.float32([1.1]))
    ours, theirs = interpreted(model), onnx_runtime(model)
    for lengths in ((14, 2), (14, 18), (26, 22), (21, 27), (33, 39)):
        arrays = [np.arange(length, dtype=np.float32) for length in lengths]
        assert [y.tolist() for y in ours(*arrays)] == [y.tolist() for y in theirs(*arrays)]
