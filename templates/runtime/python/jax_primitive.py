"""A call as a primitive of JAX, with its rules for `jvp`, transposition and `vmap`.

JAX makes reverse mode by transposing forward mode. So an op's tangent is bound without its kernels, which
are looked for only if it is not transposed into a call of `<op>_grad`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .abstract_calls import AbstractCall
from .derivatives import Site
from .jax_arrays import call, jax
from .jax_calls import foreign_call
from .jax_sharding import Function, call_sharded, map_sharded, varying_alike
from .shapes import folded
from .signature import is_inexact

if TYPE_CHECKING:
    from .kernels import Kernels

_ad, _batching, _mlir = (import_module(f"jax.interpreters.{name}") for name in ("ad", "batching", "mlir"))
_primitive = import_module("jax.extend.core").Primitive("opkiln_call")
_primitive.multiple_results = True


@dataclass(frozen=True)
class _Callee:
    """With `is_tangent`, it is the tangent of `kernels`, whose inputs go on with those of the floats.

    The primitive's operands are the inputs that are `given`, and then any saved values.
    """

    kernels: "Kernels"
    settings: tuple[Any, ...]
    spelling: str  # of the settings: zeros of different signs are equal, but make different calls
    dtypes: tuple[str, ...]
    given: tuple[bool, ...]
    is_tangent: bool = False

    def __repr__(self) -> str:
        return self.kernels.signature.name + "_jvp" * self.is_tangent

    def spread(self, operands: Sequence[Any]) -> list[Any]:
        """With None for each input that is omitted."""
        rest = iter(operands)
        return [next(rest) if is_given else None for is_given in self.given]

    def resolved(self) -> "_Callee":
        if not self.is_tangent:
            return self
        op = self.kernels
        kernels = op.package.derivative_of(op, 1, False)
        dtypes = (*self.dtypes, *(self.dtypes[position] for position in op.rules.varied))
        return replace(self, kernels=kernels, dtypes=dtypes, is_tangent=False)

    def site(self, inputs: Sequence[Any]) -> Site:
        return Site(inputs, self.settings, call, jax.numpy.zeros_like)


def call_in_xla(kernels: "Kernels", abstract: AbstractCall, values: Sequence[Any]) -> list[Any]:
    """`values` are JAX's arrays, NumPy's, and None for each input that is omitted."""
    is_constant = kernels.package.has_gradients and not any(map(is_inexact, abstract.output_dtypes))
    if is_constant:
        values = jax.lax.stop_gradient(list(values))
    given = tuple(value is not None for value in values)
    callee = _Callee(kernels, abstract.settings, repr(abstract.settings), tuple(abstract.input_dtypes), given)
    wanted = map(jax.dtypes.canonicalize_dtype, map(jax.numpy.dtype, abstract.input_dtypes))
    pairs = zip(values, wanted, strict=True)
    arrays = [None if value is None else jax.numpy.asarray(value, dtype) for value, dtype in pairs]
    return call_sharded(kernels, abstract.settings, _function(callee), arrays)


@lru_cache(maxsize=256)
def _function(callee: _Callee) -> Function:
    """It is kept, so that JAX finds what it has compiled for it."""

    def named(*arrays: Any) -> list[Any]:
        return _bind(callee, arrays)

    named.__name__ = callee.kernels.signature.name
    jitted: Function = jax.jit(named)
    return jitted


def _bind(callee: _Callee, arrays: Sequence[Any]) -> list[Any]:
    operands = varying_alike(_present(arrays))
    traced = jax.make_jaxpr(lambda *each: varying_alike(_lowered(*each, callee=callee), each))(*operands)
    return list(_primitive.bind(*operands, callee=callee, results=tuple(traced.out_avals)))


def _present(arrays: Sequence[Any]) -> list[Any]:
    return [array for array in arrays if array is not None]


def _lowered(*operands: Any, callee: _Callee, results: Any = None) -> list[Any]:
    callee = callee.resolved()
    return foreign_call(callee.kernels, callee.settings, callee.dtypes, callee.spread(operands))


def _evaluated(*operands: Any, callee: _Callee, results: Any) -> list[Any]:
    with jax.disable_jit(False):
        return _function(callee.resolved())(*callee.spread(operands))


def _jvp(primals: Sequence[Any], tangents: Sequence[Any], *, callee: _Callee, results: Any) -> Any:
    # What the op's `saving` kernel gives rides along with the tangent, for its transposition.
    saving = None if callee.is_tangent else callee.kernels.rules.kernels.saving
    saved = _bind(replace(callee, kernels=saving), callee.spread(primals)) if saving else []
    outputs = saved[: len(results)] or _primitive.bind(*primals, callee=callee, results=results)
    callee = callee.resolved()
    rules = callee.kernels.rules
    kernels, inputs = rules.kernels, callee.spread(primals)
    changes = callee.spread([None if isinstance(each, _ad.Zero) else each for each in tangents])
    if rules.is_derivative:
        found = dict(enumerate(rules.tangents(callee.site(inputs), changes)))
    elif not kernels.package.has_gradients:
        raise NotImplementedError(kernels.package.why_no_gradient(kernels.signature.name))
    else:
        along = [changes[position] for position in rules.varied]
        given = (*callee.given, *(each is not None for each in along))
        made = _primitive.bind(
            *primals,
            *_present(along),
            *saved,
            callee=replace(callee, kernels=kernels, given=given, is_tangent=True),
            results=tuple(results[position] for position in rules.float_outputs),
        )
        found = dict(zip(rules.float_outputs, made, strict=True))
    zeros = (_ad.Zero(each.to_tangent_aval()) for each in results)
    return outputs, [zero if found.get(n) is None else found[n] for n, zero in enumerate(zeros)]


def _transposed(cotangents: Sequence[Any], *operands: Any, callee: _Callee, results: Any) -> list[Any]:
    rules, saved = callee.kernels.rules, operands[sum(callee.given) :]
    wanted = list(map(bool, callee.spread(list(map(_ad.is_undefined_primal, operands)))))
    seeds = [_conjugate(_ad.instantiate_zeros(each)) for each in cotangents]
    if callee.is_tangent:
        count = len(callee.kernels.signature.inputs)
        by_output = dict(zip(rules.float_outputs, seeds, strict=True))
        given = {
            n
            for n, each in zip(rules.float_outputs, cotangents, strict=True)
            if not isinstance(each, _ad.Zero)
        }
        by_input = dict(zip(rules.varied, wanted[count:], strict=True))
        gradients = rules.gradients(
            callee.site(callee.spread(operands)[:count]),
            [by_output.get(position) for position in range(len(callee.kernels.signature.written))],
            [by_input.get(position, False) for position in range(count)],
            [position in given for position in range(len(callee.kernels.signature.written))],
            saved,
        )
        gradients = [None] * count + [gradients[position] for position in rules.varied]
    elif rules.is_linear_in(wanted):
        # Only the shape of an operand that is being solved for is used.
        known = [
            _ad.instantiate_zeros(_ad.Zero(o.aval)) if _ad.is_undefined_primal(o) else o for o in operands
        ]
        gradients = rules.gradients(callee.site(callee.spread(known)), seeds, wanted)
    else:
        raise NotImplementedError(f"{callee}: it is not known to be linear, so use jax.vjp to transpose it")
    triples = zip(gradients, wanted, callee.given, strict=True)
    found = [_conjugate(each) if is_wanted else None for each, is_wanted, is_given in triples if is_given]
    return found + [None] * len(saved)


def _conjugate(gradient: Any) -> Any:
    """A gradient of `<op>_grad` is `d_real + 1j * d_imag`, and one of JAX is its conjugate."""
    return gradient.conj() if gradient.dtype.kind == "c" else gradient


def _batched(operands: Sequence[Any], axes: Sequence[int | None], *, callee: _Callee, results: Any) -> Any:
    callee = callee.resolved()
    pairs = zip(operands, axes, strict=True)
    arrays = callee.spread(
        [each if axis is None else jax.numpy.moveaxis(each, axis, 0) for each, axis in pairs]
    )
    is_mapped = [axis is not None for axis in callee.spread(axes)]
    return map_sharded(partial(_mapped, callee, is_mapped), arrays, is_mapped), [0] * len(results)


def _mapped(callee: _Callee, is_mapped: Sequence[bool], *arrays: Any) -> list[Any]:
    if whole := folded(callee.kernels, arrays, is_mapped, callee.settings):
        return _bind(replace(callee, settings=whole[1]), whole[0])
    rows = {position: array for position, array in enumerate(arrays) if is_mapped[position]}
    return list(jax.lax.map(lambda row: _bind(callee, list(map(row.get, range(len(arrays)), arrays))), rows))


_primitive.def_impl(_evaluated)
_primitive.def_abstract_eval(lambda *operands, callee, results: results)
_mlir.register_lowering(_primitive, _mlir.lower_fun(_lowered, multiple_results=True))
_ad.primitive_jvps[_primitive] = _jvp
_ad.primitive_transposes[_primitive] = _transposed
_batching.primitive_batchers[_primitive] = _batched
