"""Whatever an array's layout or kind, the result is NumPy's, or a refusal."""

import array
import sys

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal


def numbers(*shape, dtype="float32"):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def misaligned(values):
    result = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    result[...] = values
    return result


def odd_strides(values):
    records = np.zeros(values.shape, [("value", values.dtype), ("pad", "u1")])
    records["value"] = values
    return records["value"]


def swapped(values):
    return values.astype(values.dtype.newbyteorder())


class Tagged(np.ndarray):
    pass


WRITABLE_LAYOUTS = {
    "plain": np.copy,
    "transposed": np.asfortranarray,
    "sliced": lambda a: a.repeat(2, axis=-1)[..., ::2],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "misaligned": misaligned,
    "odd strides": odd_strides,
    "swapped": swapped,
    "subclass": lambda a: a.copy().view(Tagged),
}
each_layout = pytest.mark.parametrize("layout", WRITABLE_LAYOUTS.values(), ids=WRITABLE_LAYOUTS)


@each_layout
@pytest.mark.parametrize("shape", [(3, 19), (0, 3)])
def test_inputs_of_any_layout(ops, layout, shape):
    a = numbers(*shape)
    y = ops.add(layout(a), a)
    assert_array_equal(y, a + a, strict=True)
    assert type(y) is np.ndarray
    assert y.flags.c_contiguous and y.flags.owndata


@each_layout
@pytest.mark.parametrize("shape", [(3, 19), (0, 3)])
def test_out_of_any_layout(ops, layout, shape):
    a = numbers(*shape)
    out = layout(np.zeros_like(a))
    assert ops.add(a, a, out=out) is out
    assert_array_equal(out, a + a)


@each_layout
def test_updates_of_any_layout(ops, layout):
    start, grad = numbers(3, 5), numbers(5)
    weight, moment = layout(start), layout(np.ones_like(start))
    result = ops.step(weight, moment, grad)
    assert result.new_weight is weight and result.new_moment is moment
    assert_array_equal(weight, start - 0.5 * (1 + grad))


@pytest.mark.parametrize("shapes", [((), ()), ((4, 1, 3), (5, 1)), ((1,), (0,)), ((1,) * 64, (2,))])
def test_broadcasting(ops, shapes):
    a, b = (numbers(*shape) for shape in shapes)
    assert_array_equal(ops.add(a, b), np.asarray(a + b), strict=True)


def test_read_only_broadcast_views(ops):
    row = numbers(7)
    for view in (np.broadcast_to(row, (3, 7)), np.broadcast_to(swapped(row), (3, 7))):
        assert_array_equal(ops.add(view, view), np.tile(2 * row, (3, 1)))


def test_python_numbers_are_weak(ops):
    assert_array_equal(ops.add(numbers(3), 1), np.float32([1, 2, 3]), strict=True)
    assert_array_equal(ops.add([1, 2], np.int32(3)), np.int32([4, 5]), strict=True)
    assert_array_equal(ops.add(range(2), True), np.int32([1, 2]), strict=True)
    assert_array_equal(ops.add(1, [[0.5]]), np.float32([[1.5]]), strict=True)


def test_lists_of_arrays_and_buffers_keep_their_dtype(ops):
    assert_array_equal(ops.add([numbers(2), numbers(2)], array.array("f", [1, 1])), [[1, 2], [1, 2]])
    with pytest.raises(TypeError, match="has float64"):
        ops.add(numbers(2), [1.0, np.float64(2)])


def test_numpy_scalars_need_no_python(ops):
    calls = [
        (lambda: ops.add(np.int32(-3), np.int32([1, 2])), [-2, -1]),
        (lambda: ops.add(np.float32(1.5), 2.0), 3.5),
        (lambda: ops.window(np.float32([0, 1, 2, 3, 4]), width=np.uint8(1), stride=np.int64(1)), [[0], [1]]),
        (lambda: ops.center(np.float64([1, 3]), gain=np.float32(0.5), axis=np.int8(0)).y, [0, 1]),
        (lambda: ops.center(np.float64([1, 3]), gain=ml_dtypes.bfloat16(2)).y, [-1.5, 2.5]),
        (lambda: ops.int(np.float32([1]), loud=np.True_), [2]),
    ]
    for call, expected in calls:
        assert call().tolist() == expected
        files = set()
        sys.setprofile(lambda frame, *_, seen=files: seen.add(frame.f_code.co_filename))
        call()
        sys.setprofile(None)
        assert not [file for file in files if file.endswith("arguments.py")]


def test_bfloat16(ops):
    x = np.array([1, 2.5], ml_dtypes.bfloat16)
    assert_array_equal(ops.widen(x), [2.5, 4])
    assert_array_equal(ops.widen(x, [1, 2]), [2, 4.5])
    assert ops.int(numbers(2), U=ml_dtypes.bfloat16).dtype == ml_dtypes.bfloat16
    with pytest.raises(TypeError, match="must have dtype bfloat16, but has float16"):
        ops.widen(x.astype(np.float16))


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (np.s_[:], np.s_[:]),
        (np.s_[:-1], np.s_[1:]),
        (np.s_[1:], np.s_[:-1]),
        (np.s_[::-1], np.s_[:]),
        (np.s_[::2], np.s_[1::2]),
        (np.s_[1:2], np.s_[:]),
    ],
)
def test_out_may_overlap_an_input(ops, source, target):
    buffer, expected = numbers(200), numbers(200)
    expected[target] = 2 * expected[source] + 1
    ops.add(buffer[source], np.broadcast_to(buffer[source] + 1, buffer[target].shape), out=buffer[target])
    assert_array_equal(buffer, expected)


def test_out_may_be_the_input_of_a_reduction_or_its_transpose(ops):
    for view in (lambda a: a, lambda a: a.T):
        x = numbers(9, 9, dtype="float64") ** 2
        expected = x - x.mean(-1, keepdims=True) + 0.5
        assert_allclose(ops.center(x, out=(view(x), None)).y, expected)


def test_an_updated_input_may_overlap_one_that_is_only_read(ops):
    weight, moment = numbers(100), np.zeros(100, np.float32)
    ops.step(weight, moment, weight[::-1], rate=1)
    assert_array_equal(weight, numbers(100) - numbers(100)[::-1])


def test_interleaved_targets_do_not_overlap(ops):
    both = np.ones(20, np.float32)
    ops.step(both[::2], both[1::2], 1, rate=1)
    assert_array_equal(both, [-1, 2] * 10)


def test_a_target_with_tangled_strides_is_judged_exactly(ops):
    a = numbers(3, 2)
    apart = as_strided(np.zeros(20, np.float32), (3, 2), (8, 12))
    assert_array_equal(ops.add(a, a, out=apart), 2 * a)
    with pytest.raises(ValueError, match="overlaps itself"):
        ops.add(a, a, out=as_strided(np.zeros(20, np.float32), (3, 2), (4, 8)))


@pytest.mark.parametrize("axis", [0, 1, 2, -1, -2, -3, np.int64(1)])
def test_axis(ops, axis):
    x = np.random.default_rng(0).random((3, 4, 5))
    shift = np.arange(x.shape[axis], dtype=float)
    expected = np.moveaxis(np.moveaxis(x - x.mean(axis, keepdims=True), axis, -1) + shift, -1, axis)
    y, mean = ops.center(x, shift, axis=axis)
    assert_allclose(y, expected)
    assert_allclose(mean, x.mean(axis))
    assert y.flags.c_contiguous and y.flags.owndata
    assert_allclose(ops.center(swapped(x), shift, axis=axis, out=(np.empty_like(x), None)).y, expected)


@pytest.mark.parametrize("convert", [np.int32, list], ids=["fast", "slow"])
def test_at_most_outputs_are_trimmed(ops, convert):
    y = ops.positives(convert([3, -1, 4, 0]))
    assert y.tolist() == [[3, 4], [-3, -4]]
    assert y.flags.c_contiguous and y.flags.owndata
    assert ops.positives(convert([-1])).shape == (2, 0)

    out = np.zeros((2, 3), np.int32)
    part = ops.positives(convert([0, 5, 0]), out=out)
    assert part.tolist() == [[5], [-5]] and part.base is out
