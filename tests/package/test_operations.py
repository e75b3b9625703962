"""The functions' keywords, the classes and their contexts."""

import inspect
import multiprocessing
import operator
import pickle
import typing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

X = np.array([[1.0, 2.0, 6.0], [0.0, 0.0, 3.0]])


def test_defaults_of_attrs_and_inputs(ops):
    y, mean = ops.center(X)
    assert_allclose(mean, [3, 1])
    assert_allclose(y, X - [[3], [1]] + 0.5)
    assert_allclose(ops.center(shift=None, x=X, count=np.int8(1), gain=np.float32(0)).mean, [9, 3])


@pytest.mark.parametrize("dtype", ["int16", np.int16, np.dtype("int16"), "i2", None])
def test_choices_and_keyword_types_pick_the_kernel(ops, dtype):
    x = np.float32([1, 2])
    assert_array_equal(ops.int(x, U=dtype), np.int16([1, 2]), strict=True)
    assert_array_equal(ops.int(np=x, U=dtype, mode="down", loud=np.True_), [-2, -4])
    assert ops.int(x, U="bfloat16", mode="down").astype(float).tolist() == [-1, -2]


def test_functions_are_typed_and_documented(ops):
    parameters = inspect.signature(ops.center).parameters
    assert list(parameters) == ["x", "shift", "gain", "count", "out", "axis", "device"]
    assert typing.get_type_hints(ops.center)["return"] is ops.Center.Outputs
    assert "shift: float64[D], optional, reads as 0.5\n        Added last." in inspect.getdoc(ops.center)
    assert ops.int.__doc__.startswith('Text stays text: """ \\n \\ */ {{ x }} é"\n')
    assert {"add", "Add", "int", "Int"} <= set(ops.__all__) <= set(dir(ops))
    assert not hasattr(ops, "missing")


def test_an_instance_holds_its_keywords(ops):
    op = ops.Center(gain=2, axis=0)
    assert repr(op) == "Center(axis=0, gain=2.0, count=None, device='cpu')"
    assert (op.gain, op.device) == (2.0, "cpu")
    assert len({op, ops.Center(gain=2.0, axis=0), ops.Center()}) == 2
    assert_array_equal(op(X).y, ops.center(X, gain=2, axis=0).y)
    assert_array_equal(op(X, axis=1).y, ops.center(X, gain=2).y)
    with pytest.raises(AttributeError):
        op.gain = 3
    with pytest.raises(TypeError, match="but 'gian' was passed"):
        op(X, gian=3)


def test_signature(ops):
    signature = ops.Positives().signature
    assert signature.inputs[0][:4] == ("x", "int32", ("N",), "ND")
    assert [port.name for port in signature.workspaces] == ["found"]
    assert signature.outputs[0].shape == (2, "Kept")
    assert ops.Step.signature.outputs[1].updates == "moment"


def test_infer(ops):
    assert ops.Center().infer(x=(None, 768)) == {"y": (None, 768), "mean": (None,)}
    assert ops.Center().infer((4, None), (3,)) == {"y": (4, 3), "mean": (4,)}
    assert ops.Center(axis=0).infer(X) == {"y": (2, 3), "mean": (3,)}
    assert ops.Add().infer((None, None, 1, 2), (5, None, 1)) == {"y": (None, 5, None, 2)}
    assert ops.Window(width=2).infer((11,)) == {"y": (4, 2)}
    assert ops.Window(width=20).infer((None,)) == {"y": (None, 20)}
    assert ops.Positives().infer((7,)) == {"y": (2, None)}


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"x": (None, 3), "shift": (4,)}, "must have length 3"),
        ({"x": (2, None), "shift": (0,)}, "requires count >= 1"),
        ({"x": (-1, 3)}, "must be a shape"),
        ({"shift": (3,)}, "needs the shape of 'x'"),
    ],
)
def test_infer_checks_what_is_known(ops, shapes, message):
    with pytest.raises(ValueError, match=message):
        ops.Center().infer(**shapes)


@pytest.mark.parametrize("dtype", ["=f8", ">f8"])
def test_a_context_sees_current_contents_and_keeps_its_outputs(ops, dtype):
    x = X.astype(dtype)
    op = ops.Center()
    context = op.bind(x, check="deferred")
    y = context.outputs[0]
    x *= 2
    assert context.run(gain=3).y is y
    assert_allclose(y, 6 * (X - [[3], [1]]) + 0.5)
    context.run()
    context.check()
    assert_allclose(y, 2 * (X - [[3], [1]]) + 0.5)
    assert context.operation is op and context.device == "cpu"
    assert context.inputs[0] is x and context.inputs[1] is None
    with pytest.raises(ValueError, match="requires count >= 1"):
        context.run(count=0)


def test_a_context_copies_an_overlapping_input_before_each_run(ops):
    a = np.float32([1, 0, 0, 0])
    context = ops.Add().bind(a[:-1], a[:-1], out=a[1:])
    context.run()
    context.run()
    assert a.tolist() == [1, 2, 4, 0]


def test_a_context_trims_anew_on_each_run(ops):
    context = ops.Positives().bind([1, 0, 0])
    assert context.run().shape == (2, 1)
    context.inputs[0][:] = 7
    context.run()
    assert context.outputs[0].tolist() == [[7] * 3, [-7] * 3]


def test_a_context_keeps_the_attrs_that_size_it(ops):
    context = ops.Window(width=2).bind(np.arange(9, dtype=np.float32))
    assert context.run(width=2).tolist() == [[0, 1], [1, 2], [2, 3]]
    with pytest.raises(ValueError, match="'stride' decides a shape"):
        context.run(stride=2)


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_pickling(ops, protocol):
    for original in (ops.center, ops.Center, ops.Window(width=3), ops.Int(mode="down", U="bfloat16")):
        assert pickle.loads(pickle.dumps(original, protocol)) == original


def test_ops_and_results_pickle_to_a_spawned_process(ops):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        by_instance = pool.submit(operator.call, ops.Center(gain=2), X).result()
        by_function = pool.submit(ops.center, X, gain=2).result()
    assert type(by_instance) is ops.Center.Outputs
    assert_allclose(by_instance.y, 2 * (X - [[3], [1]]) + 0.5)
    assert_array_equal(by_function.y, by_instance.y)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # NumPy is phasing these setters out
@pytest.mark.parametrize(
    "change",
    [
        lambda x: setattr(x, "shape", (4,)),
        lambda x: setattr(x, "strides", x.strides[::-1]),
        lambda x: setattr(x, "dtype", np.int32),
        lambda x: x.resize((500, 2), refcheck=False),
    ],
)
@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_a_bound_array_must_keep_its_layout(ops, change, dtype):
    for position, label in enumerate(("'a'", "'out'")):
        arrays = np.ones((2, 2), dtype), np.ones((2, 2), dtype)
        context = ops.Add().bind(arrays[0], 1, out=arrays[1])
        context.run()
        change(arrays[position])
        with pytest.raises(ValueError, match=f"add: {label} must keep its memory and shape"):
            context.run()
