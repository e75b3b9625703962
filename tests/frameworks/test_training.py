"""Gradients that recompute tiles, read saved values and skip what is not wanted, against plain torch."""

from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import opkiln
from support import quick_compiler


@pytest.fixture(scope="module")
def kernels():
    with quick_compiler():
        return opkiln.load(Path(__file__).with_name("training.yaml"), gradients=True)


def attention_inputs(queries, keys):
    shapes = (4, queries, 5), (2, keys, 5), (2, keys, 5), (), (4, queries, keys)
    return [np.random.default_rng(n).normal(size=shape) for n, shape in enumerate(shapes)]


def attend(torch, q, k, v, heat, bias=0, window=10000):
    gap = torch.arange(q.shape[1])[:, None] - torch.arange(k.shape[1])
    is_seen = (gap >= 0) & (gap < window)
    scores = (heat * q @ k.repeat_interleave(2, 0).mT + bias).masked_fill(~is_seen, -1e300)
    return (scores.softmax(-1) * is_seen) @ v.repeat_interleave(2, 0)


def head_inputs(tokens, words):
    rng = np.random.default_rng(0)
    return rng.normal(size=(tokens, 5)), rng.normal(size=(words, 5)), rng.integers(-words // 9, words, tokens)


def head_loss(torch, x, weight, label):
    return torch.nn.functional.cross_entropy(x @ weight.T, label.clamp(-1), reduction="none", ignore_index=-1)


def gradients(torch, function, arrays, frozen=(), **attrs):
    """The result, and then the gradients of the floats that are not frozen."""
    tensors = [torch.tensor(array) for array in arrays]
    leaves = [t.requires_grad_() for n, t in enumerate(tensors) if t.is_floating_point() and n not in frozen]
    result = function(*tensors, **attrs)
    return [result, *torch.autograd.grad(result.sin().sum(), leaves)]


# More than eight tiles of rows, and two blocks of columns. Late queries of the second case see no key.
@pytest.mark.parametrize(
    ("queries", "keys", "count", "window"),
    [(600, 580, 4, 10000), (560, 530, 5, 20), (3, 1, 5, 2), (0, 2, 4, 1)],
)
def test_attention_agrees_with_torch(kernels, torch, queries, keys, count, window):
    arrays = attention_inputs(queries, keys)[:count]
    expected = gradients(torch, lambda *a, **k: attend(torch, *a, **k), arrays, window=window)
    torch.testing.assert_close(gradients(torch, kernels.attend, arrays, window=window), expected)
    omitted = [None] * (5 - count)
    direct = kernels.attend_grad(*arrays, *omitted, expected[0].detach().cos().numpy(), window=window)
    for result, wanted in zip(direct, expected[1:], strict=False):
        assert_allclose(result, wanted, atol=1e-9)


@pytest.mark.parametrize("frozen", [(), (0,), (1,)])
def test_a_head_and_its_loss_agree_with_torch(kernels, torch, frozen):
    arrays = head_inputs(800, 1100)
    expected = gradients(torch, lambda *a: head_loss(torch, *a), arrays, frozen)
    torch.testing.assert_close(gradients(torch, kernels.head_loss, arrays, frozen), expected)


def test_a_label_out_of_range_is_refused_by_the_gradient_too(kernels):
    x, weight, label = head_inputs(4, 3)
    with pytest.raises(IndexError, match="index 3 is out of range"):
        kernels.head_loss_grad(x, weight, label * 0 + 3, np.ones(4))


def test_an_output_may_change_in_place_before_the_backward_pass(kernels, torch):
    arrays = attention_inputs(6, 6)[:4]
    expected = gradients(torch, lambda *a: attend(torch, *a) * 3, arrays)
    torch.testing.assert_close(gradients(torch, lambda *a: kernels.attend(*a).mul_(3), arrays), expected)


def test_compiled_code_reads_saved_values(kernels, torch):
    arrays = attention_inputs(6, 6)[:4]
    compiled = torch.compile(lambda *a: kernels.attend(*a).mul_(3), fullgraph=True, backend="aot_eager")
    expected = gradients(torch, lambda *a: attend(torch, *a) * 3, arrays, frozen=(1,))
    torch.testing.assert_close(gradients(torch, compiled, arrays, frozen=(1,)), expected)


def test_saved_values_do_not_hide_second_derivatives(kernels, torch, jax):
    x, weight, label = head_inputs(3, 4)
    tensors = torch.tensor(weight), torch.tensor(label)
    expected = torch.func.hessian(lambda x: head_loss(torch, x, *tensors).sum())(torch.tensor(x))
    with quick_compiler(), jax.enable_x64(True):
        ours = torch.autograd.functional.hessian(
            lambda x: kernels.head_loss(x, *tensors).sum(), torch.tensor(x)
        )
        assert_allclose(ours, expected, atol=1e-12)
        for outer in (jax.jacfwd, jax.jacrev):
            slope = jax.grad(lambda x: kernels.head_loss(x, weight, label).sum())
            assert_allclose(jax.jit(outer(slope))(x), expected, atol=1e-12)


def test_jax_reads_saved_values(kernels, torch, jax):
    q, k, v, heat = arrays = attention_inputs(7, 6)[:4]
    _, d_q, _, d_v, _ = gradients(torch, lambda *a: attend(torch, *a), arrays)
    with jax.enable_x64(True):
        slope = jax.grad(lambda q, v: jax.numpy.sin(kernels.attend(q, k, v, heat)).sum(), (0, 1))
        assert_allclose(jax.jit(slope)(q, v)[1], d_v, atol=1e-12)
        assert_allclose(jax.vmap(slope, (0, None))(np.stack([2 * q, q]), v)[0][1], d_q, atol=1e-12)


@pytest.mark.parametrize("name", ["two_heads", "both_heads"])
def test_an_unwanted_result_is_not_computed(kernels, name):
    x, u, w = np.random.default_rng(0).normal(size=(3, 70, 70))
    out = tuple(np.full((70, 70), 7.0) for _ in range(3))
    gradient = getattr(kernels, name.title().replace("_", "") + "Grad")()
    results = gradient(x, u, w, x, x, out=out, skipped=1 << gradient.signature.skippable.index("d_u"))
    assert results.d_u is None and (out[1] == 7).all()
    assert_allclose(results.d_w, (x * (1 - np.tanh(x @ w.T) ** 2)).T @ x, atol=1e-9)


@pytest.mark.parametrize("name", ["two_heads", "both_heads"])
@pytest.mark.parametrize("used", [0, 1])
def test_an_unused_output_adds_nothing(kernels, torch, jax, name, used):
    arrays, function = np.random.default_rng(0).normal(size=(3, 70, 70)), getattr(kernels, name)
    plain = [lambda x, u, w: x @ u.T + 0 * w, lambda x, u, w: (x @ w.T).tanh() + 0 * u][used]
    expected = gradients(torch, plain, arrays)
    torch.testing.assert_close(gradients(torch, lambda *a: function(*a)[used], arrays), expected)
    with jax.enable_x64(True):
        found = jax.grad(lambda *a: jax.numpy.sin(function(*a)[used]).sum(), (0, 1, 2))(*arrays)
    assert_allclose(found, torch.stack(expected[1:]), atol=1e-9)
