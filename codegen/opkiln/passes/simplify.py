"""Algebraic simplification, which leaves every value as it was and gives each idea one spelling.

    y[i] = sum(x[1 + i - 1, c] ** 2 for c in range(2))
becomes
    y[i] = mul_add(x[i, 1], x[i, 1], mul_add(x[i, 0], x[i, 0], 0))
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

from opkiln.ir.checks import has_checks
from opkiln.ir.construct import COMBINERS, call, constant, identity, integer
from opkiln.ir.expressions import (
    FALSE,
    TRUE,
    Apply,
    Cast,
    Const,
    Expr,
    Let,
    Load,
    Range,
    Reduce,
    Reducer,
    Select,
    Var,
)
from opkiln.ir.names import NameSupply
from opkiln.ir.renaming import Copy
from opkiln.ir.statements import Assign, Define, Loop
from opkiln.ir.traverse import (
    free_vars,
    map_statement,
    map_steps,
    replace_all,
    substitute,
    transform,
    walk,
    walk_steps,
)
from opkiln.spec.dtypes import DType

_MAX_UNROLLED_TERMS = 4
_MAX_MULTIPLIED_POWER = 4  # beyond this, repeated products round worse than `pow`
_MAX_COPIED_NODES = 40


def simplify(statement: Define | Loop, fresh: NameSupply) -> Define | Loop:
    if isinstance(statement, Loop):
        statement = _forward_index_locals(statement)
    return map_statement(statement, lambda expr: simplify_expr(expr, fresh))


def simplify_expr(expr: Expr, fresh: NameSupply) -> Expr:
    return transform(expr, lambda node: _rewrite(node, fresh))


def copy_of(expr: Expr, values: Mapping[Var, Expr], fresh: NameSupply) -> Expr:
    """`expr` with `values` filled in, and new names for its own variables so that names stay unique."""
    return simplify_expr(Copy(values, fresh=fresh).expr(expr), fresh)


def _rewrite(expr: Expr, fresh: NameSupply) -> Expr:
    match expr:
        case Apply("add" | "sub" | "mul" | "neg") if expr.dtype is DType.INT64 and _is_arithmetic(expr):
            return integer(expr)
        case Apply("add", (Const(0), Reduce(Reducer.SUM) as total)):
            return total  # A sum starts from +0 itself.
        case Apply("max" | "min" as function, (Const() as start, Reduce(reducer) as extreme)):
            return extreme if reducer == function and start == identity(reducer, start.dtype) else expr
        case Apply("neg", (Const(value, dtype),)) if dtype.is_float:
            return Const(-value, dtype)
        case Apply("pow", (base, Const(exponent))):
            return _power(base, exponent, fresh) or expr
        case Cast(value, dtype) if value.dtype is dtype:
            return value
        case Cast(Cast(value, DType.FLOAT32), dtype) if value.dtype is dtype and dtype.is_half:
            return value
        case Cast(Select(condition, then, otherwise), dtype) if then.dtype.bytes == 8 and not dtype.is_half:
            # Weak branches narrow before they are selected, so that 64-bit lanes are not needed.
            return Select(
                condition, _rewrite(Cast(then, dtype), fresh), _rewrite(Cast(otherwise, dtype), fresh)
            )
        case Select(Const(taken), then, otherwise):
            return then if taken else otherwise
        case Select(condition, then, otherwise) if otherwise == FALSE and _is_arithmetic(then):
            return call("and", condition, then)
        case Select(condition, then, otherwise) if then == TRUE and _is_arithmetic(otherwise):
            return call("or", condition, otherwise)
        case Select():
            return _without_repeated_test(expr, fresh)
        case Apply("not", (Const(holds),)) if expr.dtype is DType.BOOL:
            return FALSE if holds else TRUE
        case Apply("isnan", (Const(value),)):
            return Const(math.isnan(value), DType.BOOL)
        case Apply("or", (test, Const(False))) if expr.dtype is DType.BOOL:
            return test
        case Let(var, value, body) if isinstance(value, Var | Const) or _is_index(value) or _is_bound(value):
            return simplify_expr(substitute(body, {var: value}), fresh)
        case Let(var, value, body) if body == var:
            return value
        case Reduce(_, (Range() as span,)):
            return _unrolled(expr, span, fresh) or expr
    return expr


def _without_repeated_test(select: Select, fresh: NameSupply) -> Select:
    """Its branches know how its condition came out."""
    match select.condition:
        case Apply("not", (test,)):
            outcomes = FALSE, TRUE
        case test:
            outcomes = TRUE, FALSE
    then, otherwise = (
        simplify_expr(replace_all(branch, test, outcome), fresh) if _tests(branch, test) else branch
        for branch, outcome in zip((select.then, select.otherwise), outcomes, strict=True)
    )
    return (
        select
        if then is select.then and otherwise is select.otherwise
        else Select(select.condition, then, otherwise)
    )


def _tests(expr: Expr, test: Expr) -> bool:
    return any(
        isinstance(node, Select) and node.condition in (test, call("not", test)) for node in walk(expr)
    )


def _is_arithmetic(expr: Expr) -> bool:
    return not any(isinstance(node, Load | Let | Reduce) for node in walk(expr))


def _is_index(expr: Expr) -> bool:
    """Worth copying to each use, where the bounds prover can see it. A check must run even with no use."""
    nodes = list(walk(expr))
    is_whole = all(node.dtype in (DType.INT64, DType.BOOL) for node in nodes)
    return is_whole and len(nodes) <= _MAX_COPIED_NODES and _is_arithmetic(expr) and not has_checks(expr)


def _is_bound(expr: Expr) -> bool:
    """A variable's test against a constant, which with the select that it decides is a clamp."""
    match expr:
        case Apply("lt" | "gt", (Var(), Const())):
            return True
    return False


def _power(base: Expr, exponent: float, fresh: NameSupply) -> Expr | None:
    if exponent in (-2.5, -2, -1.5, -1, -0.5, 0.5, 1.5) and base.dtype.is_float:
        return _root_or_reciprocal(base, exponent, fresh)
    if exponent not in range(1, _MAX_MULTIPLIED_POWER + 1):
        return constant(1, base.dtype) if exponent == 0 and _is_arithmetic(base) else None
    var = base if isinstance(base, Var) else fresh.var("base", base.dtype)
    square = call("mul", var, var)
    power = (var, square, call("mul", square, var), call("mul", square, square))[int(exponent) - 1]
    return power if var is base else Let(var, base, power)


def _root_or_reciprocal(base: Expr, exponent: float, fresh: NameSupply) -> Expr:
    dtype = base.dtype
    x, root_of = fresh.var("base", dtype), fresh.var("radicand", dtype)
    if exponent in (-1, -2):
        reciprocal = call("div", constant(1, dtype), x)
        return Let(x, base, reciprocal if exponent == -1 else call("div", reciprocal, x))
    root = call("sqrt" if exponent > 0 else "rsqrt", root_of)
    power = root if abs(exponent) == 0.5 else call("mul" if exponent > 0 else "div", root, root_of)
    power = call("div", power, root_of) if exponent == -2.5 else power  # the slope of an inverse-square force
    # Unlike a square root, `pow` ignores the sign of zero and of infinity.
    is_lowest = call("eq", x, constant(-math.inf, dtype))
    unsigned = Select(is_lowest, constant(math.inf, dtype), call("add", x, constant(0, dtype)))
    return Let(x, base, Let(root_of, unsigned, power))


def _unrolled(reduction: Reduce, span: Range, fresh: NameSupply) -> Expr | None:
    """A reduction over a few fixed positions, such as three coordinates, as plain arithmetic."""
    bounds = [int(part.value) for part in (span.start, span.stop, span.step) if isinstance(part, Const)]
    if (
        len(bounds) < 3
        or bounds[2] == 0
        or reduction.reducer.finds_index
        or len(list(walk(reduction.value))) > _MAX_COPIED_NODES
    ):
        return None
    positions = range(*bounds)[: _MAX_UNROLLED_TERMS + 1]
    if not 0 < len(positions) <= _MAX_UNROLLED_TERMS:
        return None
    # A sum starts from +0, which turns a total of -0.0 into 0.0.
    total: Expr | None = constant(0, reduction.dtype) if reduction.reducer is Reducer.SUM else None
    for position in positions:
        term = copy_of(reduction.value, {span.var: integer(position)}, fresh)
        total = term if total is None else _combine(reduction.reducer, total, term)
    return total


def _combine(reducer: Reducer, total: Expr, term: Expr) -> Expr:
    match term:
        case Let(var, value, body):
            return Let(var, value, _combine(reducer, total, body))
        case Apply("mul", (a, b)) if reducer is Reducer.SUM and term.dtype.is_float:
            return call("mul_add", a, b, total)
    return call(COMBINERS[reducer], total, term)


def _forward_index_locals(loop: Loop) -> Loop:
    """Replaces `row = i * stride + p` by its value, where that is the local's only assignment."""
    assignments = [step for step in walk_steps(loop.body) if isinstance(step, Assign)]
    counts = Counter(step.var for step in assignments)
    values: dict[Var, Expr] = {}
    for step in assignments:
        value = substitute(step.value, values)
        if counts[step.var] == 1 and _is_index(value) and not free_vars(value) & counts.keys():
            values[step.var] = value
    return replace(loop, body=map_steps(loop.body, lambda expr: substitute(expr, values)))
