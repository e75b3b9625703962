"""Tiling of an elimination: each later row takes a panel of several pivot rows while it is in the cache.

    for k in range(N):
        for i in range(k + 1, N): a[i, :] -= a[i, k] * a[k, :]
becomes
    for 8 pivots at a time, from first to last:
        for k in range(first, last): for i in range(k + 1, last): a[i, :] -= a[i, k] * a[k, :]
        for i in range(last, N): for k in range(first, last): a[i, :] -= a[i, k] * a[k, :]

Each row takes its pivots in the same order, so the bits are the same.
"""

from dataclasses import replace

from opkiln.ir import dependence
from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import can_fail
from opkiln.ir.construct import ceil_divide, minimum, minus, plus, product, whole_axis
from opkiln.ir.dependence import Block
from opkiln.ir.expressions import Var
from opkiln.ir.facts import Facts
from opkiln.ir.renaming import Copy
from opkiln.ir.statements import For, Loop, Store
from opkiln.passes.context import Context

_PIVOTS = 8


def tile_elimination(statement: Loop, context: Context) -> Loop:
    match statement.body:
        case (For(_, (*head, For() as rows)) as pivots,) if not can_fail(statement):
            if _eliminates(pivots, tuple(head), rows, context.facts):
                width = context.decide("panel", pivots.range.var.name, (1, 2, _PIVOTS, 16), _PIVOTS)
                if width > 1:
                    return replace(statement, body=(_in_panels(pivots, rows, width, context),))
    return statement


def _eliminates(pivots: For, head: Block, rows: For, facts: Facts) -> bool:
    """Whether `head` works on the pivot's row alone, and each later row needs only itself and that one."""
    k, i = pivots.range, rows.range
    follows_pivot = (Polynomial.of(i.start) - k.var).constant == 1
    if not (follows_pivot and facts.is_counted(k) and facts.is_counted(replace(i, start=k.start))):
        return False
    written = dependence.writes(pivots.body)
    if dependence.has_break(pivots.body):
        return False

    def stays_in(block: Block, own: Var) -> bool:
        carries_locals = any(isinstance(each, Var) for each in written & dependence.exposed_reads(block))
        return not carries_locals and all(
            element.indices[:1] == (own,)
            or (element.indices[:1] == (k.var,) and not isinstance(element, Store))
            for element in dependence.accesses(block)
            if element.tensor in written
        )

    return stays_in(head, k.var) and stays_in(rows.body, i.var)


def _in_panels(pivots: For, rows: For, width: int, context: Context) -> For:
    k, i, number = pivots.range, rows.range, context.fresh.var("panel")
    first = plus(k.start, product([number, width]))
    panel = replace(k, start=first, stop=minimum(plus(first, width), k.stop))
    own_rows = replace(rows, range=replace(i, stop=minimum(panel.stop, i.stop)))
    inside = replace(pivots, range=panel, body=(*pivots.body[:-1], own_rows))
    each_pivot = replace(pivots, range=panel, body=rows.body)
    below = replace(rows, range=replace(i, start=panel.stop), body=(each_pivot,), keeps_apart=True)
    panels = whole_axis(number, ceil_divide(minus(k.stop, k.start), width))
    return For(panels, (inside, *Copy(fresh=context.fresh).step(below)), location=pivots.location)
