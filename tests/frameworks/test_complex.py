"""Complex arrays of torch and JAX, with each one's convention for gradients."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from language.test_complex import draw

FORMULAS = (
    "a / b",
    "a * conj(b) * x",
    "exp(a) + log(b)",
    "sqrt(a)",
    "sin(a) + cos(b)",
    "tanh(a)",
    "a ** b + a ** 3",
    "abs(a) + 1j * angle(b)",
)
OUTPUTS = "".join(f"  y{n}: complex128[N]\n" for n in range(len(FORMULAS)))
BODY = "".join(
    f"  def f{n}(a, b, x):\n    return {formula}\n  y{n}[i] = f{n}(first[i], second[i], real[i])\n"
    for n, formula in enumerate(FORMULAS)
)
SPEC = f"""
op: formulas
inputs: {{first: "complex128[N]", second: "complex128[N]", real: "float64[N]"}}
outputs:
{OUTPUTS}
compute: |
{BODY}
---
op: mix
inputs: {{z: "complex64[..., N]", w: "complex64[..., N]"}}
outputs: {{y: "complex64[..., N]", size: "float32[...]"}}
compute: |
  y[..., n] = z[..., n] * w[..., n] + 2j
  size[...] = abs(prod(z[..., n] for n in range(N)))
"""


@pytest.fixture(scope="module")
def ops(load_spec, quick_cc):
    return load_spec(SPEC, gradients=True)


def arguments():
    """With points on the axes and the diagonals, where the formulas change their branch."""
    a, b = draw(12), draw(12, seed=1)
    a[:6] = b[5::-1] = [2, 1.5j, -0.5j, 1 + 1j, -1 + 1j, 1]
    return a, b, draw(12).real.copy()


def plain_formulas(module):
    return lambda a, b, x: tuple(eval(f, vars(module) | {"a": a, "b": b, "x": x}) for f in FORMULAS)


def plain_mix(z, w):
    return z * w + 2j, abs(z.prod(-1))


def narrow(*shapes):
    return [draw(*shape, dtype=np.complex64) for shape in shapes]


def test_torch_gradients(ops, torch):
    pairs = (ops.formulas, plain_formulas(torch), arguments()), (ops.mix, plain_mix, narrow((3, 5), (5,)))
    for ours, plain, arrays in pairs:
        inputs = [torch.tensor(array, requires_grad=True) for array in arrays]
        for actual, expected in zip(ours(*inputs), plain(*inputs), strict=True):
            seed = torch.randn(actual.shape, dtype=actual.dtype, generator=torch.Generator().manual_seed(0))
            gradients = (
                torch.autograd.grad(y, inputs, seed, retain_graph=True, materialize_grads=True)
                for y in (actual, expected)
            )
            torch.testing.assert_close(actual, expected)
            torch.testing.assert_close(*gradients)


def test_torch_conjugates_lazily(ops, torch):
    z, w = map(torch.tensor, narrow((3, 5), (5,)))
    for _ in ("through Python", "in the binding"):
        torch.testing.assert_close(ops.mix(z.conj(), w).y, z.conj() * w + 2j)
        torch.testing.assert_close(ops.mix(z.T, w[:3]).y, z.T * w[:3] + 2j)
    with pytest.raises(ValueError, match="writable"):
        ops.mix(z, w, out=(torch.empty_like(z).conj(), None))
    torch.testing.assert_close(torch.vmap(ops.mix, (0, None))(z, w).y, z * w + 2j)


def test_jax_gradients(ops, jax):
    pairs = (ops.formulas, plain_formulas(jax.numpy), arguments()), (ops.mix, plain_mix, narrow((3, 5), (5,)))
    with jax.enable_x64(True):
        for ours, plain, arrays in pairs:
            inputs = list(map(jax.numpy.asarray, arrays))
            actual, backward = jax.vjp(lambda *each, ours=ours: tuple(ours(*each)), *inputs)
            expected, plain_backward = jax.vjp(plain, *inputs)
            seeds = tuple(y * y + 1 for y in expected)
            for got, wanted in zip(actual + backward(seeds), expected + plain_backward(seeds), strict=True):
                assert_allclose(got, wanted, rtol=1000 * np.finfo(got.dtype).eps, strict=True)


def test_jax_narrows_complex128_and_keeps_python_numbers_weak(ops, jax):
    a, b, x = map(jax.numpy.asarray, arguments())
    assert_allclose(jax.jit(ops.formulas)(a, b, x).y0, a / b, rtol=1e-5, strict=True)
    assert_allclose(ops.mix(a, b).y, a * b + 2j, rtol=1e-5, strict=True)
