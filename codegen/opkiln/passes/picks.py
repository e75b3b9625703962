"""A loop that changes one element in each row of a workspace becomes part of that workspace's map.

    d[n, v] = exp(x[n, v])
    for n in range(N): d[n, label[n]] -= g[n]
becomes
    column[n] = label[n]
    d2[n, v] = d[n, v] - g[n] if v == column[n] else d[n, v]

This is the gradient of picking an element. As a definition, it can be fused and tiled.
"""

from collections.abc import Iterator, Sequence

from opkiln.ir.checks import has_checks
from opkiln.ir.construct import call, integer, whole_axis
from opkiln.ir.expressions import Expr, Load, Range, Select
from opkiln.ir.statements import Carried, Define, For, If, Loop, Store
from opkiln.ir.traverse import loads, reductions, replace_all
from opkiln.passes.bounds import is_safe
from opkiln.passes.context import Context
from opkiln.passes.inline import define_over
from opkiln.passes.simplify import copy_of


def picks_to_definitions(statements: Sequence[Define | Loop], context: Context) -> Iterator[Define | Loop]:
    defined = {each.target for each in statements if isinstance(each, Define)}
    for statement in statements:
        match statement:
            case Loop((Carried(_, initial),)) if initial in defined and (
                found := _as_map(statement, context)
            ):
                defined.add(found[-1].target)
                yield from found
            case _:
                yield statement


def _as_map(loop: Loop, context: Context) -> tuple[Define, Define] | None:
    (carried,), steps, rows, tests = loop.carried, loop.body, list[Range](), list[Expr]()
    while len(steps) == 1 and not isinstance(step := steps[0], Store):
        if isinstance(step, For):
            steps, rows = step.body, [*rows, step.range]
        elif isinstance(step, If) and not step.otherwise:
            steps, tests = step.then, [*tests, step.condition]
        else:
            return None
    tensor, start = context.tensors[carried.tensor], context.tensors[carried.initial or ""]
    if len(steps) != 1 or not isinstance(store := steps[0], Store) or not rows or start.shape != tensor.shape:
        return None
    *outer, column = store.indices or (None,)
    covers = rows == [whole_axis(row.var, size) for row, size in zip(rows, tensor.shape[:-1], strict=False)]
    if not (column and covers and outer == [row.var for row in rows] and any(loads(column))):
        return None

    last = whole_axis(context.fresh.var("column"), tensor.shape[-1])
    indices = (*(row.var for row in rows), last.var)
    old = Load(start.name, indices, start.dtype)
    new = replace_all(store.value, Load(tensor.name, store.indices, tensor.dtype), old)
    for test in reversed(tests):
        column = Select(test, column, integer(-1))
    if any(at.tensor == tensor.name for expr in (new, column) for at in loads(expr)) or tensor.dtype.is_half:
        return None
    # It is worked out for every column, so it must be cheap and safe.
    if (
        has_checks(new)
        or any(reductions(new))
        or not is_safe(new, context.facts.within(*rows, last), context.tensors)
    ):
        return None
    chosen = define_over("column", rows, column, loop.source, context)
    value = Select(call("eq", last.var, Load(chosen.target, indices[:-1], column.dtype)), new, old)
    own = {index: context.fresh.like(index) for index in indices}
    return chosen, Define(tensor.name, tuple(own.values()), copy_of(value, own, context.fresh), loop.source)
