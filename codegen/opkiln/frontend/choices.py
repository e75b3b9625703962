"""Tests of `choices` attrs, which are settled before anything in their branches is typed."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from opkiln.frontend.operators import any_of
from opkiln.frontend.promotion import Value, literal
from opkiln.frontend.scope import ChoiceName
from opkiln.frontend.syntax import number
from opkiln.ir.expressions import Apply
from opkiln.ir.program import Choice
from opkiln.spec.suggest import did_you_mean, listing

if TYPE_CHECKING:
    from opkiln.frontend.lowering import Lowerer

_TESTS: dict[type[ast.cmpop], Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: lambda item, items: item in items,
    ast.NotIn: lambda item, items: item not in items,
}


def decide(lowerer: Lowerer, node: ast.expr) -> bool | None:
    """The truth of a condition, where this variant's choices settle it."""
    match node:
        case ast.UnaryOp(op=ast.Not()):
            outcome = decide(lowerer, node.operand)
            return None if outcome is None else not outcome
        case ast.BoolOp():
            outcomes = [decide(lowerer, operand) for operand in node.values]
            decisive = isinstance(node.op, ast.Or)
            if decisive in outcomes:
                return decisive
            return None if None in outcomes else not decisive
        case ast.Compare() if test := _choices_that_pass(lowerer, node):
            choice, passing = test
            return None if choice.chosen is None else choice.chosen in passing
        case ast.Name() if (named := _choice(lowerer, node)) and isinstance(named.chosen, int | float):
            return bool(named.chosen)
    return None


def choice_test(lowerer: Lowerer, node: ast.Compare) -> Value | None:
    """The value of a comparison between a choice and literals; None for any other comparison."""
    test = _choices_that_pass(lowerer, node)
    if test is None:
        return None
    choice, passing = test
    if choice.chosen is not None:
        return literal(choice.chosen in passing)
    return any_of([Value(Apply("eq", (choice.var, choice.encode(c))), weak=True) for c in passing])


def how_to_test(choice: ChoiceName) -> str:
    return f'test it with `{choice.attr.name} == "{choice.attr.choices[0]}"`'


def _choice(lowerer: Lowerer, node: ast.expr) -> ChoiceName | None:
    binding = lowerer.find(node.id) if isinstance(node, ast.Name) else None
    return binding if isinstance(binding, ChoiceName) else None


def _choices_that_pass(lowerer: Lowerer, node: ast.Compare) -> tuple[ChoiceName, list[Choice]] | None:
    operands = [node.left, *node.comparators]
    tested = next(((operand, c) for operand in operands if (c := _choice(lowerer, operand))), None)
    if tested is None:
        return None
    subject, choice = tested

    values: list[Any] = []
    for operand, before in zip(operands, [None, *node.ops], strict=True):
        if not isinstance(before, ast.In | ast.NotIn):
            values.append(subject if operand is subject else _literal(lowerer, choice, operand))
        elif len(node.ops) == 1 and isinstance(operand, ast.Tuple | ast.List | ast.Set):
            items = [_literal(lowerer, choice, item) for item in operand.elts]
            values.append(None if None in items else items)
        else:
            values.append(None)

    allowed = (ast.Eq, ast.NotEq, ast.In, ast.NotIn) if choice.is_named else tuple(_TESTS)
    if None in values or not all(isinstance(op, allowed) for op in node.ops):
        if choice.is_named:
            message = f"`{choice.attr.name}` can only be tested against its choices, in quotes"
            lowerer.fail(node, message, how_to_test(choice))
        return None

    def passes(candidate: Choice) -> bool:
        filled = [candidate if value is subject else value for value in values]
        return all(_TESTS[type(op)](filled[n], filled[n + 1]) for n, op in enumerate(node.ops))

    return choice, list(filter(passes, choice.attr.choices))


def _literal(lowerer: Lowerer, choice: ChoiceName, node: ast.expr) -> Choice | None:
    if not (isinstance(node, ast.Constant) and isinstance(node.value, str)):
        return None if choice.is_named else number(node)
    if node.value not in choice.attr.choices:
        spellings = [f'"{c}"' if choice.is_named else str(c) for c in choice.attr.choices]
        close = did_you_mean(node.value, map(str, choice.attr.choices))
        fix = f'did you mean `"{close}"`?' if close and choice.is_named else f"use {listing(spellings)}"
        lowerer.fail(node, f"{lowerer.snippet.quote(node)} is not a choice of `{choice.attr.name}`", fix)
    return node.value
