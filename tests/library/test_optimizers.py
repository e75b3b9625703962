"""Each optimiser takes several steps beside its reference, so that its state is tested too."""

import numpy as np
import pytest

from library.dense import FLOATS

STEPS = 4


@pytest.fixture(params=FLOATS)
def dtype(request):
    return request.param


@pytest.fixture(params=[(3, 7), (401, 301)], ids=["small", "threaded"])
def problem(request, dtype):
    """A weight, and a gradient for each step."""
    weight, *grads = np.random.default_rng(0).standard_normal((1 + STEPS, *request.param), dtype)
    return weight, grads


def assert_close(actual, expected):
    tolerance = 50 * np.finfo(actual.dtype).eps
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def train(torch, name, weight, grads, **options):
    """The weight and the state that one of torch's optimisers ends with."""
    parameter = torch.tensor(weight)
    optimizer = getattr(torch.optim, name)([parameter], **options)
    for grad in grads:
        parameter.grad = torch.as_tensor(grad).clone()
        optimizer.step()
    return parameter.numpy(), {key: np.asarray(value) for key, value in optimizer.state[parameter].items()}


def test_accumulate_gradient(library, problem):
    weight, grads = problem
    total = np.zeros_like(weight)
    for grad in grads:
        assert library.accumulate_gradient(total, grad, scale=1 / STEPS) is total
    assert_close(total, np.mean(grads, axis=0))


def test_momentum(library, torch, problem):
    weight, grads = problem
    expected, state = train(torch, "SGD", weight, grads, lr=0.1, momentum=0.8)
    velocity = np.zeros_like(weight)
    for grad in grads:
        library.momentum(weight, velocity, grad, lr=0.1, momentum=0.8)
    assert_close(weight, expected)
    assert_close(velocity, state["momentum_buffer"])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lr": 0.1, "dampening": 0.5, "weight_decay": 0.1},
        {"lr": 0.1, "momentum": 0.9, "dampening": 0.3},
        {"lr": 0.1, "momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
    ],
)
def test_sgd(library, torch, problem, options):
    weight, grads = problem
    expected, _ = train(torch, "SGD", weight, grads, **options)
    velocity = np.zeros_like(weight)
    for step, grad in enumerate(grads):
        library.sgd(weight, velocity, grad, first_step=step == 0, **options)
    assert_close(weight, expected)


def test_nesterov_needs_momentum(library):
    with pytest.raises(ValueError, match="nesterov"):
        library.sgd(*np.ones((3, 2), np.float32), nesterov=True)


@pytest.mark.parametrize(
    ("name", "options"),
    [("Adam", {}), ("Adam", {"lr": 0.1, "eps": 0.01}), ("AdamW", {}), ("AdamW", {"weight_decay": 0.5})],
)
def test_adam(library, torch, problem, name, options):
    weight, grads = problem
    expected, state = train(torch, name, weight, grads, betas=(0.8, 0.95), **options)
    m, v = np.zeros_like(weight), np.zeros_like(weight)
    for step, grad in enumerate(grads, 1):
        getattr(library, name.lower())(weight, m, v, grad, step=step, beta1=0.8, beta2=0.95, **options)
    assert_close(weight, expected)
    assert_close(m, state["exp_avg"])
    assert_close(v, state["exp_avg_sq"])


def test_ftrl_minimises_its_objective(library, problem):
    """Each weight minimises the past gradients' linear loss, plus the proximal terms and the penalty."""
    weight, grads = problem
    lr, beta, l1, l2 = 0.5, 0.25, 0.75, 0.125
    squares, linear = np.zeros_like(weight), np.zeros_like(weight)
    history = []
    for grad in grads:
        history.append(weight.astype(np.float64))
        library.ftrl(weight, squares, linear, grad, lr=lr, beta=beta, l1=l1, l2=l2)

    grads = np.array(grads, np.float64)
    strengths = np.diff(np.sqrt(np.cumsum(grads**2, axis=0)), axis=0, prepend=0) / lr
    slope = (grads + strengths * (weight - np.array(history))).sum(axis=0) + (beta / lr + l2) * weight
    # The subgradient of the whole objective holds zero.
    tolerance = 200 * np.finfo(weight.dtype).eps
    zero = weight == 0
    assert 0 < zero.sum() < zero.size
    assert np.abs(slope[zero]).max() <= l1 + tolerance
    np.testing.assert_allclose(slope[~zero], -l1 * np.sign(weight[~zero]), rtol=0, atol=tolerance)


def test_ftrl_keeps_an_unseen_weight_at_zero(library):
    assert not np.any(library.ftrl(*np.zeros((4, 11), np.float32), beta=0.0))


def test_sparse_adam(library, torch, problem):
    weight, grads = problem
    rng = np.random.default_rng(1)
    updates = [(rng.permutation(len(grad))[: len(grad) // 2], grad[: len(grad) // 2]) for grad in grads]
    sparse = [
        torch.sparse_coo_tensor(indices[None], rows, weight.shape, check_invariants=True)
        for indices, rows in updates
    ]
    expected, state = train(torch, "SparseAdam", weight, sparse, lr=0.1, eps=0.01)
    m, v = np.zeros_like(weight), np.zeros_like(weight)
    for step, (indices, rows) in enumerate(updates, 1):
        library.sparse_adam(weight, m, v, indices, rows, step=step, lr=0.1, eps=0.01)
    assert_close(weight, expected)
    assert_close(m, state["exp_avg"])
    assert_close(v, state["exp_avg_sq"])


def test_sparse_adam_steps_once_for_each_repeat(library):
    grad = np.random.default_rng(0).standard_normal((3, 11), np.float32)
    together, apart = np.ones((2, 3, 4, 11), np.float32)
    library.sparse_adam(*together, [2, 0, 2], grad)
    for index, row in zip([2, 0, 2], grad, strict=True):
        library.sparse_adam(*apart, [index], row[None])
    np.testing.assert_array_equal(together, apart)
    assert (together[:, [1, 3]] == 1).all()


def test_sparse_adam_changes_nothing_for_a_bad_index(library):
    state = np.ones((3, 4, 11), np.float32)
    with pytest.raises(IndexError, match="index 4 "):
        library.sparse_adam(*state, [0, 4], np.full((2, 11), 2.0, np.float32))
    assert (state == 1).all()
