"""Sizes, branches and loops that the data decides, held against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file

from opkiln.onnx import ModelError
from opkiln.onnx.backend import load_drafts
from opkiln.onnx.convert import convert

RANDOM = np.random.default_rng(0)
END = 2**63 - 1
NUMBERS = {name: np.int64(n) for n, name in enumerate(["zero", "one", "two", "three"])}
NUMBERS |= {"at0": np.int64([0]), "at1": np.int64([1]), "last": np.int64([-1]), "back": np.int64([-2])}
NUMBERS |= {"end": np.int64([END]), "half": np.float32(0.5), "yes": np.bool_(True)}


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def assert_same(ours, theirs):
    for found, wanted in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=1e-5, strict=True)


def signed(*pairs):
    return [[a, b] for a in pairs for b in pairs]


TWO = "a = Slice(n, at0, at1) b = Slice(n, at1, end)"
# The body, and values of `n` for it. `x` is float[N, 3].
COMPUTED = {
    "reshape": ("y = Reshape(x, n)", [[2, 6], [-1, 2], [0, -1], [12, 1]]),
    "reshape with -1": (f"{TWO} s = Concat<axis = 0>(a, last, at1) y = Reshape(x, s)", [[2, 0], [0, 0]]),
    "expand": ("r = Unsqueeze(x, at0) s = Concat<axis = 0>(n, at1) y = Expand(r, s)", [[2, 1], [0, 4]]),
    "expand as torch writes it": (
        f"""{TWO} s = Concat<axis = 0>(a, at1, last) free = Equal(s, last) t = Where(free, at1, s)
        row = Slice(x, at0, at1) e = Expand(row, t) y = Add(e, x)""",
        [[2, 0], [1, 0]],
    ),
    "tile": ("y = Tile(x, n)", [[2, 1], [1, 3], [0, 2]]),
    "pad": ("s = Concat<axis = 0>(n, at1, at0) y = Pad(x, s)", [[0, 0], [5, 2], [-2, -1]]),
    "reflect": ('s = Concat<axis = 0>(n, at1, at0) y = Pad<mode = "reflect">(x, s)', [[2, 1], [-1, -1]]),
    "fill": ("y = ConstantOfShape<value = float[1] {2}>(n)", [[0, 3], [40, 2]]),
    "top k": (f"{TWO} y, i = TopK<axis = 0>(x, a)", [[1, 0], [4, 0]]),
    "slice": (f"{TWO} y = Slice(x, a, b)", signed(-9, -2, 0, 1, 3, END)),
    "slice backwards": (f"{TWO} y = Slice(x, a, b, at0, back)", signed(-END, -2, 0, 3, END)),
    "slice in steps": (
        f"{TWO} y = Slice(x, a, back, at0, b)",
        [[start, step] for start in (-9, 0, 3, END) for step in (-END - 1, -2, -1, 1, 3, END)],
    ),
    "slice in steps from a shape": (
        "s = Shape<start = 0, end = 1>(n) h = Shape<end = 1>(x) k = Div(h, s) y = Slice(x, at0, end, at1, k)",
        [[0, 0]],
    ),
    "range": (
        "a = Gather(n, zero) b = Gather(n, one) r = Range(a, three, b) y = Cast<to = 1>(r)",
        [[0, 1], [-7, 3], [9, -2], [9, 2]],
    ),
    "range of floats": (
        "a = Gather(n, zero) f = Cast<to = 1>(a) y = Range(half, f, half)",
        [[0, 0], [4, 0]],
    ),
    "ends of what may be empty": (
        f"""{TWO} k = Slice(x, at0, a) u = Slice(k, at1, end) v = Slice(k, last, end)
        y = Concat<axis = 0>(u, v)""",
        [[0, 0], [1, 0], [3, 0]],
    ),
}


@pytest.mark.parametrize("name", COMPUTED)
def test_an_input_gives_sizes(name, make_model, interpreted, onnx_runtime):
    body, values = COMPUTED[name]
    model = make_model(f"(float[N, 3] x, int64[2] n) => (y) {{ {body} }}", **NUMBERS)
    ours, theirs, x = interpreted(model), onnx_runtime(model), normal(4, 3)
    for n in map(np.int64, values):
        assert_same(ours(x, n), theirs(x, n))


SIZES, SCALES = [[1, 2, 9, 3], [1, 2, 5, 7], [1, 2, 1, 20]], [[1, 1, 2, 0.7], [1, 1, 1, 0.53], [1, 1, 0.3, 3]]
# The body, and values of `n` for it. `x` is float[1, 2, H, 10].
RESIZED = {
    "nearest": ('y = Resize(x, "", "", n)', SIZES),
    "shifted": (
        """y = Resize<coordinate_transformation_mode = "tf_half_pixel_for_nn", nearest_mode = "ceil">
            (x, "", "", n)""",
        SIZES,
    ),
    "linear": (
        'y = Resize<mode = "linear", coordinate_transformation_mode = "align_corners">(x, "", "", n)',
        SIZES,
    ),
    "antialias": ('y = Resize<mode = "linear", antialias = 1>(x, "", "", n)', SIZES),
    "in proportion": (
        'y = Resize<axes = [2, 3], keep_aspect_ratio_policy = "not_larger">(x, "", "", n)',
        [[7, 7], [3, 40]],
    ),
    "nearest by scales": ('y = Resize(x, "", n)', SCALES),
    "cubic by scales": ('y = Resize<mode = "cubic", exclude_outside = 1>(x, "", n)', SCALES),
    "antialias by scales": ('y = Resize<mode = "cubic", antialias = 1>(x, "", n)', SCALES),
    "some scales": ('s = Concat<axis = 0>(ones, n) y = Resize<mode = "linear">(x, "", s)', [[1.5, 0.7]]),
    "crop": (
        'y = Resize<mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize">(x, n, "", small)',
        [[0, 0, 0.1, -0.2, 1, 1, 0.8, 0.9]],
    ),
}


def resizing(make_model, name):
    body, values = RESIZED[name]
    kind = "int64" if np.array(values).dtype == np.int64 else "float"
    text = f"(float[1, 2, H, 10] x, {kind}[{len(values[0])}] n) => (y) {{ {body} }}"
    model = make_model(text, ones=np.float32([1, 1]), small=np.int64([1, 2, 3, 4]))
    return model, (np.int64 if kind == "int64" else np.float32)(values)


@pytest.mark.parametrize("name", RESIZED)
def test_an_input_gives_a_resize_its_sizes(name, make_model, interpreted, onnx_runtime):
    model, values = resizing(make_model, name)
    ours, theirs, x = interpreted(model, rounds=True), onnx_runtime(model), normal(1, 2, 5, 10)
    for n in values:
        assert_same(ours(x, n), theirs(x, n))


def test_an_infinity_stays_in_its_channel(make_model, interpreted):
    model, (sizes, *_) = resizing(make_model, "linear")
    x = normal(1, 2, 5, 10)
    x[0, 1] = np.inf
    assert np.isfinite(interpreted(model)(x, sizes)[0][0, 0]).all()


MASKED = {
    "nonzero": ("y", "y = NonZero(x)"),
    "compress": (
        "y",
        "c = ReduceMax<keepdims = 0>(x, at0) m = Greater(c, half) y = Compress<axis = 1>(x, m)",
    ),
    "unique": ("y, i, j, c", "y, i, j, c = Unique(x)"),
    "unique as they come": ("y, i, j, c", "y, i, j, c = Unique<sorted = 0>(x)"),
    "unique rows": ("y, i, j, c", "y, i, j, c = Unique<axis = 0>(x)"),
    "assignment under a mask": (
        "y",
        """m = Greater(x, half) a = NonZero(m) at = Transpose(a) picked = GatherND(x, at) e = Exp(picked)
        b = NonZero(m) to = Transpose(b) y = ScatterND(x, to, e)""",
    ),
}


@pytest.mark.parametrize("name", MASKED)
def test_values_give_sizes(name, make_model, interpreted, onnx_runtime):
    outputs, body = MASKED[name]
    model = make_model(f"(float[N, 2] x) => ({outputs}) {{ {body} }}", **NUMBERS)
    ours, theirs = interpreted(model), onnx_runtime(model)
    for x in (np.zeros((1, 2)), RANDOM.integers(-1, 2, (11, 2))):
        assert_same(ours(np.float32(x)), theirs(np.float32(x)))


def test_too_many_sizes_are_refused(make_model, imported):
    nodes = " ".join(f"x{n + 1} = Neg(x{n}) y{n} = NonZero(x{n})" for n in range(64))
    with pytest.raises(ModelError, match="65 symbolic sizes, and the limit is 63"):
        imported(make_model(f"(float[N] x0) => (y0) {{ {nodes} }}"))


DETECTOR = """(float[1, N, 4] boxes, float[1, 3, N] scores, int64[1] most, float[1] least) => (chosen, kept) {
    chosen = NonMaxSuppression(boxes, scores, most, half, least)
    index = Gather<axis = 1>(chosen, two)
    kept = Gather<axis = 1>(boxes, index)
}"""

# Each phoneme lasts as long as the model says, as in Piper and Kokoro.
SPEECH = """(float[1, 4, N] sounds, float[N] durations) => (wave) {
    whole = Ceil(durations) ends = CumSum(whole, zero) total = Gather(ends, minus)
    frames = Cast<to = 7>(total) numbers = Range(zero, frames, one) times = Cast<to = 1>(numbers)
    column = Unsqueeze(ends, at1) lengths = Unsqueeze(whole, at1) starts = Sub(column, lengths)
    before = Less(times, column) after = GreaterOrEqual(times, starts) during = And(before, after)
    path = Cast<to = 1>(during) spread = MatMul(sounds, path)
    mixed = Conv<pads = [1, 1]>(spread, filters) fine = Resize(mixed, "", twice)
    wave = Conv(fine, last_filter)
}"""

BRANCHES = """(float[N, 3] x, bool flag) => (y, z) {
    y, z = If(flag) <
        then_branch = a () => (float[N, 3] u, float[A] v) { u = MatMul(x, weight) v = Squeeze(x, at0) },
        else_branch = b () => (float[N, 3] p, float[B] q) {
            p = Identity(x) m = Greater(x, half) flat = Reshape(m, last) q = Compress(x, flat)
        }>
}"""

LOOPS = """(float[N, 3] x, int64 trips, float limit) => (longer, totals, joined, final, sums) {
    none = SequenceEmpty()
    longer, list, totals = Loop(trips, yes, x, none) <
        body = step (int64 i, bool go, float[M, 3] rows, seq(float[N, 3]) all) => (on, more, added, t) {
            new = MatMul(rows, weight)
            latest = Slice(new, last, end)
            more = Concat<axis = 0>(rows, latest)
            size = Abs(more) t = ReduceSum<keepdims = 0>(size) on = Less(t, limit)
            f = Cast<to = 1>(i) scaled = Mul(x, f) added = SequenceInsert(all, scaled)
        }>
    joined = ConcatFromSequence<axis = 0>(list)
    start = Gather(weight, zero)
    final, sums = Scan(start, x) <
        num_scan_inputs = 1, scan_input_directions = [1],
        scan_output_axes = [1], scan_output_directions = [1],
        body = add (float[3] s, float[3] row) => (float[3] next, float[3] out) {
            next = Add(s, row) out = Neg(next)
        }>
}"""

WEIGHTS = {"weight": normal(3, 3), "filters": normal(40, 4, 3), "last_filter": normal(32, 40, 1)}
WEIGHTS |= {"twice": np.float32([1, 1, 2]), "minus": np.int64(-1)}


def boxes(count):
    corners = RANDOM.random((1, count, 2), np.float32)
    return np.concatenate([corners, corners + 0.3], -1), RANDOM.random((1, 3, count), np.float32)


ZOOM = """(float[1, 2, H, W] x, float[2] zoom, int64[1] step) => (y) <float[2] ones = {1, 1}> {
    s = Concat<axis = 0>(ones, zoom) r = Resize<mode = "linear", antialias = 1>(x, "", s)
    y = Slice(r, at1, end, last, step)
}"""

CALLS = {
    "zoom": (
        ZOOM,
        [(normal(1, 2, 5, 30), np.float32([z, 0.7]), np.int64([k])) for z, k in [(1, 2), (2.5, -1)]],
    ),
    "detector": (
        DETECTOR,
        [
            (*boxes(100), np.int64([most]), np.float32([t]))
            for most, t in [(20, 0.3), (END, 0), (0, 0), (9, 2)]
        ],
    ),
    "speech": (SPEECH, [(normal(1, 4, n), np.abs(normal(n)) * 5) for n in (1, 30)]),
    "branches": (BRANCHES, [(normal(1, 3), np.array(True)), (normal(5, 3), np.array(False))]),
    "loops": (
        LOOPS,
        [
            (normal(n, 3), np.array(trips), np.array(np.float32(t)))
            for n, trips, t in [(1, 9, 1e9), (70, END, 0)]
        ],
    ),
}


def test_models_of_the_usual_shapes_run_compiled(make_model, onnx_runtime, quick_cc):
    models = {name: make_model(text, **NUMBERS, **WEIGHTS) for name, (text, _) in CALLS.items()}
    kernels = load_drafts({name: convert(model) for name, model in models.items()})
    for name, model in models.items():
        for arrays in CALLS[name][1]:
            ours = kernels[name](*arrays)
            assert_same(ours if isinstance(ours, tuple) else [ours], onnx_runtime(model)(*arrays))
    for zoom, step, message in [(0, 1, "0 < scale"), (np.nan, 1, "0 < scale"), (1, 0, "step != 0")]:
        with pytest.raises(ValueError, match=message):
            kernels["zoom"](normal(1, 2, 5, 5), np.float32([zoom, 1]), np.int64([step]))


@pytest.mark.parametrize(("dtype", "columns"), [(ml_dtypes.int4, 32), (ml_dtypes.uint4, 31)])
def test_weights_of_4_bits_stay_packed(dtype, columns, make_model, interpreted, onnx_runtime, tmp_path):
    text = """(float[N, 9] x) => (y) {
        small = QuantizeLinear(x, half, centre) rounded = DequantizeLinear(small, half, centre)
        wide = DequantizeLinear<axis = 1>(weight, scales) y = MatMul(rounded, wide)
    }"""
    weight, scales = RANDOM.integers(0, 16, (9, columns)).astype(dtype), normal(columns)
    model = make_model(text, weight=weight, scales=scales, half=np.float32(0.5), centre=np.array(3, dtype))
    x = normal(5, 9) * 4
    assert_same(interpreted(model)(x), onnx_runtime(model)(x))
    assert load_file(tmp_path / "specs" / "net.safetensors")["weight"].nbytes == (weight.size + 1) // 2
