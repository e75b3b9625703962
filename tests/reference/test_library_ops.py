"""The evaluator on whole ops, against the same ops written in NumPy."""

import math

import numpy as np
import pytest

from opkiln.frontend import read_ops
from opkiln.reference import evaluate
from support import SPECS


def interpret(name, attrs=None, **inputs):
    [op] = read_ops(SPECS.rglob(f"{name}.yaml"))
    return evaluate(op.programs[0], inputs, attrs).outputs


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def assert_agrees(output, float32_result):
    """NumPy's float32 arithmetic is one right kernel, so it lies within the bound, which must be tight."""
    assert output.value.shape == float32_result.shape
    assert (np.abs(output.value.astype(np.float64) - float32_result) <= output.error).all()
    assert output.error.max() < 1e-4 * np.abs(float32_result).max()


def test_leading_axes_broadcast():
    a, b = normal(3, 1, 5), normal(4, 1)
    assert_agrees(interpret("add", a=a, b=b)["y"], a + b)
    with pytest.raises(ValueError, match="broadcast"):
        interpret("add", a=a, b=normal(4))


def test_softmax():
    x = normal(2, 700, 61)
    e = np.exp(x - x.max(-1, keepdims=True))
    assert_agrees(interpret("softmax", x=x)["y"], e / e.sum(-1, keepdims=True))


def test_helpers():
    x, bias = normal(5, 33), normal(33)
    h = x + bias
    gelu = 0.5 * h * (1 + np.vectorize(math.erf)(h * math.sqrt(0.5)).astype(np.float32))
    assert_agrees(interpret("bias_gelu", x=x, bias=bias)["y"], gelu)


def test_an_omitted_input_reads_as_its_default():
    x, residual, gamma = normal(4, 50), normal(1, 50), normal(50)
    h = x + residual
    expected = (h - h.mean(-1, keepdims=True)) / np.sqrt(h.var(-1, keepdims=True) + 1e-5) * gamma
    assert_agrees(interpret("add_layer_norm", x=x, residual=residual, gamma=gamma)["y"], expected)


def test_matmul():
    a, b = normal(2, 31, 70), normal(70, 45)
    assert_agrees(interpret("matmul", a=a, b=b)["y"], a @ b)
    assert interpret("matmul", a=normal(2, 0), b=normal(0, 3))["y"].value.tolist() == [[0] * 3] * 2
    with pytest.raises(ValueError, match="shape"):
        interpret("matmul", a=a, b=normal(71, 45))


def test_a_padded_window():
    x, weight = normal(2, 3, 9, 8), normal(4, 3, 3, 2)
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 2), (2, 3))[:, :, ::2, ::2]
    y = interpret("conv2d", {"stride": 2, "pad": 1}, x=x, weight=weight)["y"]
    assert_agrees(y, np.einsum("ncijpq,mcpq->nmij", windows, weight))
    with pytest.raises(ValueError, match="stride >= 1"):
        interpret("conv2d", {"stride": 0}, x=x, weight=weight)


def test_ragged_ranges_across_chunks():
    table, lengths = normal(9, 3), np.array([0, 40000, 2, 0, 5], np.int32)
    indices = np.arange(lengths.sum()) % 9
    expected = [rows.sum(0, np.float64) for rows in np.split(table[indices], np.cumsum(lengths)[:-1])]
    inputs = {"table": table, "indices": indices, "lengths": lengths}
    assert_agrees(interpret("sparse_lengths_sum", **inputs)["pooled"], np.array(expected))
    with pytest.raises(ValueError, match="requires"):
        interpret("sparse_lengths_sum", **{**inputs, "indices": indices[1:]})
    with pytest.raises(IndexError, match="table"):
        interpret("sparse_lengths_sum", **{**inputs, "indices": indices - 1})


def test_a_scatter():
    labels = np.random.default_rng(0).integers(0, 500, 70000)
    totals = interpret("bincount", {"bins": 501}, labels=labels)["totals"]
    assert totals.value.tolist() == np.bincount(labels, minlength=501).tolist()
    assert not totals.error.any()
    with pytest.raises(IndexError):
        interpret("bincount", {"bins": 499}, labels=labels)


def test_a_loop_that_breaks():
    def survives(c):
        z = 0
        for count in range(100):
            if abs(z) > 2:
                return count
            z = z * z + c
        return 100

    re, im = np.linspace(-1.9, 0.6, 23)[:, None], np.linspace(-1.1, 1.1, 19)
    count = interpret("escape_time", re=re, im=im)["count"]
    sure = count.error == 0
    assert sure.mean() > 0.95
    assert (count.value == np.vectorize(survives)(re + 1j * im))[sure].all()


def test_updates_read_the_old_values_and_leave_the_inputs_alone():
    weight, m, v, grad = normal(4, 9)
    v = np.abs(v)
    before = weight.copy()
    outputs = interpret("adam", {"step": 3}, weight=weight, m=m, v=v, grad=grad)
    new_m, new_v = 0.9 * m + (1 - 0.9) * grad, 0.999 * v + (1 - 0.999) * grad**2
    step = 1e-3 / (1 - 0.9**3) * new_m / (np.sqrt(new_v / (1 - 0.999**3)) + 1e-8)
    assert_agrees(outputs["new_weight"], weight - step)
    assert (weight == before).all()
    with pytest.raises(ValueError, match="updated"):
        interpret("adam", weight=weight[:1], m=m, v=v, grad=grad)
