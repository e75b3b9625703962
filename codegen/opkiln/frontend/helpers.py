"""Helpers, which are inlined, and typed afresh at each call."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from opkiln.frontend.choices import decide
from opkiln.frontend.lifting import Invocation
from opkiln.frontend.limits import MAX_NESTING
from opkiln.frontend.mistakes import Abandoned, Mistake, TooLarge, attempt, counted, each
from opkiln.frontend.operators import select
from opkiln.frontend.promotion import Value
from opkiln.frontend.scope import BATCH, BROKEN, Binding, Helper, Procedure, TensorName
from opkiln.frontend.syntax import SPLIT_IT, TOO_DEEP, is_inert
from opkiln.frontend.targets import assigned_names, paired

if TYPE_CHECKING:
    from opkiln.frontend.lowering import Lowerer

Definitions = list[Callable[[Value], Value]]

# Messages, each with its fix.
BY_POSITION = "arguments cannot be passed by name", "pass them by position"
NO_RESULT = "`{}` can end without a result", "end it with `return` and a value"
NO_WRITES = "a helper cannot write to a tensor", "return the value, and assign that"


def parameters(definition: ast.FunctionDef) -> list[str]:
    return [parameter.arg for parameter in definition.args.args]


def define_helper(lowerer: Lowerer, definition: ast.FunctionDef) -> Helper:
    name, arguments = definition.name, definition.args
    if name in lowerer.helpers:
        lowerer.fail(definition, f"the helper `{name}` is defined twice", "rename one of them")
    extras = (
        arguments.posonlyargs,
        arguments.kwonlyargs,
        arguments.defaults,
        arguments.vararg,
        arguments.kwarg,
    )
    if any(extras) or definition.decorator_list:
        lowerer.fail(definition, "a helper takes plain parameters only", f"write `def {name}(a, b):`")
    names = parameters(definition)
    if len(set(names)) < len(names):
        lowerer.fail(definition, f"`{name}` has two parameters of one name", "rename one of them")
    return Helper(definition, dict(lowerer.helpers))


def called_procedure(lowerer: Lowerer, node: ast.AST) -> Procedure | None:
    match node:
        case ast.Call(func=ast.Name(id=name)) if isinstance(helper := lowerer.helpers.get(name), Procedure):
            return helper
    return None


def helper_scope(caller: Lowerer, helper: Helper) -> Lowerer:
    """A helper sees none of its caller's own names, and may use `...` where that may."""
    outer = {**caller.session.scope, BATCH: caller.outer[BATCH]}
    return replace(caller, outer=outer, inner={}, helpers=helper.earlier, in_subscript=False, axis=None)


def arguments_of(caller: Lowerer, helper: Helper, call: ast.Call) -> list[Value | TensorName]:
    def argument(node: ast.expr) -> Value | TensorName:
        binding = caller.find(node.id) if isinstance(node, ast.Name) else None
        if isinstance(binding, TensorName) and binding.tensor.shape:
            return binding
        value = caller.value(node)
        caller.bounded(value.expr, node)
        return value

    definition, arguments = helper.definition, each(argument, call.args)
    names = parameters(definition)
    if call.keywords:
        caller.fail(call.keywords[0], *BY_POSITION)
    if len(arguments) != len(names):
        expected = counted(len(names), "argument")
        message = f"`{definition.name}` takes {expected}, but this call gives {len(arguments)}"
        caller.fail(call, message, f"write `{definition.name}({', '.join(names)})`")
    caller.session.inlined.add(definition)
    return arguments


def inline(caller: Lowerer, helper: Helper, call: ast.Call) -> Value:
    definition, arguments = helper.definition, arguments_of(caller, helper, call)
    if isinstance(helper, Procedure):
        if helper.results > 1:
            message = f"`{definition.name}` returns {helper.results} values, and one is needed here"
            raise Mistake(message, f"give it a statement of its own: `a, b = {definition.name}(...)`")
        steps, (result,) = helper.expand(caller, arguments)
        return replace(result, expr=Invocation("invocation", (result.expr,), tuple(steps)))
    definitions: Definitions = []
    given = list(zip(parameters(definition), arguments, strict=True))
    lowerer = _bind(helper_scope(caller, helper), given, definitions)
    return _result(lowerer, definition, definition.body, definitions)


def check_unused(lowerer: Lowerer, helper: Helper) -> None:
    """Reports the mistakes that do not depend on the arguments."""
    unknown = dict.fromkeys(parameters(helper.definition), BROKEN)
    if isinstance(helper, Procedure):
        attempt(helper.expand, lowerer, list(unknown.values()))
    else:
        lowerer = replace(lowerer, inner=unknown, helpers=helper.earlier)
        attempt(_result, lowerer, helper.definition, helper.definition.body, [])


def _result(
    lowerer: Lowerer, helper: ast.FunctionDef, statements: Sequence[ast.stmt], definitions: Definitions
) -> Value:
    """The value that `statements` return, inside the definitions of the locals that they set."""
    complete = True
    pending = list(reversed(statements))
    while pending:
        statement = pending.pop()
        if isinstance(statement, ast.If) and (taken := decide(lowerer, statement.test)) is not None:
            pending.extend(reversed(statement.body if taken else statement.orelse))
        elif isinstance(statement, ast.If):
            result = _either(lowerer, helper, statement, pending[::-1])
            break
        elif isinstance(statement, ast.Return) and statement.value is not None:
            result = lowerer.value(statement.value)
            break
        elif not is_inert(statement):
            extended = attempt(_assign, lowerer, statement, definitions)
            complete &= extended is not None
            lowerer = extended or lowerer.within(dict.fromkeys(assigned_names(statement), BROKEN))
    else:
        if not complete:
            raise Abandoned
        lowerer.fail(helper, *(text.format(helper.name) for text in NO_RESULT))
    if not complete:
        raise Abandoned
    for define in reversed(definitions):
        result = define(result)
    return result


def _either(lowerer: Lowerer, helper: ast.FunctionDef, branch: ast.If, rest: list[ast.stmt]) -> Value:
    """Each side of an `if` goes on with its own copy of the statements after it."""
    session = lowerer.session
    if session.depth >= MAX_NESTING:
        raise TooLarge(lowerer.snippet.locate(branch), f"with helpers inlined, {TOO_DEEP}", SPLIT_IT)
    condition = attempt(lowerer.value, branch.test)
    session.depth += 1
    try:
        then, otherwise = each(
            lambda side: _result(lowerer, helper, side + rest, []), (branch.body, branch.orelse)
        )
    finally:
        session.depth -= 1
    if condition is None:
        raise Abandoned
    with lowerer.blaming(branch):
        return select(condition, then, otherwise, lowerer.typing)


def _assign(lowerer: Lowerer, statement: ast.stmt, definitions: Definitions) -> Lowerer:
    if not isinstance(statement, ast.Assign | ast.AugAssign):
        message = "a helper holds only scalar locals, loops, `if`, `assert`, and `return` with a value"
        lowerer.fail(statement, message, "move this to the top level")
    pairs = paired(lowerer, statement)
    names = []
    for target, _ in pairs:
        if not isinstance(target, ast.Name):
            lowerer.fail(target, *NO_WRITES)
        names.append(target.id)
    if isinstance(statement, ast.AugAssign):
        old, change = each(lowerer.value, (statement.target, statement.value))
        with lowerer.blaming(statement):
            values = [lowerer.operate(statement.op, old, change, statement.value)]
    else:
        values = each(lowerer.value, [value for _, value in pairs])
    return _bind(lowerer, list(zip(names, values, strict=True)), definitions)


def _bind(
    lowerer: Lowerer, values: Sequence[tuple[str, Value | TensorName]], definitions: Definitions
) -> Lowerer:
    bindings: dict[str, Binding] = {}
    for name, value in values:
        bindings[name] = value
        if isinstance(value, Value):
            bindings[name], define = lowerer.named(name, value)
            definitions.append(define)
    return lowerer.within(bindings)
