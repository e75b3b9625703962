import pytest

from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, ONE, ZERO, Apply, Const, Var
from opkiln.ir.program import Attr, DerivedSize, SolvedSize
from opkiln.spec.dtypes import DType

C_BODY = "passthrough: [{language: c, function: 'return 0;'}]\n"


def test_sizes_are_solved_in_an_order_that_works(lower):
    header = """
        attrs: {heads: {type: int, default: D // 4}}
        inputs: {packed: "int8[2 * S + Pad, heads * E]", x: "int8[D]"}
        dims: {Pad: D + 1}
        outputs: {y: "int8[S, E]"}
    """
    d, heads, pad, s, e = lower(header, "y[s, e] = 0").signature.bindings
    assert d == SolvedSize("D", "x", 0, ONE, ZERO)
    assert (type(heads), type(pad)) == (Attr, DerivedSize)
    assert s == SolvedSize("S", "packed", 0, Const(2, DType.INT64), Var("Pad"))
    assert e == SolvedSize("E", "packed", 1, Var("heads"), ZERO)


def test_requirements_go_where_they_can_be_checked(lower):
    header = """
        attrs: {mode: {choices: [a, b]}}
        inputs: {x: "float32[..., D]"}
        outputs: {y: "float32[...]"}
        requires: ['mode == "b"', "x[..., 0] > 0"]
    """
    op = lower(header, "y[...] = x[..., 0]")
    assert [r.condition for r in op.signature.requirements] == [Apply("eq", (Var("mode"), ONE))]
    (requirement,) = op.programs[0].requirements
    assert (requirement.condition.reducer, requirement.condition.ranges[0].var) == ("all", BATCH_INDEX)


def test_a_half_workspace_is_float32_only_for_compute(lower):
    header = "inputs: {x: 'float16[]'}\nworkspaces: {w: 'float16[]'}\noutputs: {y: 'float16[]'}\n"
    assert lower(header, "w = x\ny = w").programs[0].tensors["w"].dtype == DType.FLOAT32
    assert lower(header + C_BODY).programs[0].tensors["w"].dtype == DType.FLOAT16


def test_launch_sizes_know_the_batch_and_the_choices(lower):
    header = """
        attrs: {tile: {choices: [32, 64]}}
        inputs: {x: "float32[...]"}
        outputs: {y: "float32[...]"}
        passthrough: [{language: cuda, threads: [Batch], block: [tile], function: "return;"}]
    """
    (body,) = lower(header).programs[1].passthrough
    assert (body.threads, body.block) == ((BATCH_SIZE,), (Const(64, DType.INT64),))


def op(inputs="x: 'float32[N]'", outputs="y: 'float32[N]'", rest=""):
    return f"inputs: {{{inputs}}}\noutputs: {{{outputs}}}\n{rest}\n{C_BODY}"


@pytest.mark.parametrize(
    ("header", "place", "message"),
    [
        (op("x: 'flaot32[N]'"), "flaot32", "unknown type `flaot32`"),
        (op("x: 'float32[N'"), "[", "invalid syntax: '[' was never closed"),
        (op("x: 'float32[N, ...]'"), "...", "`...` can only stand first in a shape"),
        (op("x: 'float32[N, -1]'"), "-1", "a size cannot be negative"),
        (op("x: 'float32[N, N / 2]'"), "N / 2", "a size must be an integer, but `N / 2` is float64"),
        (op("x: 'float32[N * M]'"), "N", "the size `N` cannot be worked out from the inputs' shapes"),
        (op("x: {type: 'float32[N]', default: 0}"), "N", "only optional inputs give the size `N`"),
        (
            op("x: 'int8[N]', z: {type: 'int8[N]', default: 0.5}"),
            "0.5",
            "the default of `z` does not fit int8",
        ),
        (op("out: 'float32[N]'"), "out", "`out` cannot name an input: the generated op has a parameter"),
        (op("double: 'float32[N]'"), "double", "`double` cannot name an input: it is a keyword in C"),
        (op(rest="attrs: {lambda: 1}"), "lambda", "`lambda` cannot name an attr: it is a Python keyword"),
        (op(rest="attrs: {pi: 1}"), "pi", "`pi` cannot name an attr: it is a built-in constant"),
        (op(outputs="x: 'float32[N]'"), "x", "`x` is already an input"),
        (op(outputs="y: 'float32[M]'"), "M", "unknown name `M`"),
        (op(outputs="y: 'float32[...]'"), "y", "`y` has `...`, but no required input has one"),
        (op(outputs="y: {updates: z}"), "z", "`z` is not an input"),
        (op(outputs="y: {updates: x}, z: {updates: x}"), "x", "`x` is already updated by `y`"),
        (
            op(outputs="y: 'int8[1, 1, 1, 1, 1, 1, 1, 1, 1]'"),
            "int8[1, 1, 1, 1, 1, 1, 1, 1, 1]",
            "this shape has 9",
        ),
        (op(outputs="y: 'int8[K + 1]'", rest="dims: {K: {at_most: N}}"), "K", "`K` is known only once"),
        (op(rest="dims: {A: B + 1, B: A, C: A}"), "A", "`A` and `B` depend on each other"),
        (op(rest="requires: ['y[0] > 0']"), "y", "`requires` is checked before `y` is written"),
        (op(rest="examples: [{inputs: {x: [[1]]}}]"), "[[1]]", "`x` has 1 axis, but this has 2"),
        (op(rest="examples: [{inputs: {x: [1]}, outputs: {y: [1, 2]}}]"), "[1, 2]", "`y` makes `N` 2, but"),
        (op(rest="examples: [{sizes: {M: 3}}]"), "M", "`M` is not a size that inputs give"),
        ("op: MyOp\n" + op(), "MyOp", "`MyOp` is not a snake_case"),
        ("op: none\n" + op(), "none", "`None` is a Python keyword"),
    ],
)
def test_one_mistake_gives_one_message(mistakes, header, place, message):
    ((found_place, found_message),) = mistakes(header)
    assert (found_place, found_message[: len(message)]) == (place, message)


def test_class_names_must_differ(mistakes):
    found = mistakes(f"op: conv_2d\n{op()}---\nop: conv2d\n{op()}")
    assert found == [("conv2d", "`conv2d` and `conv_2d` would both have the class `Conv2d`")]
