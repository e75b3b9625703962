"""Removes a floor under a softmax's total, where that cannot be reached. Its maximum then cancels.

    total[i] = max(sum(exp(x[i, k] - top[i]) for k in range(N)), 1e-9)
is at least 1 unless the row is all `-inf`, and so becomes
    total[i] = let s = sum(exp(x[i, k] - top[i]) for k in range(N)) in max(s, 1e-9) if top[i] == -inf else s
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from opkiln.ir.construct import call, constant
from opkiln.ir.expressions import Apply, Const, Expr, Let, Load, Range, Reduce, Reducer, Select
from opkiln.ir.names import NameSupply
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import free_vars, substitute, tensors_read, transform


def without_idle_floors(statements: Sequence[Define | Loop], names: NameSupply) -> list[Define | Loop]:
    defines = {s.target: s for s in statements if isinstance(s, Define) and s.target not in tensors_read(s)}

    def rewrite(node: Expr) -> Expr:
        match node:
            case Apply("max", (total, Const(floor) as least) | (Const(floor) as least, total)) if floor <= 1:
                if top := _shift_of(total, defines):
                    var = names.var("total", total.dtype)
                    return Let(var, total, Select(_is_lowest(top), call("max", var, least), var))
        return node

    return [replace(s, value=transform(s.value, rewrite)) if isinstance(s, Define) else s for s in statements]


def _shift_of(total: Expr, defines: Mapping[str, Define]) -> Load | None:
    """The maximum, if `total` sums `exp(x - top)` over the range in which `top` is the greatest `x`."""
    match _resolved(total, defines):
        case Reduce(Reducer.SUM, (Range() as span,), term):
            term = _resolved(term, defines)
        case _:
            return None
    guarded = term.otherwise if isinstance(term, Select) else term
    match guarded:
        case Apply("exp", (Apply("sub", (x, Load() as top)),)) if span.var not in free_vars(top):
            if isinstance(term, Select) and term.condition != _is_lowest(top):
                return None
            match _resolved(top, defines):
                case Reduce(Reducer.MAX, (Range() as own,), candidate) if replace(own, var=span.var) == span:
                    return top if substitute(candidate, {own.var: span.var}) == x else None
    return None


def _resolved(expr: Expr, defines: Mapping[str, Define]) -> Expr:
    if isinstance(expr, Load) and (define := defines.get(expr.tensor)):
        return substitute(define.value, dict(zip(define.indices, expr.indices, strict=True)))
    return expr


def _is_lowest(top: Expr) -> Expr:
    return call("eq", top, constant(-math.inf, top.dtype))
