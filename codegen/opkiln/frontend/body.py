"""A `compute` body as drafts: typed statements in which tensors and locals are still mutable."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from opkiln.frontend.choices import decide
from opkiln.frontend.definitions import as_definition, lower_definition
from opkiln.frontend.helpers import check_unused, define_helper
from opkiln.frontend.lifting import lifted
from opkiln.frontend.limits import MAX_TYPING_ROUNDS
from opkiln.frontend.locals import LocalTypes
from opkiln.frontend.lowering import Session
from opkiln.frontend.mistakes import Abandoned, TooLarge, attempt
from opkiln.frontend.nests import Nest, as_nest, check_nest, loops_of
from opkiln.frontend.procedures import with_steps
from opkiln.frontend.scope import BROKEN, Helper
from opkiln.frontend.state import BodyState
from opkiln.frontend.steps import StepLowerer
from opkiln.frontend.syntax import Body, Unparsed, value_names
from opkiln.frontend.targets import assigned_names, plain_subscripts, written_names
from opkiln.frontend.uses import uses_of_locals
from opkiln.frontend.variants import Variant
from opkiln.ir.checks import has_assertions
from opkiln.ir.expressions import TRUE
from opkiln.ir.names import NameSupply
from opkiln.ir.statements import Assign, Carried, Define, Loop
from opkiln.spec.dtypes import DType

Draft = Define | Loop


def lower_body(
    body: Body, variant: Variant, new_session: Callable[[], Session]
) -> tuple[list[Draft], Session]:
    """The drafts, and the session of the pass that settled the locals' types. Only its mistakes count."""
    parsed = [statement for statement in body.statements if not isinstance(statement, Unparsed)]
    types = LocalTypes(name for statement in parsed for name in assigned_names(statement))
    for _ in range(MAX_TYPING_ROUNDS):
        types.changed = False
        session = new_session()
        state = BodyState(variant, session, body.snippet, types)
        drafts = list(_drafts(state, body.statements))
        uses = uses_of_locals(drafts)
        types.learn({name: uses[spelt] for name, spelt in state.local_names.items()})
        if not types.changed:
            _check_complete(state)
            return drafts, session
    location = body.snippet.text.locate(1, 0)
    raise TooLarge(location, "the types of the locals do not settle", "cast first values: `x = float32(0)`")


def _drafts(state: BodyState, statements: Sequence[ast.stmt | Unparsed]) -> Iterator[Draft]:
    lowerer = state.lowerer
    for statement in statements:
        if isinstance(statement, Unparsed):
            state.mark_written(statement.names)
            state.give_up_on(statement.names & state.locals.keys())
            lowerer.session.doubtful.update(statement.names)
        elif isinstance(statement, ast.FunctionDef):
            helper = attempt(define_helper, lowerer, statement)
            state.helpers[statement.name] = (helper and attempt(with_steps, state, helper)) or BROKEN
        elif (
            isinstance(statement, ast.If) and (taken := attempt(decide, lowerer, statement.test)) is not None
        ):
            yield from _drafts(state, statement.body if taken else statement.orelse)
        elif isinstance(statement, ast.If) and _is_failed_choice_test(state, statement.test):
            # Either branch may hold definitions, which would look wrong inside any other `if`.
            yield from _drafts(state, [Unparsed(frozenset(assigned_names(statement)))])
        elif nest := as_nest(state, statement):
            try:
                yield from _nest(state, nest)
            except Abandoned:
                state.give_up_on(nest.targets)
        elif isinstance(statement, ast.Assign | ast.AugAssign) and (form := as_definition(state, statement)):
            try:
                yield lower_definition(state, statement, *form)
            except Abandoned:
                state.give_up_on([form[1].id])
        else:
            yield from _loops(state, statement)


def _is_failed_choice_test(state: BodyState, test: ast.expr) -> bool:
    """Whether `test` looks meant for a choice, and is wrong. It is tried aside, so it uses up no names."""
    has_text = any(isinstance(node, ast.Constant) and isinstance(node.value, str) for node in ast.walk(test))
    if not has_text and not any(name.id in state.variant.choices for name in value_names(test)):
        return False
    session = replace(state.lowerer.session, name_supply=NameSupply(()))
    return attempt(replace(state.lowerer, session=session).condition, test) is None


def _nest(state: BodyState, nest: Nest) -> Iterator[Loop]:
    defined_before, in_subscripts = set(state.written), set(state.in_subscripts)
    for loop in list(_loops(state, loops_of(state, nest))):
        state.in_subscripts = in_subscripts
        check_nest(state, nest, loop.body, defined_before)
        yield loop


def _loops(state: BodyState, statement: ast.stmt) -> Iterator[Loop]:
    variant = state.variant
    stored = [
        name for name in dict.fromkeys(written_names(state.lowerer, [statement])) if name in variant.writable
    ]
    state.mark_written(stored)
    steps = lifted(StepLowerer(state, state.lowerer).block([statement]), state.lowerer.session.name_supply)
    state.in_subscripts.update(plain_subscripts(statement) if isinstance(statement, ast.For) else ())
    source = state.lowerer.snippet.source(statement)
    if not stored and all(isinstance(step, Assign) for step in steps):
        yield from (Loop((), (step,), source) for step in steps)
    elif not stored and has_assertions(steps):
        yield Loop((), (*steps, Assign(state.lowerer.fresh("passed", DType.BOOL), TRUE)), source)
    else:
        yield Loop(tuple(Carried(name, variant.updates.get(name)) for name in stored), steps, source)


def _check_complete(state: BodyState) -> None:
    session = state.lowerer.session
    for helper in state.helpers.values():
        if isinstance(helper, Helper) and helper.definition not in session.inlined:
            check_unused(state.lowerer, helper)
    for name, location in state.variant.results.items():
        tensor = state.variant.writable.get(name)
        if tensor is None or name in state.written:
            continue
        if tensor.weak:
            message, example = f"the size `{name}` is never assigned", f"{name} = ..."
        else:
            message, example = f"the output `{name}` is never written", f"{tensor.element} = ..."
        session.reporter.report(location, message, f"add a statement to `compute`: `{example}`")
