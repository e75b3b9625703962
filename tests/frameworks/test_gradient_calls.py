"""`<op>_grad` on NumPy arrays."""

import importlib
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose


def summed_to(array, shape):
    array = array.sum(tuple(range(array.ndim - len(shape))))
    return array.sum(tuple(axis for axis, length in enumerate(shape) if length == 1), keepdims=True)


def blend_gradients(x, other, weight, d_y, d_total):
    d_x = 1.5 * other * weight * d_y + 2 * x * np.arange(1, len(weight) + 1) * d_total[..., None]
    wide = d_x, 1.5 * x * weight * d_y, 1.5 * x * other * d_y
    return [summed_to(each, like.shape) for each, like in zip(wide, (x, other, weight), strict=True)]


def blend_arguments(x_batch, other_batch):
    batch = np.broadcast_shapes(x_batch, other_batch)
    rng = np.random.default_rng(0)
    return [rng.random(shape) for shape in ((*x_batch, 3), (*other_batch, 3), (3,), (*batch, 3), batch)]


@pytest.mark.parametrize(
    ("x_batch", "other_batch"),
    [((), ()), ((2,), ()), ((2, 1, 4, 1), (5, 1, 6)), ((1,), (2, 4)), ((0, 2), (1, 2)), ((1, 1), (1,))],
)
def test_each_gradient_has_its_inputs_shape(ops, x_batch, other_batch):
    arguments = blend_arguments(x_batch, other_batch)
    expected = blend_gradients(*arguments)
    shapes = {name: array.shape for name, array in zip(("d_x", "d_other", "d_weight"), expected, strict=True)}
    assert ops.BlendGrad().infer(*arguments) == shapes
    for results in (ops.blend_grad(*arguments), ops.BlendGrad().bind(*arguments).run()):
        assert results._fields == tuple(shapes)
        for result, wanted in zip(results, expected, strict=True):
            assert_allclose(result, wanted, strict=True)


def test_axis(ops):
    x, other, weight, d_y, d_total = arguments = blend_arguments((2, 4), (4,))
    expected = blend_gradients(*arguments)
    # `other` is too short for axis 0, so its own axis comes first.
    first = [np.moveaxis(each, -1, 0) for each in (x, other, d_y)]
    results = ops.blend_grad(first[0], first[1], weight, first[2], d_total, axis=0)
    for result, wanted in zip(results, expected, strict=True):
        assert_allclose(result, np.moveaxis(wanted, -1, 0), strict=True)


def test_an_omitted_input_has_no_gradient(ops):
    x, other, _, d_y, d_total = blend_arguments((2,), (2,))
    expected = blend_gradients(x, other, np.full(3, 2.0), d_y, d_total)
    by_name = ops.blend_grad(x, other, d_y=d_y, d_total=d_total)
    for results in (by_name, pickle.loads(pickle.dumps(ops.BlendGrad()))(x, other, None, d_y, d_total)):
        assert results.d_weight is None
        assert_allclose(results.d_x, expected[0])
    with pytest.raises(TypeError, match="blend_grad: 'd_total' must be an array"):
        ops.blend_grad(x, other, d_y=d_y)


def test_numbers_and_one_result(ops):
    d_a, d_b = ops.times_grad(np.float32([1, 2]), 3.0, [1, 10])
    assert (d_a.tolist(), d_b.shape, d_b) == ([3, 30], (), 21)
    assert ops.lookup_grad([1, 2], [1, 1], [3, 4]).d_table.tolist() == [0, 7]


def test_out_and_a_context_hold_summed_gradients(ops):
    a, b, d_y = np.float32([1, 2]), np.float32([3]), np.float32([1, 10])
    out = np.empty(2, np.float32), np.empty(1, np.float32)
    results = ops.times_grad(a, b, d_y, out=out)
    assert results.d_a is out[0] and results.d_b is out[1] and out[1] == 21
    context = ops.TimesGrad().bind(a, b, d_y)
    d_b = context.outputs[1]
    d_y[1] = 100
    assert context.run().d_b is d_b and d_b == 201
    with pytest.raises(ValueError, match=r"'out' for 'd_b' must have shape \(1,\), but has shape \(2,\)"):
        ops.times_grad(a, b, d_y, out=(None, out[0]))


def test_a_missing_gradient_says_why(ops, without_gradients):
    for package, name, reason in [
        (ops, "largest_grad", "largest has no gradient: it has no float output"),
        (ops, "PositivesGrad", "data decides its size `Kept`"),
        (ops, "times_grad_grad", "only torch and JAX differentiate"),
        (without_gradients, "scale_grad", "built without gradients"),
    ]:
        assert not hasattr(package, name)
        with pytest.raises(AttributeError, match=reason):
            getattr(package, name)
        with pytest.raises(ImportError, match=reason):
            importlib.__import__(package.__name__, fromlist=[name])


def test_a_graph_without_a_doc_is_called_a_graph(ops):
    titles = [each.__doc__.partition("\n")[0] for each in (ops.tracked, ops.Tracked, ops.times)]
    assert titles == ["The graph tracked.", "The graph tracked.", "The op times."]
