"""Forward mode and higher derivatives, against the same formulas in plain torch and plain JAX."""

import importlib
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import opkiln
from support import quick_compiler, scaling_spec

pytestmark = pytest.mark.usefixtures("quick_cc")

SPEC = Path(__file__).with_name("derivatives.yaml")
ORDER = np.array([1, 0, 1, 2])
exhaustive = partial(pytest.param, marks=pytest.mark.exhaustive)


@pytest.fixture(scope="module")
def kernels():
    with quick_compiler():
        return opkiln.load(SPEC, gradients=True)


def formulas(xp):
    def wave(x, phase, weight=2, axis=-1):
        if axis != -1:
            y, total = wave(xp.moveaxis(x, axis, -1), xp.moveaxis(phase, axis, -1), weight)
            return xp.moveaxis(y, -1, axis), total
        return xp.sin(x * phase) * weight**2, (x**3 * phase).sum(-1)

    def swing(state, order, push):
        cells = list(state)
        for k in order:
            cells[k] = xp.sin(cells[k]) * push[k] + cells[0]
        return xp.stack(cells)

    return SimpleNamespace(
        wave=wave,
        swing=swing,
        spin=lambda z, rate: z * z * z.conj() * xp.exp(1j * rate),
        grow=xp.exp,
        layer=lambda x, phase: wave(x, xp.exp(phase))[0],
    )


# A function of the ops, and its inputs' shapes.
CASES = {
    "broadcast": (lambda ops, *inputs: tuple(ops.wave(*inputs)[:2]), [(2, 1, 3), (2, 3), (3,)]),
    "omitted": (lambda ops, x: tuple(ops.wave(x, x[:1] * 2, axis=0)[:2]), [(1, 2)]),
    "update": (lambda ops, state, push: (ops.swing(state * state, ORDER, push),), [(3,), (3,)]),
    "complex": (lambda ops, a, b: (ops.spin(a + 1j * b, a * b).imag, ops.spin(b + 0j, a).real), [(2,), (2,)]),
    "written": (lambda ops, x: (ops.grow(x),), [(3,)]),
    "graph": (lambda ops, x, phase: (ops.layer(x, phase),), [(2, 3), (3,)]),
}
SAMPLE = ["broadcast", "omitted", *map(exhaustive, ("update", "complex", "written", "graph"))]


def drawn(case):
    generator = np.random.default_rng(0)
    return [generator.uniform(0.2, 1, shape) for shape in CASES[case][1]]


def loss_of(function, xp):
    return lambda *inputs: sum(xp.sin(result).sum() for result in function(*inputs))


@pytest.mark.parametrize("case", SAMPLE)
def test_gradcheck(case, kernels, torch):
    function = partial(CASES[case][0], kernels)
    inputs = [torch.tensor(each, requires_grad=True) for each in drawn(case)]
    options = {"fast_mode": True, "check_batched_grad": True}
    torch.autograd.gradcheck(
        function, inputs, check_forward_ad=True, check_batched_forward_grad=True, **options
    )
    torch.autograd.gradgradcheck(function, inputs, check_fwd_over_rev=True, **options)


@pytest.mark.parametrize("case", ["broadcast", *map(exhaustive, list(CASES)[1:])])
def test_torch_func(case, kernels, torch):
    inputs = [torch.tensor(each) for each in drawn(case)]
    every = tuple(range(len(inputs)))
    modes = [partial(mode, argnums=every) for mode in (torch.func.jacfwd, torch.func.jacrev)]

    def derivatives(ops):
        loss = loss_of(partial(CASES[case][0], ops), torch)
        return [outer(inner(loss))(*inputs) for outer in modes for inner in modes]

    torch.testing.assert_close(derivatives(kernels), derivatives(formulas(torch)))


def test_transforms_around_and_inside_vmap(kernels, torch):
    x, phase = torch.rand(2, 2, 3, dtype=torch.float64)

    def derivatives(ops):
        def mapped(weight):
            return torch.vmap(lambda row, w: ops.wave(row, phase, w)[0])(x, weight).sum()

        def row_loss(row):
            return ops.wave(row, phase)[0].sum()

        with torch.autograd.forward_ad.dual_level():
            dual = torch.autograd.forward_ad.make_dual(x, phase)
            tangent = torch.autograd.forward_ad.unpack_dual(torch.vmap(row_loss)(dual)).tangent
        return torch.func.hessian(mapped)(x), torch.vmap(torch.func.hessian(row_loss))(x), tangent

    torch.testing.assert_close(derivatives(kernels), derivatives(formulas(torch)))


@pytest.mark.exhaustive
def test_third_derivatives_and_the_compiler(kernels, torch):
    x, phase = torch.rand(2, 2, dtype=torch.float64)
    forward, reverse = torch.func.jacfwd, torch.func.jacrev

    def derivatives(ops, wrap=lambda function: function):
        def loss(x):
            return ops.wave(x, phase * x)[0].sum()

        third = [a(b(c(loss)))(x) for a, b, c in [[forward] * 3, [reverse] * 3, [reverse, forward, reverse]]]
        return third, wrap(lambda x: torch.func.jvp(loss, (x,), (phase,)))(x)

    compiled = partial(torch.compile, backend="aot_eager", fullgraph=True)
    _, linear = torch.func.linearize(kernels.grow, x)
    torch.testing.assert_close(linear(phase), x.exp() * phase)
    torch.testing.assert_close(derivatives(kernels, compiled), derivatives(formulas(torch)))


@pytest.mark.exhaustive
def test_a_keyword_type_and_16_bits(kernels, torch):
    x = torch.tensor([1.0, 2.0], requires_grad=True)
    scale = torch.tensor(3.0, dtype=torch.bfloat16, requires_grad=True)
    (slope,) = torch.autograd.grad((scale * kernels.narrow_cube(x, U="bfloat16")).sum(), x, create_graph=True)
    slope.sum().backward()
    assert (x.grad.tolist(), scale.grad.item()) == ([18, 36], 15)


def test_forward_mode_needs_no_bound_on_a_loop(kernels, torch):
    x = torch.tensor(6.0, dtype=torch.float64)
    assert torch.func.jvp(kernels.halve, (x,), (x,))[1] == 2 * 0.75**2
    with pytest.raises(RuntimeError, match="halve has no gradient"):
        torch.func.grad(kernels.halve)(x)


def test_a_hessian_in_jax(kernels, jax):
    def hessian(ops, x):
        return jax.hessian(lambda x: (ops.wave(x, x[0])[0] ** 2).sum())(x)

    x = np.float32([[0.2, 0.5], [0.7, 0.1]])
    actual, expected = (jax.jit(partial(hessian, ops))(x) for ops in (kernels, formulas(jax.numpy)))
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


@pytest.mark.exhaustive
@pytest.mark.parametrize("case", CASES)
def test_jax(case, kernels, jax):
    every = tuple(range(len(CASES[case][1])))
    modes = [partial(mode, argnums=every) for mode in (jax.jacfwd, jax.jacrev)]

    def derivatives(ops, inputs):
        loss = loss_of(partial(CASES[case][0], ops), jax.numpy)
        return [outer(inner(loss))(*inputs) for outer in modes for inner in modes]

    with jax.enable_x64(True):
        actual, expected = (
            jax.jit(partial(derivatives, ops))(drawn(case)) for ops in (kernels, formulas(jax.numpy))
        )
    jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-9, atol=1e-12), actual, expected)


@pytest.mark.exhaustive
def test_jax_without_jit_and_through_control_flow(kernels, jax):
    x = jax.numpy.array([[0.2, 0.5], [0.7, 0.1]])

    def derivatives(ops):
        def step(row):
            return ops.wave(row, x[0])[0]

        def scanned(row):
            return jax.lax.scan(lambda h, _: (jax.checkpoint(step)(h), None), row, length=2)[0].sum()

        _, linear = jax.linearize(step, x[1])
        return [
            jax.jvp(step, [x[1]], [x[0]]),
            linear(x[0]),
            jax.linear_transpose(linear, x[0])(x[1]),
            jax.vmap(jax.hessian(scanned))(x),
            jax.grad(jax.grad(jax.grad(lambda t: jax.vmap(step)(t * x).sum())))(0.5),
            jax.grad(lambda z: abs(jax.jvp(lambda z: ops.spin(z, x[0]), [z], [z])[1].sum()))(
                x[0] + 1j * x[1]
            ),
        ]

    compare = partial(np.testing.assert_allclose, rtol=1e-3)
    jax.tree.map(compare, derivatives(kernels), derivatives(formulas(jax.numpy)))


def test_a_built_package_needs_the_option(write_spec, tmp_path, monkeypatch, torch, jax):
    spec = write_spec(scaling_spec(3))
    monkeypatch.syspath_prepend(tmp_path)
    opkiln.build(spec, tmp_path / "order_0", gradients=True)
    opkiln.build(spec, tmp_path / "order_1", derivatives=1)
    plain, first = (importlib.import_module(f"order_{order}").scale for order in (0, 1))
    x, array = torch.ones(1), jax.numpy.ones(1)

    assert torch.func.jvp(first, (x,), (x,))[1] == 3
    assert jax.vmap(jax.grad(lambda x: plain(x).sum()))(array[None]) == 3
    for order, call in [
        (1, lambda: torch.func.jvp(plain, (x,), (x,))),
        (1, lambda: jax.jvp(plain, [array], [array])),
        (2, lambda: torch.func.hessian(lambda x: first(x).sum())(x)),
        (2, lambda: jax.hessian(lambda x: first(x).sum())(array)),
    ]:
        with pytest.raises(
            RuntimeError, match=f"scale has no .*--derivatives {order}, or derivatives={order}"
        ):
            call()


def test_a_late_build_is_of_the_spec_that_was_loaded(tmp_path, monkeypatch, torch):
    spec = tmp_path / "scale.yaml"
    spec.write_text(scaling_spec(5))
    monkeypatch.chdir(tmp_path)
    scale, x = opkiln.load("scale.yaml", gradients=True).scale, torch.ones(1)
    monkeypatch.chdir(tmp_path.parent)
    assert torch.func.jvp(scale, (x,), (x,))[1] == 5
    spec.write_text(scaling_spec(7))
    with pytest.raises(opkiln.BuildError, match=r"scale\.yaml has changed or gone"):
        torch.func.hessian(lambda x: scale(x).sum())(x)
