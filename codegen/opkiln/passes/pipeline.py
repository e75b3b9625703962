"""The passes that every program takes before it is scheduled, in order."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from opkiln.ir.guards import workspace_guards
from opkiln.ir.program import Program
from opkiln.ir.statements import Define, Loop
from opkiln.passes.bounds import BoundsChecker
from opkiln.passes.context import Context, Observer, unobserved
from opkiln.passes.hoist_reductions import hoist_reductions
from opkiln.passes.indices import simplify_indices
from opkiln.passes.loops_to_definitions import loops_to_definitions
from opkiln.passes.masks import normalise_masks
from opkiln.passes.picks import picks_to_definitions
from opkiln.passes.simplify import simplify, simplify_expr

Pass = Callable[[Sequence[Define | Loop], Context], Iterable[Define | Loop]]


PASSES: tuple[Pass, ...] = (
    loops_to_definitions,
    picks_to_definitions,
    simplify_indices,
    hoist_reductions,
    normalise_masks,
)


def normalise(program: Program, observe: Observer = unobserved) -> Program:
    context = Context.of(program)
    observe("simplify", program := _simplified(program, context))
    if program.guards is not None:
        return program  # A graph has made it, of statements that are normal already.
    observe("check_bounds", program := check_bounds(program, context))
    return rewritten(program, context, observe)


def rewritten(program: Program, context: Context, observe: Observer = unobserved) -> Program:
    """Of a simple program whose subscripts are checked."""
    for rewrite in PASSES:
        statements = tuple(rewrite(program.computed, context))
        program = replace(program, statements=statements, tensors=dict(context.tensors))
        observe(rewrite.__name__, program)
    return program


def _simplified(program: Program, context: Context) -> Program:
    fresh = context.fresh
    requirements = (replace(r, condition=simplify_expr(r.condition, fresh)) for r in program.requirements)
    statements = (simplify(statement, fresh) for statement in program.computed)
    return replace(program, requirements=tuple(requirements), statements=tuple(statements))


def check_bounds(program: Program, context: Context) -> Program:
    checker = BoundsChecker(program, context.facts)
    return replace(
        program,
        requirements=tuple(
            replace(r, condition=checker.condition(r.condition)) for r in program.requirements
        ),
        statements=tuple(map(checker.statement, program.computed)),
        guards=(*workspace_guards(program, context.facts), *checker.entry_guards()),
        limited_attrs=frozenset(checker.limited_attrs()),
    )
