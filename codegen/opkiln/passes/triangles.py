"""The parts of a contraction that need no computing: masked results, and one half of a symmetric one.

y[i, j] = sum(a[i, k] * b[k, j] for k in range(K)) if j <= i else 0     needs it where j <= i
y[i, j] = sum(x[i, k] * x[j, k] for k in range(K))                      is the same at [j, i]
"""

from collections import Counter

from opkiln.ir.construct import all_of, negation
from opkiln.ir.expressions import FALSE, TRUE, Expr, Reduce, Select
from opkiln.ir.traverse import children, reductions, substitute
from opkiln.passes.contractions import Product, factors


def needed_where(expr: Expr, reduction: Reduce) -> Expr:
    """The condition under which `expr` evaluates the reduction."""
    if expr == reduction or reduction not in reductions(expr):
        return TRUE if expr == reduction else FALSE
    ways = [needed_where(child, reduction) for child in children(expr)]
    if isinstance(expr, Select):
        ways[1:] = all_of([expr.condition, ways[1]]), all_of([negation(expr.condition), ways[2]])
    return negation(all_of(map(negation, ways)))


def is_symmetric(product: Product) -> bool:
    (row, *more_rows), (column, *more_columns) = product.rows.axes, product.columns.axes
    if more_rows or more_columns or row.stop != column.stop or product.groups:
        return False
    swap = {row.var: column.var, column.var: row.var}
    parts = [*factors(product.reduction.value), *product.reduction.filters]
    return Counter(parts) == Counter(substitute(part, swap) for part in parts)
