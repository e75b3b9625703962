"""Helpers that hold loops or return several values. A call becomes steps, with locals of its own.

    def find(v, key):
        for k in range(len(v)):
            if v[k] == key:
                return k
        return -1
has the body
    returned = False
    for k in range(len(v)):
        if v[k] == key:
            result, returned = k, True
            break
    if not returned:
        result = -1
"""

import ast
from collections.abc import Iterator, Sequence
from copy import copy
from functools import partial

from opkiln.frontend.control import assignment, goes_on, placed, without_continue
from opkiln.frontend.helpers import NO_RESULT, NO_WRITES, called_procedure, helper_scope, parameters
from opkiln.frontend.lowering import Lowerer
from opkiln.frontend.mistakes import Abandoned
from opkiln.frontend.promotion import Value
from opkiln.frontend.reductions import bound_names
from opkiln.frontend.scope import BROKEN, Binding, Helper, Procedure, Refused, TensorName
from opkiln.frontend.state import BodyState
from opkiln.frontend.steps import StepLowerer
from opkiln.frontend.targets import assigned_names
from opkiln.ir.construct import constant
from opkiln.ir.expressions import Var
from opkiln.ir.statements import Assign, Step

_RETURNED = "returned."


def with_steps(state: BodyState, helper: Helper) -> Helper:
    """As a procedure, if it needs to be one."""
    lowerer, definition = state.lowerer, helper.definition
    nodes = list(ast.walk(definition))
    returns = [node for node in nodes if isinstance(node, ast.Return)]
    counts = {node: _count(lowerer, node.value) for node in returns}
    has_steps = any(isinstance(n, ast.For | ast.Assert) or called_procedure(lowerer, n) for n in nodes)
    if not has_steps and set(counts.values()) <= {0, 1}:
        return helper

    if goes_on(definition.body) or not returns or 0 in counts.values():
        lowerer.fail(definition, *(text.format(definition.name) for text in NO_RESULT))
    for node in returns:
        if counts[node] != counts[returns[0]]:
            message = f"`{definition.name}` returns different numbers of values"
            lowerer.fail(node, message, "give every `return` as many")
    for part in nodes:
        if isinstance(part, ast.Subscript) and isinstance(part.ctx, ast.Store):
            lowerer.fail(part, *NO_WRITES)

    results = [f"{definition.name}_result.{position}" for position in range(counts[returns[0]])]
    body = list(_without_return(definition.body, results, in_loop=False))
    if any(_RETURNED in assigned_names(statement) for statement in body):
        body.insert(0, assignment(_RETURNED, ast.Constant(False), definition))
    expand = partial(_expand, state, helper, without_continue(body, definition), results)
    return Procedure(definition, helper.earlier, len(results), expand)


def _count(lowerer: Lowerer, returned: ast.expr | None) -> int:
    if returned is None or isinstance(returned, ast.Tuple):
        return len(returned.elts) if returned else 0
    procedure = called_procedure(lowerer, returned)
    return procedure.results if procedure else 1


def _without_return(
    statements: Sequence[ast.stmt], results: list[str], *, in_loop: bool
) -> Iterator[ast.stmt]:
    """A `return` sets the results, and leaves each loop with `break` and the body with `continue`."""
    leave = ast.Break if in_loop else ast.Continue
    for statement in statements:
        if isinstance(statement, ast.Return) and statement.value:
            names: list[ast.expr] = [ast.Name(name) for name in results]
            is_tuple = len(names) > 1 or isinstance(statement.value, ast.Tuple)
            yield placed(ast.Assign([ast.Tuple(names) if is_tuple else names[0]], statement.value), statement)
            yield from [assignment(_RETURNED, ast.Constant(True), statement)] * in_loop
            yield placed(leave(), statement)
        elif isinstance(statement, ast.If | ast.For):
            inside = in_loop or isinstance(statement, ast.For)
            rewritten = copy(statement)
            rewritten.body = list(_without_return(statement.body, results, in_loop=inside))
            rewritten.orelse = list(_without_return(statement.orelse, results, in_loop=in_loop))
            yield rewritten
            if isinstance(statement, ast.For) and any(isinstance(n, ast.Return) for n in ast.walk(statement)):
                yield placed(ast.If(ast.Name(_RETURNED), [leave()], []), statement)
        else:
            yield statement


def _expand(
    outermost: BodyState,
    helper: Helper,
    body: Sequence[ast.stmt],
    results: Sequence[str],
    caller: Lowerer,
    arguments: Sequence[Binding],
) -> tuple[list[Step], list[Value]]:
    definition = helper.definition
    given = dict(zip(parameters(definition), arguments, strict=True))
    assigned = {name for statement in body for name in assigned_names(statement)}
    indices = (name for n in ast.walk(definition) if isinstance(n, ast.For) for name in bound_names(n.target))
    own: dict[str, Binding] = {
        name: Refused(f"`{name}` has no value yet", f"assign it earlier in `{definition.name}`")
        for name in (*assigned, *indices)
    }
    state = outermost.for_call(helper_scope(caller, helper), own, given.keys())
    lowerer = StepLowerer(state, state.lowerer)

    steps: list[Step] = []
    for name, argument in given.items():
        if isinstance(argument, TensorName) and name in assigned:
            caller.fail(definition, f"`{name}` is a tensor here, so it cannot be assigned", "use a new local")
        if isinstance(argument, Value) and name in assigned:
            steps.append(state.assign(state.lowerer, name, argument))
        elif isinstance(argument, Value) and not isinstance(argument.expr, Var):
            own[name] = lowerer.held(name, argument, steps)
        else:
            (state.locals if name in assigned else own)[name] = argument
    steps += lowerer.block(body)

    if any(state.locals.get(name, BROKEN) == BROKEN for name in results):
        raise Abandoned
    values = [state.local(name) for name in results]
    # The flag hides that some `return` sets them.
    unset = [v.expr for n, v in zip(results, values, strict=True) if not isinstance(state.locals[n], Value)]
    return [*(Assign(var, constant(0, var.dtype)) for var in unset if isinstance(var, Var)), *steps], values
