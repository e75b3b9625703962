"""Cheap tests that an expression is finite everywhere, from the largest magnitude in each tensor it reads.

    scale * sum(q[i, d] * k[j, d] for d in range(D))
is finite if
    abs(scale) < 2 ** 28 and peak_q < 2 ** 28 and peak_k < 2 ** 28
"""

from collections.abc import Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from opkiln.ir.construct import all_of, call, constant, whole_axis
from opkiln.ir.conversion import widened
from opkiln.ir.expressions import BATCH_INDEX, Apply, Cast, Expr, Let, Load, Reduce, Reducer, Select, Var
from opkiln.ir.names import spelling
from opkiln.ir.statements import Define, Source
from opkiln.ir.traverse import loads, replace_all, transform
from opkiln.passes.context import Context

_FLOAT32_BITS = 126
_COUNT_BITS = 40  # of the number of terms in a sum
_LEAST_BITS = 8  # a lower limit would seldom hold
_NO_LARGER = frozenset({"neg", "abs", "tanh", "sin", "cos", "erf", "sigmoid", "atan", "floor", "ceil"})


class _Growth(NamedTuple):
    """If all leaves are under `limit`, the value is under `limit ** degree * 2 ** bits`."""

    degree: int
    bits: int


@dataclass
class Peaks:
    """`defines` make the peaks that the tests so far read. The `private` tensors never exist in full."""

    private: Set[str]
    source: Source
    context: Context
    defines: dict[Expr, Define] = field(default_factory=dict)

    def can_test(self, expr: Expr) -> bool:
        return self._growth(expr, {}, {}) is not None

    def finite(self, *exprs: Expr) -> Expr | None:
        """A condition under which all are, or None if there is no such test."""
        leaves: dict[Expr, None] = {}
        found = [self._growth(expr, {}, leaves) for expr in exprs]
        if not all(found):
            return None
        bits = min(((_FLOAT32_BITS - g.bits) // max(g.degree, 1) for g in found if g), default=_FLOAT32_BITS)
        if bits < _LEAST_BITS:
            return None
        sizes = (self._peak(leaf) if any(loads(leaf)) else call("abs", leaf) for leaf in leaves)
        return all_of(call("lt", size, constant(2.0**bits, size.dtype)) for size in sizes)

    def _growth(
        self, expr: Expr, lets: dict[Var, _Growth | None], leaves: dict[Expr, None]
    ) -> _Growth | None:
        def of(*parts: Expr, is_product: bool = False, bits: int = 0) -> _Growth | None:
            found = [growth for part in parts if (growth := self._growth(part, lets, leaves))]
            if len(found) < len(parts):
                return None
            degree, most = (sum(each) if is_product else max(each) for each in zip(*found, strict=True))
            return _Growth(degree, most + bits)

        if not expr.dtype.is_float:
            return _Growth(0, expr.dtype.bits)
        match expr:
            case Var() if expr in lets:
                return lets[expr]
            case Load(tensor) if tensor not in self.private:
                leaves[Load(tensor, (), expr.dtype)] = None
                return _Growth(1, 0)
            case _ if self.context.facts.is_symbolic(expr):
                leaves[widened(expr)] = None
                return _Growth(1, 0)
            case Cast(value, dtype) if not dtype.is_half:
                return of(value)
            case Let(var, value, body):
                return self._growth(body, {**lets, var: of(value)}, leaves)
            case Select(_, then, otherwise):
                return of(then, otherwise)
            case Reduce(Reducer.SUM, _, term):
                return of(term, bits=_COUNT_BITS)
            case Apply("add" | "sub" | "min" | "max", operands):
                return of(*operands, bits=1)
            case Apply("mul" | "chain_mul", operands):
                return of(*operands, is_product=True)
            case Apply("div", (value, divisor)) if self.context.facts.is_symbolic(divisor):
                return of(value, call("div", constant(1, divisor.dtype), divisor), is_product=True)
            case Apply("div", (value, Load(tensor) | Cast(Load(tensor)) as divisor)) if (
                tensor not in self.private
            ):
                element = transform(
                    divisor, lambda at: replace(at, indices=()) if isinstance(at, Load) else at
                )
                leaves[call("div", constant(1, divisor.dtype), element)] = None
                return (growth := of(value)) and _Growth(growth.degree + 1, growth.bits)
            case Apply(function, (value,)) if function in _NO_LARGER:
                return of(value, bits=1)
        return None

    def _peak(self, leaf: Expr) -> Load:
        """Of a tensor or its reciprocal, for each position of `...`. It is NaN if any element is."""
        (whole,) = loads(leaf)
        tensor, fresh = self.context.tensors[whole.tensor], self.context.fresh
        outer = (BATCH_INDEX,) * tensor.batched
        if leaf not in self.defines:
            axes = tuple(whole_axis(fresh.var("i"), size) for size in tensor.shape[len(outer) :])
            element = replace(whole, indices=(*outer, *(axis.var for axis in axes)))
            size = call("abs", widened(replace_all(leaf, whole, element)))
            name = self.context.new_tensor(
                f"peak_{spelling(tensor.name)}", size.dtype, tensor.shape[: len(outer)]
            )
            value = Reduce(Reducer.MAX, axes, size) if axes else size
            self.defines[leaf] = Define(name.name, outer, value, self.source)
        peak = self.defines[leaf]
        return Load(peak.target, outer, peak.value.dtype)
