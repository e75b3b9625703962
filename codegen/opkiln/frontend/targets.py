"""The left-hand sides of assignments."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from opkiln.frontend.choices import decide
from opkiln.frontend.mistakes import attempt, counted
from opkiln.frontend.syntax import subscripts

if TYPE_CHECKING:
    from opkiln.frontend.lowering import Lowerer

Target = ast.Name | ast.Subscript


def paired(lowerer: Lowerer, statement: ast.Assign | ast.AugAssign) -> list[tuple[Target, ast.expr]]:
    """Each target with its value, left to right."""
    pairs: list[tuple[Target, ast.expr]] = []
    for side in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
        targets, values = [side], [statement.value]
        if isinstance(side, ast.Tuple):
            targets = side.elts
            values = statement.value.elts if isinstance(statement.value, ast.Tuple) else values
        pairs += zip(as_targets(lowerer, statement, targets, len(values)), values, strict=True)
    return pairs


def as_targets(lowerer: Lowerer, statement: ast.stmt, nodes: Sequence[ast.expr], values: int) -> list[Target]:
    if len(nodes) != values:
        message = f"this assigns {counted(values, 'value')} to {counted(len(nodes), 'target')}"
        lowerer.fail(statement, message, "give each target one value: `a, b = b, a`")
    targets = []
    for node in nodes:
        if isinstance(node, ast.Attribute) and node.attr in ("real", "imag"):
            lowerer.fail(node, "a part cannot be assigned to", "assign the whole number: `complex(re, im)`")
        if not isinstance(node, Target):
            lowerer.fail(node, "this cannot be assigned to", "assign to a local or to an element")
        targets.append(node)
    return targets


def assigned_names(statement: ast.stmt) -> list[str]:
    """The tensors and locals that `statement` names as targets, however wrong it is otherwise."""
    targets: list[ast.expr] = []
    for node in ast.walk(statement):
        if isinstance(node, ast.Assign):
            targets.extend(node.targets)
        elif isinstance(node, ast.AugAssign | ast.AnnAssign):
            targets.append(node.target)
    return [name for target in targets for name in _base_names(target)]


def written_names(lowerer: Lowerer, statements: Sequence[ast.stmt]) -> Iterator[str]:
    """As `assigned_names`, without helpers and the branches that this variant's choices drop."""
    for statement in statements:
        if isinstance(statement, ast.For):
            yield from written_names(lowerer, statement.body)
        elif isinstance(statement, ast.If):
            taken = attempt(decide, lowerer, statement.test)
            yield from written_names(lowerer, [] if taken is False else statement.body)
            yield from written_names(lowerer, [] if taken is True else statement.orelse)
        elif not isinstance(statement, ast.FunctionDef):
            yield from assigned_names(statement)


def plain_subscripts(root: ast.AST) -> Iterator[str]:
    """The names that stand alone as a subscript."""
    for node in ast.walk(root):
        if isinstance(node, ast.Subscript):
            yield from (index.id for index in subscripts(node) if isinstance(index, ast.Name))


def _base_names(target: ast.expr) -> Iterator[str]:
    match target:
        case ast.Name():
            yield target.id
        case ast.Subscript() | ast.Starred() | ast.Attribute():
            yield from _base_names(target.value)
        case ast.Tuple() | ast.List():
            yield from (name for element in target.elts for name in _base_names(element))
