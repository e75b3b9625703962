"""Calls on four devices, against the same formulas in plain JAX. `test_jax_meshes.py` runs this as a script.

JAX fixes its number of devices when it starts, so this takes a process of its own.
"""

import json
import sys
import traceback
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import opkiln

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)

AUTO = jax.make_mesh((2, 2), ("a", "b"), axis_types=(AxisType.Auto,) * 2)
EXPLICIT = jax.make_mesh((2, 2), ("a", "b"), axis_types=(AxisType.Explicit,) * 2)
MIXED = jax.make_mesh((2, 2), ("a", "b"), axis_types=(AxisType.Explicit, AxisType.Auto))

X = np.linspace(-1, 2, 32, dtype=np.float32).reshape(4, 2, 4)
ROW = np.float32([1, -2, 3, 5])
KEYS = np.int32([3, 1, 1, 0])


def blend(x, other, weight=2):
    y = 1.5 * x * other * weight
    return y, (x**2 * np.arange(1, x.shape[-1] + 1)).sum(-1) + 0 * y.sum(-1)


PLAIN = SimpleNamespace(
    blend=blend,
    times=jnp.multiply,
    lookup=lambda table, key: (table * (key[..., None] == np.arange(len(table)))).sum(-1),
    positives=lambda x: [np.asarray(x)[np.asarray(x) > 0]],
    decay=lambda state, x: (0.5 * state * x, 2 * state),
)


def with_gradients(function, *arrays):
    def loss(*arrays):
        results = jax.tree.leaves(function(*arrays))
        return sum(jnp.sin(result).sum() for result in results), results

    floats = [position for position, array in enumerate(arrays) if array.dtype == np.float32]
    return jax.jit(jax.grad(loss, floats, has_aux=True))(*arrays)


def put(mesh, array, *spec):
    return jax.device_put(array, NamedSharding(mesh, P(*spec)))


def manual(function, in_specs, out_specs, **options):
    return jax.shard_map(function, mesh=AUTO, in_specs=in_specs, out_specs=out_specs, **options)


def replicated_table(ops):
    return with_gradients(manual(ops.lookup, (P(), P("a")), P("a")), ROW, KEYS)


def replicated_table_unchecked(ops):
    return with_gradients(manual(ops.lookup, (P(), P("a")), P("a"), check_vma=False), ROW, KEYS)


def operands_on_different_axes(ops):
    function = manual(lambda *arrays: tuple(ops.blend(*arrays)), (P("a"), P("b"), P()), P("a", "b"))
    return with_gradients(function, X[:, :1], X[0], ROW)


def second_derivative(ops):
    product = manual(ops.times, (P("a"), P()), P("a"))
    slope = jax.grad(lambda row: jnp.sin(product(X, row)).sum())
    return jax.jit(lambda row: (jax.jvp(slope, [row], [row]), jax.grad(lambda row: slope(row)[0])(row)))(ROW)


def scan(ops):
    def function(x, row):
        return jax.lax.scan(lambda carry, _: (ops.times(carry, row), None), x, length=2)[0]

    return with_gradients(manual(function, (P("a"), P()), P("a")), X, ROW)


def vmap_and_psum(ops):
    def function(tables, keys):
        return jax.lax.psum(jax.vmap(ops.lookup, (0, None))(tables, keys), "a")

    return with_gradients(manual(function, (P(), P("a")), P()), X[0], KEYS)


def update(ops):
    return with_gradients(manual(lambda x: tuple(ops.decay(x, x + 1)), P("a"), P("a")), X)


def explicit_batch_and_declared_axes(ops):
    with jax.set_mesh(EXPLICIT):
        arrays = put(EXPLICIT, X, "a", None, "b"), put(EXPLICIT, X[:1]), put(EXPLICIT, ROW, "b")
        return with_gradients(ops.blend, *arrays), ops.blend(*arrays[:2])


def explicit_without_a_context(ops):
    keys = put(EXPLICIT, KEYS, ("a", "b"))
    return jax.jit(ops.lookup)(ROW, keys), ops.times(put(EXPLICIT, X, "a"), 2.0)


def explicit_table(ops):
    with jax.set_mesh(EXPLICIT):
        return with_gradients(ops.lookup, put(EXPLICIT, ROW, "b"), put(EXPLICIT, KEYS, "a"))


def explicit_vmap(ops):
    with jax.set_mesh(EXPLICIT):
        x, keys = put(EXPLICIT, X, "a", "b"), put(EXPLICIT, KEYS)
        return (
            with_gradients(jax.vmap(ops.times, (0, None)), x, put(EXPLICIT, ROW)),
            with_gradients(jax.vmap(ops.lookup, (0, None)), put(EXPLICIT, X[:, 0], "a"), keys),
        )


def explicit_scan(ops):
    def function(x):
        return jax.lax.scan(lambda carry, _: (ops.times(carry, ROW), None), x, length=2)[0]

    with jax.set_mesh(MIXED):
        return with_gradients(function, put(MIXED, X, "a"))


def explicit_inside_shard_map(ops):
    with jax.set_mesh(EXPLICIT):
        function = jax.shard_map(ops.times, in_specs=(P("a"), P()), out_specs=P("a"), axis_names={"a"})
        return with_gradients(function, put(EXPLICIT, X, "a", "b"), put(EXPLICIT, ROW))


def eager(ops):
    """Outside jit, where JAX runs shard_map and grad one primitive at a time."""
    lookup = manual(ops.lookup, (P(), P("a")), P("a"))
    slope = jax.grad(lambda table: lookup(table, KEYS).sum())(ROW)
    with jax.set_mesh(EXPLICIT):
        x = put(EXPLICIT, X, "a", None, "b")
        return slope, jax.grad(lambda x, row: ops.times(x, row).sum(), (0, 1))(x, put(EXPLICIT, ROW))


def size_that_data_decides(ops):
    with jax.set_mesh(EXPLICIT):
        return ops.positives(put(EXPLICIT, ROW, "a"))[0] + put(EXPLICIT, ROW[:3])


def automatic_axes(ops):
    return ops.times(put(AUTO, X, "a", "b"), ROW)


def compare(case, ops):
    for got, wanted in zip(jax.tree.leaves(case(ops)), jax.tree.leaves(case(PLAIN)), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-4, strict=True)
        assert jax.typeof(got) == jax.typeof(wanted), (jax.typeof(got), jax.typeof(wanted))
        if case is automatic_axes:
            assert got.sharding.is_equivalent_to(wanted.sharding, got.ndim), got.sharding


def no_gather(ops):
    with jax.set_mesh(EXPLICIT):
        compiled = jax.jit(ops.times).lower(put(EXPLICIT, X, "a", "b"), ROW).compile()
    assert "all-gather" not in compiled.as_text()


def outcome(name, ops):
    try:
        no_gather(ops) if name == "no_gather" else compare(globals()[name], ops)
    except Exception:
        return traceback.format_exc()
    return "right"


if __name__ == "__main__":
    package = opkiln.load(sys.argv[1], gradients=True)
    print(json.dumps({name: outcome(name, package) for name in sys.argv[2:]}))
