"""Reductions over generators, and the ranges that they share with loops."""

from __future__ import annotations

import ast
from dataclasses import replace
from typing import TYPE_CHECKING

from opkiln.frontend.complex.rules import check_operation
from opkiln.frontend.limits import MAX_OPERANDS
from opkiln.frontend.mistakes import Abandoned, Mistake, attempt, each
from opkiln.frontend.promotion import Kind, Origin, Value, as_number, operand
from opkiln.frontend.scope import BROKEN
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import ONE, ZERO, Expr, Range, Reduce, Reducer, Var
from opkiln.spec.dtypes import DType

if TYPE_CHECKING:
    from opkiln.frontend.lowering import Lowerer

_ON_BOOLS = {Reducer.MAX: Reducer.ANY, Reducer.MIN: Reducer.ALL}


def lower_range(lowerer: Lowerer, var: Var, node: ast.expr) -> Range:
    match node:
        case ast.Call(func=ast.Name(id="range"), args=arguments, keywords=[]) if 1 <= len(arguments) <= 3:
            position = replace(lowerer, axis=None).position
            bounds = each(lambda argument: position(argument, "an argument of `range`"), arguments)
        case ast.Call(func=ast.Name(id="reversed")):
            lowerer.fail(node, "`reversed` is not supported", "write `range(N - 1, -1, -1)`")
        case _:
            lowerer.fail(
                node, "`for` runs over a `range`", "write `range(stop)` or `range(start, stop, step)`"
            )
    start, stop, step = (ZERO, *bounds, ONE) if len(bounds) == 1 else (*bounds, ONE)[:3]
    if step == ZERO:
        lowerer.fail(arguments[2], "the step of a `range` cannot be zero", "use a positive or negative step")
    return Range(var, start, stop, step)


def loop_variable(lowerer: Lowerer, target: ast.expr) -> ast.Name:
    if not isinstance(target, ast.Name):
        lowerer.fail(target, "`for` takes one name", "give each index a `for` of its own")
    return target


def bound_names(target: ast.expr) -> list[str]:
    return [node.id for node in ast.walk(target) if isinstance(node, ast.Name)]


def lower_reduction(lowerer: Lowerer, reducer: Reducer, call: ast.Call) -> Value:
    if len(call.args) != 1 or not isinstance(generator := call.args[0], ast.GeneratorExp | ast.ListComp):
        raise Mistake(f"`{reducer}` takes one generator", f"write `{reducer}(x[k] for k in range(K))`")
    if sum(1 + len(clause.ifs) for clause in generator.generators) > MAX_OPERANDS:
        raise Mistake(f"this generator has more than {MAX_OPERANDS} clauses", "split it, with a workspace")

    reads_before = lowerer.session.data_reads
    clauses: list[Range | Expr | None] = []
    for clause in generator.generators:
        if name := attempt(loop_variable, lowerer, clause.target):
            var = lowerer.fresh(name.id)
            clauses.append(attempt(lower_range, lowerer, var, clause.iter))
            lowerer = lowerer.within({name.id: Value(var, weak=True)})
        if name is None or clauses[-1] is None:
            clauses.append(None)
            lowerer = lowerer.within(dict.fromkeys(bound_names(clause.target), BROKEN))
        clauses.extend(attempt(lowerer.condition, test) for test in clause.ifs)
    term = attempt(lowerer.value, generator.elt)

    if any(clause.is_async for clause in generator.generators):
        raise Mistake("`async` is not supported", "remove it")
    if reducer.finds_index and len(generator.generators) > 1:
        lowerer.fail(
            generator.generators[1].target,
            f"`{reducer}` takes one `for`, whose variable it returns",
            "run one index over both axes, and subscript with `k // W` and `k % W`",
        )
    complete = tuple(clause for clause in clauses if clause is not None)
    if term is None or len(complete) < len(clauses):
        raise Abandoned
    kind = lowerer.typing.common((term,))
    check_operation(reducer, kind.dtype)
    return _reduce(reducer, complete, term, kind, on_data=lowerer.session.data_reads > reads_before)


def _reduce(
    reducer: Reducer, clauses: tuple[Range | Expr, ...], term: Value, kind: Kind, *, on_data: bool
) -> Value:
    if kind.dtype == DType.BOOL:
        reducer = _ON_BOOLS.get(reducer, reducer)
    if reducer in (Reducer.ANY, Reducer.ALL):
        return Value(Reduce(reducer, clauses, convert(term.expr, DType.BOOL)), weak=not on_data)
    if reducer.finds_index:
        return Value(Reduce(reducer, clauses, operand(term, as_number(kind).dtype)))
    if reducer in (Reducer.SUM, Reducer.PROD) and not kind.dtype.part.is_float:
        origin = kind.origin if kind.origin is Origin.UNSIGNED else None
        kind = Kind(DType.UINT64 if kind.dtype.is_unsigned else DType.INT64, not on_data, origin)
    elif term.dtype.is_integer and not term.weak:
        kind = term.kind  # With no terms, the greatest of uint8 is 0.
    real = term.real and Reduce(reducer, clauses, term.real)
    return Value(Reduce(reducer, clauses, operand(term, kind.dtype)), kind.weak, kind.origin, real)
