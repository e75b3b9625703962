"""Calls on a mesh of devices. XLA's foreign calls know of none, so results get their sharding here."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from .jax_arrays import jax
from .shapes import Axes, Lengths
from .signature import Port

if TYPE_CHECKING:
    from .kernels import Kernels

Function = Callable[..., list[Any]]
# For each axis of an array, the axes of the mesh that it is sharded over.
Spec = tuple[tuple[str, ...], ...]


def varying_alike(arrays: Sequence[Any], others: Sequence[Any] = ()) -> list[Any]:
    """Under `shard_map`, makes each array vary along every axis of the mesh that any of these does.

    JAX transposes this cast into the sum over devices that a replicated input's gradient needs.
    """
    axes = frozenset[str]().union(*(_varying(each) for each in (*arrays, *others) if each is not None))
    return [
        jax.lax.pcast(array, tuple(sorted(axes - _varying(array), key=str)), to="varying")
        if array is not None and axes - _varying(array)
        else array
        for array in arrays
    ]


def _varying(array: Any) -> frozenset[str]:
    kind = jax.typeof(array)
    return frozenset(kind.manual_axis_type.varying if hasattr(kind, "manual_axis_type") else kind.vma)


def call_sharded(
    kernels: "Kernels", settings: Sequence[Any], function: Function, arrays: Sequence[Any]
) -> list[Any]:
    """A blockwise op runs on each device's part of `...`. Along any other axis, operands are gathered."""
    mesh = _mesh_of(arrays)
    if mesh is None:
        return function(*arrays)
    signature = kernels.signature
    axes = Axes(signature, [None if array is None else array.shape for array in arrays], settings)
    given = [
        (port, array.shape, *axes.split(port, _spec_of(array)))
        for port, array in zip(signature.inputs, arrays, strict=True)
        if array is not None
    ]
    # Axes of `...` are known by their position from the right, and declared ones by their length's formula.
    known = [
        pair
        for port, _, batch, core in given
        for pair in zip((*range(-len(batch), 0), *_formulas(port.shape)), (*batch, *core), strict=True)
    ]
    whole = _spec_along(range(-axes.batch_rank, 0), known)
    # JAX cannot lower the gradient of one shard_map inside another.
    local = ((),) * len(whole) if signature.not_blockwise or mesh.manual_axes else whole

    def part(port: Port, shape: Lengths) -> Spec:
        lengths = axes.split(port, shape)[0]
        own = local[len(local) - len(lengths) :]
        batch = tuple(() if length == 1 else names for length, names in zip(lengths, own, strict=True))
        return axes.join(port, batch, ((),) * port.rank)

    pairs = zip(signature.inputs, arrays, strict=True)
    in_specs = [None if array is None else part(port, array.shape) for port, array in pairs]
    out_specs = [axes.join(port, local, ((),) * port.rank) for port in signature.outputs]
    operands = [_resharded(array, mesh, spec) for array, spec in zip(arrays, in_specs, strict=True)]
    if any(local):
        function = _on_each_device(function, mesh, tuple(in_specs), tuple(out_specs))
    results = []
    for port, result in zip(signature.outputs, function(*operands), strict=True):
        rank = axes.batch_rank if port.is_batched else 0
        spec = _spec_along((*range(-rank, 0), *_formulas(port.shape)), known)
        results.append(_resharded(result, mesh, axes.join(port, spec[:rank], spec[rank:])))
    return results


@lru_cache(maxsize=256)
def _on_each_device(
    function: Function, mesh: Any, in_specs: tuple[Spec | None, ...], out_specs: tuple[Spec, ...]
) -> Function:
    """It is kept, so that JAX finds what it has compiled for it."""
    mapped = jax.shard_map(
        function,
        mesh=mesh,
        in_specs=tuple(None if spec is None else _partition(spec) for spec in in_specs),
        out_specs=list(map(_partition, out_specs)),
        axis_names={name for spec in out_specs for names in spec for name in names},
    )
    jitted: Function = jax.jit(mapped)
    return jitted


def map_sharded(function: Function, arrays: Sequence[Any], is_mapped: Sequence[bool]) -> list[Any]:
    """For a `function` that maps over the first axis, of which the results then keep the sharding."""
    mesh = _mesh_of(arrays)
    if mesh is None:
        return function(*arrays)
    leading = next(_spec_of(array)[0] for array, mapped in zip(arrays, is_mapped, strict=True) if mapped)
    results = function(*(_resharded(array, mesh, ()) for array in arrays))
    return [_resharded(result, mesh, (leading,)) for result in results]


def _formulas(shape: Sequence[int | str]) -> list[str]:
    return [str(length) for length in shape if length != "..."]


def _spec_along(labels: Iterable[int | str], known: Sequence[tuple[int | str, tuple[str, ...]]]) -> Spec:
    """Each axis is sharded as the first operand's of the same label. An axis of the mesh serves only once."""
    spec: list[tuple[str, ...]] = []
    for label in labels:
        used = {name for names in spec for name in names}
        offers = (names for other, names in known if other == label and names and used.isdisjoint(names))
        spec.append(next(offers, ()))
    return tuple(spec)


def _sharding_of(array: Any) -> Any:
    """A traced array's tells only of explicit axes."""
    return (jax.typeof(array) if isinstance(array, jax.core.Tracer) else array).sharding


def _mesh_of(arrays: Sequence[Any]) -> Any:
    """None unless some operand's sharding is known."""
    shardings = (_sharding_of(array) for array in arrays if array is not None)
    meshes = [each.mesh for each in shardings if isinstance(each, jax.NamedSharding)]
    is_traced = jax.sharding.get_abstract_mesh().manual_axes or any(
        isinstance(array, jax.core.Tracer) for array in arrays
    )
    return next((mesh for mesh in meshes if mesh.explicit_axes or not (is_traced or mesh.empty)), None)


def _spec_of(array: Any) -> Spec:
    entries = (*getattr(_sharding_of(array), "spec", ()), *[None] * array.ndim)[: array.ndim]
    return tuple(() if each is None else each if isinstance(each, tuple) else (each,) for each in entries)


def _partition(spec: Spec) -> Any:
    return jax.sharding.PartitionSpec(*(names or None for names in spec))


def _resharded(array: Any, mesh: Any, spec: Spec | None) -> Any:
    if array is None or spec is None:
        return array
    move = jax.sharding.reshard if isinstance(array, jax.core.Tracer) else jax.device_put
    return move(array, jax.NamedSharding(mesh, _partition(spec)))
