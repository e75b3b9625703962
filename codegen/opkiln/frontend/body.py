"""A `compute` body as drafts: typed statements in which tensors and locals are still mutable."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from opkiln.frontend.choices import decide
from opkiln.frontend.definitions import (
    BATCH_FIX,
    as_definition,
    lower_definition,
    refuse_taken_indices,
    targets_with_steps,
)
from opkiln.frontend.helpers import check_unused, define_helper
from opkiln.frontend.lifting import lifted
from opkiln.frontend.limits import MAX_TYPING_ROUNDS
from opkiln.frontend.locals import LocalTypes
from opkiln.frontend.lowering import Session
from opkiln.frontend.mistakes import Abandoned, TooLarge, attempt
from opkiln.frontend.procedures import with_steps
from opkiln.frontend.scope import BROKEN, Helper
from opkiln.frontend.state import BodyState
from opkiln.frontend.steps import StepLowerer
from opkiln.frontend.syntax import Body, Unparsed, value_names
from opkiln.frontend.targets import Target, assigned_names, plain_subscripts, written_names
from opkiln.frontend.uses import uses_of_locals
from opkiln.frontend.variants import Variant
from opkiln.ir.checks import has_assertions
from opkiln.ir.dependence import all_reads, writes
from opkiln.ir.expressions import BATCH_INDEX, TRUE
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Tensor
from opkiln.ir.statements import Assign, Carried, Define, Loop
from opkiln.spec.dtypes import DType

Draft = Define | Loop


def lower_body(
    body: Body, variant: Variant, new_session: Callable[[], Session]
) -> tuple[list[Draft], dict[str, Tensor], Session]:
    """The drafts, the tensors that they add, and the session that settled the locals' types.

    Only the mistakes of that session count.
    """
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
            return drafts, state.temporaries, session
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
            # Each branch may be right only for its own choice.
            yield from _drafts(state, [Unparsed(frozenset(assigned_names(statement)))])
        elif targets := targets_with_steps(state, statement):
            try:
                yield from _definition_with_steps(state, statement, targets)
            except Abandoned:
                state.give_up_on(targets)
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


def _definition_with_steps(state: BodyState, statement: ast.stmt, targets: dict[str, Target]) -> list[Loop]:
    for target in targets.values():
        refuse_taken_indices(state, target)
    loops = list(_loops(state, statement, is_definition=True))
    for name, target in targets.items():
        if not state.variant.writable[name].tensor.batched and any(
            BATCH_INDEX in all_reads(each.body) for each in loops
        ):
            state.lowerer.fail(target, f"`{name}` has no `...`, so its definition cannot use one", BATCH_FIX)
    return loops


def _loops(state: BodyState, statement: ast.stmt, is_definition: bool = False) -> Iterator[Loop]:
    variant = state.variant
    stored = [
        name for name in dict.fromkeys(written_names(state.lowerer, [statement])) if name in variant.writable
    ]
    state.unset = set(stored) - state.written - (set() if is_definition else variant.updates.keys())
    state.mark_written(stored)
    steps = lifted(StepLowerer(state, state.lowerer).block([statement]), state.lowerer.session.name_supply)
    state.in_subscripts.update(plain_subscripts(statement) if isinstance(statement, ast.For) else ())
    source = state.lowerer.snippet.source(statement)
    stored += (name for name in state.temporaries if name in writes(steps))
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
