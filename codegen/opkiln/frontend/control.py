"""`while` and `continue`, rewritten as `for`, `if` and `break` before anything is typed.

    while lo < hi:
        lo += 1
        if x[lo] < 0:
            continue
        total += x[lo]
becomes
    for trip in range(2 ** 62):
        if not lo < hi:
            break
        lo += 1
        if not x[lo] < 0:
            total += x[lo]

The names that are made up here hold a `.`, so no spec can spell them.
"""

import ast
from collections.abc import Iterator, Sequence
from copy import copy
from typing import TypeVar

from opkiln.ir.expressions import ENDLESS

Placed = TypeVar("Placed", bound=ast.AST)


class Endless(ast.For):
    """A `while` loop. Only `break` ends it."""


def plain_control(statement: ast.stmt) -> ast.stmt:
    """A `continue` outside any loop stays, to be reported."""
    if not isinstance(statement, ast.If | ast.For | ast.While | ast.FunctionDef):
        return statement
    statement = copy(statement)
    statement.body = list(map(plain_control, statement.body))
    if isinstance(statement, ast.If):
        statement.orelse = list(map(plain_control, statement.orelse))
    elif not isinstance(statement, ast.FunctionDef):
        statement.body = without_continue(statement.body, statement)
    return _as_for(statement) if isinstance(statement, ast.While) else statement


def without_continue(body: Sequence[ast.stmt], owner: ast.stmt) -> list[ast.stmt]:
    """What follows a `continue` moves into the branch that goes on. If several do, a flag guards it."""
    flag = made_up("skips", owner)
    is_flagged = False

    def block(statements: Sequence[ast.stmt], *, sets_flag: bool) -> list[ast.stmt]:
        nonlocal is_flagged
        for position, statement in enumerate(statements):
            before, rest = statements[:position], statements[position + 1 :]
            if isinstance(statement, ast.Continue):
                return [*before, *[assignment(flag, ast.Constant(True), statement)] * sets_flag]
            if not isinstance(statement, ast.If) or not any(map(_is_continue, reached([statement]))):
                continue
            sides = statement.body, statement.orelse
            if rest and all(map(goes_on, sides)):
                is_flagged = True
                branch = _branch(statement, *(block(side, sets_flag=True) for side in sides))
                unless_skipped = ast.If(_negation(ast.Name(flag)), block(rest, sets_flag=sets_flag), [])
                return [*before, branch, placed(unless_skipped, statement)]
            longer = (block([*side, *rest] if goes_on(side) else side, sets_flag=sets_flag) for side in sides)
            return [*before, _branch(statement, *longer)]
        return list(statements)

    rewritten = block(body, sets_flag=False)
    return [assignment(flag, ast.Constant(False), owner)] * is_flagged + rewritten


def goes_on(statements: Sequence[ast.stmt]) -> bool:
    """Whether some path reaches their end."""
    for statement in statements:
        match statement:
            case ast.Break() | ast.Continue() | ast.Return():
                return False
            case ast.If() if not (goes_on(statement.body) or goes_on(statement.orelse)):
                return False
            case Endless() if not any(isinstance(inner, ast.Break) for inner in reached(statement.body)):
                return False
    return True


def reached(statements: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """They and those under their `if`s, but not those in their loops."""
    for statement in statements:
        yield statement
        if isinstance(statement, ast.If):
            yield from reached([*statement.body, *statement.orelse])


def made_up(stem: str, owner: ast.stmt) -> str:
    return f"{stem}.{owner.lineno}.{owner.col_offset}"


def placed(node: Placed, original: ast.AST) -> Placed:
    """With the place of `original`, for it and for its parts that have none."""
    for part in ast.walk(node):
        if not hasattr(part, "lineno"):
            ast.copy_location(part, original)
    return node


def assignment(name: str, value: ast.expr, original: ast.AST) -> ast.stmt:
    return placed(ast.Assign([ast.Name(name)], value), original)


def _is_continue(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Continue)


def _negation(test: ast.expr) -> ast.expr:
    negation = ast.UnaryOp(ast.Not(), test)
    return ast.copy_location(negation, test)


def _branch(original: ast.If, then: list[ast.stmt], otherwise: list[ast.stmt]) -> ast.stmt:
    if then:
        return placed(ast.If(original.test, then, otherwise), original)
    return placed(ast.If(_negation(original.test), otherwise, []), original)


def _as_for(loop: ast.While) -> ast.stmt:
    is_unconditional = isinstance(loop.test, ast.Constant) and loop.test.value in (True, 1)
    test = [] if is_unconditional else [placed(ast.If(_negation(loop.test), [ast.Break()], []), loop.test)]
    trips = ast.Call(ast.Name("range"), [ast.Constant(ENDLESS.value)], [])
    return placed(Endless(ast.Name(made_up("trip", loop)), trips, [*test, *loop.body], loop.orelse), loop)
