"""Stores an operand of a sum, with an axis for each of its subscripts.

    y[i] = sum(float32(x[i, j + q]) * w[q] for q in range(Q))
has the operand
    stored[i, u] = float32(x[i, u]), which it reads as stored[i, j + q]
"""

from dataclasses import dataclass, replace

from opkiln.ir.construct import whole_axis
from opkiln.ir.expressions import BATCH_INDEX, Apply, Expr, Load, Range, Var
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import free_vars, loads, map_statement, transform
from opkiln.passes.bounds import is_safe
from opkiln.passes.context import Context


@dataclass(frozen=True)
class Storable:
    """`value` runs over the `axes`, by the subscript that each one stands for."""

    axes: dict[Expr, Range]
    value: Expr


def storable(operand: Expr, context: Context) -> Storable | None:
    """None, if the operand uses an index in another way, or cannot be computed at every place."""
    reads = sorted(loads(operand), key=lambda read: -len(read.indices))
    sizes = {
        at: size
        for read in reads
        for at, size in zip(read.indices, context.tensors[read.tensor].shape, strict=True)
        if not context.facts.is_symbolic(at)
    }
    own = {at: at if isinstance(at, Var) else context.fresh.var("i") for at in sizes}

    def renamed(node: Expr) -> Expr:
        return (
            replace(node, indices=tuple(own.get(at, at) for at in node.indices))
            if isinstance(node, Load)
            else node
        )

    value, axes = transform(operand, renamed), {at: whole_axis(own[at], size) for at, size in sizes.items()}
    facts = context.facts.within(*axes.values())
    is_ordered = BATCH_INDEX not in list(axes)[1:]
    is_total = (
        is_ordered and free_vars(value) <= facts.order.keys() and is_safe(value, facts, context.tensors)
    )
    return Storable(axes, value) if is_total else None


def without_tf32(statement: Define | Loop) -> Define | Loop:
    """Where no instruction rounds so, the mark would only hide that an operand can be read in place."""

    def unmarked(node: Expr) -> Expr:
        return node.operands[0] if isinstance(node, Apply) and node.function == "tf32" else node

    rewritten = map_statement(statement, lambda expr: transform(expr, unmarked))
    return statement if rewritten == statement else rewritten
