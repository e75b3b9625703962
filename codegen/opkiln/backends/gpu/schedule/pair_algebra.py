"""What the terms of a sum over a pairwise tensor allow: factors that can leave it, and a running maximum."""

import math
from collections.abc import Callable, Sequence

from opkiln.ir.construct import call, constant, negation
from opkiln.ir.expressions import FALSE, TRUE, Apply, Cast, Const, Expr, Let, Load, Select
from opkiln.ir.traverse import loads, replace_all, substitute, transform
from opkiln.passes.folding import fold_constants

PRODUCTS, QUOTIENTS = ("mul", "chain_mul"), ("div", "chain_div")

Scale = tuple[str, Expr]  # a function, and its second operand


def peeled(
    value: Expr, can_leave: Callable[[Expr], bool], definition: Callable[[Expr], Expr | None]
) -> tuple[Expr, list[Scale]]:
    """What stays of a product, and the scales that give the rest, innermost first."""
    match value:
        case Apply(function, (a, b)) if function in (*PRODUCTS, *QUOTIENTS):
            for core, scale in ((a, b), (b, a)) if function in PRODUCTS else ((a, b),):
                if can_leave(scale):
                    core, scales = peeled(core, can_leave, definition)
                    return core, [*scales, (function, scale)]
    return peeled(whole, can_leave, definition) if (whole := definition(value)) else (value, [])


def scaled(value: Expr, scales: Sequence[Scale]) -> Expr:
    for function, scale in scales:
        value = call(function, value, scale)
    return value


def without_locals(expr: Expr) -> Expr:
    return transform(
        expr, lambda node: substitute(node.body, {node.var: node.value}) if isinstance(node, Let) else node
    )


def decided(expr: Expr, condition: Expr, holds: bool) -> Expr:
    for test, outcome in ((negation(condition), not holds), (condition, holds)):
        expr = replace_all(expr, test, TRUE if outcome else FALSE)
    return fold_constants(expr)


def is_empty(top: Load) -> Expr:
    return call("eq", top, constant(-math.inf, top.dtype))


def is_zero(value: Expr) -> bool:
    """Or NaN, if a factor is not finite."""
    match value:
        case Apply(function, (a, b)) if function in (*PRODUCTS, *QUOTIENTS):
            return is_zero(a) or (function in PRODUCTS and is_zero(b))
        case Select(_, then, otherwise):
            return is_zero(then) and is_zero(otherwise)
        case Cast(operand):
            return is_zero(operand)
    return isinstance(value, Const) and value.value == 0


def has_factor(value: Expr, score: Expr, top: Load) -> bool:
    """Whether it is `exp(score - top)` times what is free of `top`, as long as that is not minus infinity."""

    def is_free(part: Expr) -> bool:
        return all(read.tensor != top.tensor for read in loads(part))

    def has(part: Expr) -> bool:
        match part:
            case Apply("exp", (exponent,)):
                return exponent == call("sub", score, top)
            case Apply(function, (a, b)) if function in (*PRODUCTS, *QUOTIENTS):
                return (has(a) and is_free(b)) or (function in PRODUCTS and has(b) and is_free(a))
            case Select(condition, then, otherwise):
                return is_free(condition) and has(then) and has(otherwise)
            case Cast(operand) | Apply("neg", (operand,)):
                return part.dtype.is_float and has(operand)
        return part == constant(0, part.dtype)

    return has(decided(value, is_empty(top), False))
