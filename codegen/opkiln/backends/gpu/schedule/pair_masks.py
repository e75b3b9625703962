"""Finds the columns that a mask keeps out of a sum over a pairwise tensor, and what skipping them assumes.

    sum(exp((-inf if j > i else s[i, j]) - top[i]) * v[j, d] for j in range(S))
needs, for `i` in `range(first, stop)`, only
    for j in range(stop), if exp(-inf - top[i]) == 0 and v is finite
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from opkiln.backends.gpu.schedule.pair_algebra import PRODUCTS, QUOTIENTS, decided
from opkiln.ir.construct import call, constant
from opkiln.ir.expressions import Apply, Cast, Const, Expr, Reducer, Select, Var
from opkiln.ir.traverse import free_vars, reductions, transform, walk
from opkiln.passes.finite import Peaks
from opkiln.passes.live_ranges import LiveRanges, Span

_HIDING = -1e4  # a score at or under this is meant as a mask


@dataclass(frozen=True)
class Mask:
    """Outside `span` the terms change nothing, if all `proofs` hold. None has both a row and a column."""

    span: Span
    proofs: tuple[Expr, ...]


def find_masks(
    term: Expr, reducer: Reducer, result: Expr, row: Var, live: LiveRanges, peaks: Peaks
) -> Iterator[Mask]:
    """`result` is what the reduction gives without the masked terms."""
    selects = (node for node in walk(term) if isinstance(node, Select))
    for condition in dict.fromkeys(
        node.condition for node in selects if live.var in free_vars(node.condition)
    ):
        for holds in (True, False):
            if (span := live.where(condition, holds)) == live.whole:
                continue
            prover = _Prover({row, live.var}, peaks)
            hidden = transform(decided(term, condition, not holds), prover.absorbed)
            if prover.proves(hidden, reducer, result):
                yield Mask(span, tuple(prover.proofs))


@dataclass
class _Prover:
    indices: set[Var]
    peaks: Peaks
    proofs: list[Expr] = field(default_factory=list)

    def absorbed(self, node: Expr) -> Expr:
        """A mask may be added to the scores."""
        if isinstance(node, Apply) and node.function == "add":
            for mask, score in (node.operands, node.operands[::-1]):
                if isinstance(mask, Const) and math.isinf(mask.value) and self._is_finite(score):
                    return mask
        return node

    def proves(self, hidden: Expr, reducer: Reducer, result: Expr) -> bool:
        if reducer is Reducer.SUM:
            witness = self._witness(hidden)
            if witness and not isinstance(witness, Const):
                self.proofs.append(call("eq", witness, constant(0, witness.dtype)))
            return witness is not None and self._is_cheap(witness)
        sign, test = (1, "le") if reducer is Reducer.MAX else (-1, "ge")
        self.proofs.append(call(test, hidden, result))
        return isinstance(hidden, Const) and sign * hidden.value <= _HIDING

    def _witness(self, value: Expr) -> Expr | None:
        """A part that should be zero, and makes the whole so."""
        match value:
            case Const(0):
                return value
            case Apply("exp", (Const(score) | Apply("sub", (Const(score), _)),)) if score <= _HIDING:
                return value
            case Cast(operand) | Apply("neg", (operand,)) if operand.dtype.is_float:
                return self._witness(operand)
            case Select(condition, then, otherwise):
                a, b = self._witness(then), self._witness(otherwise)
                return a and b and (a if a == b else Select(condition, a, b))
            case Apply(function, (a, b)) if function in (*PRODUCTS, *QUOTIENTS):
                for zero, other in (
                    ((a, b), (b, a)) if function in PRODUCTS else ((a, call("div", constant(1, b.dtype), b)),)
                ):
                    if (found := self._witness(zero)) and (
                        function.startswith("chain") or self._is_finite(other)
                    ):
                        return found
        return None

    def _is_finite(self, value: Expr) -> bool:
        test = call("isfinite", value) if self._is_cheap(value) else self.peaks.finite(value)
        self.proofs += filter(None, [test])
        return test is not None

    def _is_cheap(self, value: Expr) -> bool:
        return not (self.indices <= free_vars(value) or any(reductions(value)))
