"""JAX's arrays and transforms, against the same formulas in plain JAX."""

import subprocess

import numpy as np
import pytest
from numpy.testing import assert_allclose

from support import ROOT, require_tool, scaling_spec


def plain_blend(x, other, weight=2):
    y = 1.5 * x * other * weight
    return y, (x**2 * np.arange(1, x.shape[-1] + 1)).sum(-1) + 0 * y[..., 0]


@pytest.fixture
def draw(jax):
    rng = np.random.default_rng(0)
    return lambda *shapes: [jax.numpy.asarray(rng.random(shape)) for shape in shapes]


@pytest.fixture
def same(jax):
    def check(ours, plain):
        for got, wanted in zip(jax.tree.leaves(ours), jax.tree.leaves(plain), strict=True):
            assert isinstance(got, jax.Array)
            assert_allclose(got, wanted, rtol=1e-5, strict=True)

    return check


@pytest.fixture(params=["eager", "jit"])
def run(request, jax):
    return lambda function, *arrays: (jax.jit(function) if request.param == "jit" else function)(*arrays)


def gradient_of(jax, blend, count):
    return jax.grad(lambda *arrays: sum(jax.numpy.sin(y).sum() for y in blend(*arrays)), range(count))


@pytest.mark.parametrize("is_wide", [False, True])
def test_results_and_gradients(ops, jax, draw, same, run, is_wide):
    with jax.enable_x64(is_wide):
        arrays = draw((2, 1, 3), (4, 3), (3,))
        same(run(ops.blend, *arrays), jax.jit(plain_blend)(*arrays))
        same(run(gradient_of(jax, ops.blend, 3), *arrays), jax.jit(gradient_of(jax, plain_blend, 3))(*arrays))


def test_settings_and_other_arguments(ops, jax, draw, same, run):
    x, other = draw((3, 2), (3,))
    same(run(ops.Blend(axis=0), x, other).y, plain_blend(x.T, other)[0].T)
    same(run(ops.times, x, 2), 2 * x)
    same(run(lambda x: ops.times(np.float32([1, 2]), x), x), x * np.float32([1, 2]))
    assert run(ops.Windows(stride=3, sign="minus"), jax.numpy.arange(4.0)).tolist() == [[0], [-3]]
    assert run(lambda x: ops.times(x, [2]), jax.numpy.arange(3)).tolist() == [0, 2, 4]
    assert run(ops.times, x[:0], 1.0).shape == (0, 2)
    assert run(ops.times_grad, x, 2.0, x).d_b.shape == ()


def test_integers_carry_no_gradient(ops, jax):
    table = jax.numpy.array([1.0, 5.0, 2.0])
    assert jax.grad(lambda x: ops.lookup(x, ops.largest(x)))(table).tolist() == [0, 1, 0]


@pytest.mark.parametrize("in_axes", [(0, None, None), (1, 0, None), (None, None, 0)])
def test_vmap(ops, jax, draw, same, in_axes):
    shapes = [(3,), (2, 3), (3,)]
    arrays = draw(
        *(s if at is None else (*s[:at], 4, *s[at:]) for s, at in zip(shapes, in_axes, strict=True))
    )
    for transform in (lambda blend: blend, lambda blend: gradient_of(jax, blend, 3)):
        same(*(jax.jit(jax.vmap(transform(blend), in_axes))(*arrays) for blend in (ops.blend, plain_blend)))


def test_vmap_is_one_call_unless_positions_matter(ops, jax, draw, same):
    x, other = draw((5, 4, 3, 2), (3,))
    nested = jax.jit(jax.vmap(jax.vmap(lambda x: ops.blend(x, other, axis=0).y)))
    same(nested(x), 3 * x * other[:, None])
    text = nested.lower(x).as_text()
    assert text.count("custom_call @opkiln_") == 1 and "while" not in text and "callback" not in text
    assert jax.vmap(ops.numbered)(jax.numpy.zeros((2, 2), int)).tolist() == [[0, 1], [0, 1]]


def test_an_update_gives_new_arrays(ops, jax, run):
    state = jax.numpy.array([2.0, 4.0])
    assert [each.tolist() for each in run(lambda x: ops.decay(x, x), state)] == [[2, 8], [4, 8]]
    assert run(lambda x: ops.decay(x + 0, x + 0).new_state, state).tolist() == [2, 8]
    assert run(jax.grad(lambda x: ops.decay(x, x).new_state.sum()), state).tolist() == [2, 4]
    assert state.tolist() == [2, 4]


def test_subnormal_numbers_are_kept(ops, jax, run):
    tiny = np.finfo(np.float32).tiny
    assert np.asarray(run(lambda x: ops.times(x, 0.5), jax.numpy.asarray([tiny]))) == tiny / 2


def test_errors_surface(ops, jax):
    table = jax.numpy.ones(3)
    with pytest.raises(IndexError, match="lookup: "):
        ops.lookup(table, 3)
    with pytest.raises(jax.errors.JaxRuntimeError, match=r"OUT_OF_RANGE: lookup: .*table"):
        jax.jit(ops.lookup)(table, 3).block_until_ready()
    with pytest.raises(ValueError, match="does not broadcast"):
        jax.jit(ops.times)(table, table[:2])
    with pytest.raises(TypeError, match="'b' must have dtype float32"):
        jax.jit(ops.times)(table, table.astype("float16"))


def test_refusals(ops, without_gradients, jax):
    x = jax.numpy.array([1.0, -1.0])
    assert ops.positives(x).y.tolist() == [1]
    any_length = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n"), x.dtype)

    def square(x):
        return ops.times(x, x)

    for kind, message, call in [
        (NotImplementedError, "which JAX cannot trace", lambda: jax.jit(ops.positives)(x)),
        (NotImplementedError, "updates 'state' and does not return it", lambda: ops.tracked(x, x)),
        (NotImplementedError, "built without gradients", lambda: jax.vjp(without_gradients.scale, x)),
        (NotImplementedError, "symbolic shapes", lambda: jax.export.export(jax.jit(square))(any_length)),
        (TypeError, "'out' must be None", lambda: ops.times(x, x, out=x)),
        (TypeError, "whose memory can be bound", lambda: ops.Times().bind(x, x)),
        (ValueError, "static_argnames", lambda: jax.jit(ops.decay)(x, x, rate=0.1)),
    ]:
        with pytest.raises(kind, match=message):
            call()


def test_builds_coexist(load_spec, without_gradients, jax):
    packages = without_gradients, load_spec(scaling_spec(3))
    assert jax.jit(lambda x: [package.scale(x)[0] for package in packages])(jax.numpy.ones(1)) == [2, 3]


def test_our_declarations_match_jaxlibs_header(jax):
    folders = [jax.ffi.include_dir(), ROOT / "templates/runtime"]
    source = ROOT / "tests/frameworks/xla_layout.c"
    command = [require_tool("cc"), "-fsyntax-only", *(f"-I{folder}" for folder in folders), source]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_on_a_gpu(cuda, load_spec, jax):
    scale = load_spec(scaling_spec(2), devices=["cpu", "cuda"], gradients=True).scale
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA back end")
    x = jax.numpy.arange(3.0)
    assert scale(x).tolist() == [0, 2, 4] and scale(x).devices() == x.devices()
    assert jax.jit(jax.grad(lambda x: scale(x).sum()))(x).tolist() == [2, 2, 2]
