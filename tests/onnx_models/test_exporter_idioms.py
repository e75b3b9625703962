"""What torch's exporters write for arithmetic on sizes and for embedding bags, held against ONNX Runtime."""

import numpy as np
import pytest

from opkiln.onnx.draft import Draft
from opkiln.onnx.multiples import required_progressions

NUMBERS = {
    **{name: np.int64(n) for name, n in {"minus": -1, "zero": 0, "one": 1, "two": 2, "seven": 7}.items()},
    **{name: np.float32(n) for name, n in {"f0": 0, "f1": 1, "f3": 3, "f1p5": 1.5, "f0p7": 0.7}.items()},
    "first": np.int64([0]),
    "second": np.int64([1]),
    "flat": np.int64([-1]),
    "yes": np.bool_(True),
}


@pytest.fixture
def model_of(make_model):
    def make(inputs, body, **weights):
        used = {name: value for name, value in NUMBERS.items() if name in body}
        model = make_model(f"({inputs}) => (float y) {{ {body} }}", **used, **weights)
        model.graph.output[0].type.tensor_type.ClearField("shape")
        return model

    return make


def counting(arithmetic):
    """A range whose length `count` is worked out from `n`, or from the float `f`."""
    return f"""
        n = Size(x)
        f = Cast<to = 1>(n)
        {arithmetic}
        steps = Range(zero, count, one)
        y = Cast<to = 1>(steps)
    """


SIZES = {
    "a window's count": counting("a = Add(n, minus) b = Div(a, two) count = Add(b, one)"),
    "a quotient of either sign": counting("a = Sub(seven, n) b = Div(a, two) count = Add(b, seven)"),
    "a scale": counting("a = Mul(f, f1p5) b = Floor(a) count = Cast<to = 7>(b)"),
    "same padding": counting(
        "a = Div(f, f3) b = Ceil(a) c = Mul(b, f3) d = Sub(c, f) count = Cast<to = 7>(d)"
    ),
    "a choice": counting("is_short = Less(n, seven) count = Where(is_short, two, n)"),
    "a test for -1": counting("a = Sub(n, two) kept = Equal(a, minus) count = Where(kept, one, a)"),
    "a grid of floats": "n = Size(x) f = Cast<to = 1>(n) y = Range(f1, f, f1p5)",
    "a step that is a size": """
        n = Size(x)
        stop = Mul(n, seven)
        steps = Range(zero, stop, n)
        y = Cast<to = 1>(steps)
    """,
}


@pytest.mark.parametrize("name", SIZES)
def test_sizes_give_a_shape(name, model_of, interpreted, onnx_runtime):
    model = model_of("float[N] x", SIZES[name])
    ours, theirs = interpreted(model), onnx_runtime(model)
    for x in map(np.ones, range(2, 13), [np.float32] * 11):
        np.testing.assert_array_equal(ours(x)[0], theirs(x)[0], strict=True)


@pytest.mark.parametrize("arithmetic", ["b = Mul(f, f0p7)", "a = Div(f, f3) b = Mul(a, f3)"])
def test_a_shape_that_depends_on_rounding_is_left_to_the_run(arithmetic, model_of, imported):
    text = imported(model_of("float[N] x", counting(f"{arithmetic} count = Cast<to = 7>(b)")))
    assert "{from: range_range_length}" in text


def test_only_a_shape_assumes_a_sign(model_of, interpreted):
    empty = np.ones(0, np.float32)
    as_value = model_of("float[N] x", "n = Size(x) a = Add(n, minus) b = Div(a, two) y = Cast<to = 1>(b)")
    assert interpreted(as_value)(empty)[0] == 0
    with pytest.raises(ValueError, match="1 <= N"):
        interpreted(model_of("float[N] x", SIZES["a window's count"]))(empty)


def scanned_bags(reduction):
    return f"""
        n = Shape(ids)
        bounds = Concat<axis = 0>(offsets, n)
        bags = Size(offsets)
        y = Loop(bags, yes) <body = step (int64 i, bool go) => (bool again, float[2] bag) {{
            at = Unsqueeze(i, first)
            next = Add(at, one)
            start = Gather(bounds, at)
            stop = Gather(bounds, next)
            some = Slice(ids, start, stop, first)
            rows = Gather(table, some)
            factors = Slice(scale, start, stop, first)
            column = Unsqueeze(factors, second)
            scaled = Mul(rows, column)
            bag = {reduction}<keepdims = 0>(scaled, first)
            again = Identity(go)
        }}>
    """


COLLECTED_BAGS = """
    n = Shape(ids)
    bounds = Concat<axis = 0>(offsets, n)
    rows = Gather(table, ids)
    bags = Size(offsets)
    any = Less(zero, bags)
    none = SequenceEmpty()
    all, last = Loop("", any, none, zero) <
        body = step (int64 unused, bool go, seq(float[1, 2]) old, int64 i)
            => (bool again, seq(float[1, 2]) new, int64 j) {
            j = Add(i, one)
            at = Reshape(i, flat)
            next = Add(at, one)
            after = Add(at, two)
            start = Slice(bounds, at, next)
            stop = Slice(bounds, next, after)
            is_empty = Equal(start, stop)
            bag = If(is_empty) <
                then_branch = a () => (float[1, 2] t) { t = Slice(table, first, second) },
                else_branch = b () => (float[1, 2] e) {
                    some = Slice(rows, start, stop)
                    e = ReduceMax(some, first)
                }
            >
            new = SequenceInsert(old, bag)
            again = Less(j, bags)
        }
    >
    y = ConcatFromSequence<axis = 0>(all)
"""
BAGS = {"sum": scanned_bags("ReduceSum"), "mean": scanned_bags("ReduceMean"), "collected": COLLECTED_BAGS}


@pytest.mark.parametrize("name", BAGS)
def test_a_loop_over_bags_takes_any_number(name, model_of, interpreted, onnx_runtime):
    random = np.random.default_rng(0)
    inputs = "int64[L] ids, int64[B] offsets, float[L] scale"
    model = model_of(inputs, BAGS[name], table=random.standard_normal((9, 2), np.float32))
    ours, theirs = interpreted(model), onnx_runtime(model)
    for offsets in ([0], [0, 3, 3, 7, 8], [1, -3, 20], sorted(random.integers(8, size=70))):
        arrays = random.integers(9, size=8), np.int64(offsets), random.standard_normal(8, np.float32)
        if name == "collected" and 20 in offsets:
            continue  # its maximum of nothing is not defined
        np.testing.assert_allclose(ours(*arrays)[0], theirs(*arrays)[0], atol=1e-6, strict=True)


def test_a_loop_whose_steps_depend_on_each_other_is_unrolled(model_of, interpreted, imported):
    body = """
        last, y = Loop(trips, yes, one) <body = step (i, go, int64 k) => (on, int64 m, float e) {
            m = Mul(k, two)
            e = Gather(x, k)
            on = Identity(go)
        }>
    """
    run = interpreted(model_of("float[N] x", body, trips=np.int64(3)))
    assert run(np.arange(9, dtype=np.float32))[0].tolist() == [1, 2, 4]
    assert "while: " in imported(model_of("float[N] x", f"trips = Size(x) {body}"))


def test_an_axis_that_must_halve_exactly_is_declared_as_a_multiple(
    model_of, imported, interpreted, onnx_runtime
):
    body = """
        half = MaxPool<kernel_shape = [2], strides = [2]>(x)
        quarter = MaxPool<kernel_shape = [3], strides = [2], pads = [1, 1]>(half)
        up = Resize(quarter, "", scales)
        y = Add(x, up)
    """
    model = model_of("float[N, 1, W] x", body, scales=np.float32([1, 1, 4]))
    assert "x: float32[N, 1, 4 * WOver4]\n" in (spec := imported(model)) and "requires" not in spec
    x = np.arange(24, dtype=np.float32).reshape(2, 1, 12)
    np.testing.assert_array_equal(interpreted(model)(x)[0], onnx_runtime(model)(x)[0], strict=True)
    with pytest.raises(ValueError, match="4"):
        interpreted(model)(x[:, :, :10])


@pytest.mark.parametrize(
    ("equation", "expected"),
    [
        ("2 * ((H + 31) // 32) == (H + 15) // 16", {"H": (32, 0)}),
        ("16 * ((H + 4) // 16) == H + 4", {"H": (16, 12)}),
        ("2 * ((H + 3) // 4) == (H + 1) // 2", {}),
        ("2 * (H // 2) == W", {}),
        ("H == 1100", {}),
    ],
)
def test_which_equations_make_a_progression(equation, expected):
    assert required_progressions(Draft(sizes=["H", "W"], requires=[equation])) == expected
