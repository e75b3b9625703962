"""Clamped and periodic subscripts become a plain subscript away from the edges, and the full one at them.

    y[j] = x[min(j + 1, W - 1)]
becomes
    y[j] = x[j + 1] if j + 1 < W else x[min(j + 1, W - 1)]
"""

from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import has_checks
from opkiln.ir.construct import all_of, integer, less, plus
from opkiln.ir.expressions import Apply, Const, Expr, Load, Select, Var
from opkiln.ir.facts import Facts
from opkiln.ir.statements import Define
from opkiln.ir.traverse import free_vars, loads, map_children, map_statement, transform
from opkiln.passes.context import Context

FEW_CHANNELS = 12  # a last axis this short leaves the vectors to the axis before it


def peel_edges(define: Define, context: Context) -> Define:
    """`u[min(j + 1, W - 1)]` then reads whole vectors for all but the last few `j`."""
    shape, facts = context.tensors[define.target].shape, context.facts
    if not shape:
        return define
    axis = -2 if shape[1:] and isinstance(shape[-1], Const) and shape[-1].value <= FEW_CHANNELS else -1
    along = define.indices[axis]

    def peel(expr: Expr) -> Expr:
        if not isinstance(expr, Load) or has_checks(expr):
            return expr
        for position, index in list(enumerate(expr.indices))[axis:]:
            conditions: list[Expr] = []
            plain = integer(_usual_value(index, along, facts, conditions))
            parts = Polynomial.of(plain).linear_in(along)
            if conditions and parts and parts[0].constant == 1 and not any(loads(index)):
                indices = (*expr.indices[:position], plain, *expr.indices[position + 1 :])
                return Select(all_of(conditions), Load(expr.tensor, indices, expr.dtype), expr)
        return expr

    rewritten = map_statement(define, lambda value: transform(value, peel))
    assert isinstance(rewritten, Define)
    return rewritten


def _usual_value(index: Expr, along: Var, facts: Facts, conditions: list[Expr]) -> Expr:
    """What `index` is for most values of `along`: exactly where the conditions that this adds hold."""
    index = map_children(index, lambda part: _usual_value(part, along, facts, conditions))
    if (
        not isinstance(index, Apply)
        or index.function not in ("min", "max", "mod")
        or along not in free_vars(index)
    ):
        return index
    moving, limit = index.operands
    if index.function != "mod" and along in free_vars(limit):
        moving, limit = limit, moving
    if not facts.is_symbolic(limit):
        return index
    if index.function == "mod":
        # `(j - 1 + W) % W` is a common way to write `(j - 1) % W`.
        parts = Polynomial.of(moving).split(limit)
        moving = parts[1].expr if parts and parts[0].constant is not None else moving
        if Polynomial.of(limit).constant is not None:
            return index  # a fixed period, such as `j % 2`, is not an edge
        conditions += [less(-1, moving), less(moving, limit)]
    else:
        conditions.append(
            less(moving, plus(limit, 1)) if index.function == "min" else less(limit, plus(moving, 1))
        )
    return moving
