"""Where a loop's locals are declared: as deep as possible, so that iterations do not share them."""

from collections import defaultdict
from collections.abc import Container

from opkiln.ir.expressions import Var
from opkiln.ir.statements import Assign, For, If, Step
from opkiln.ir.traverse import free_vars, step_expressions, walk_steps


def declared_in(block: tuple[Step, ...], already: Container[object]) -> dict[int, list[Var]]:
    """The locals that belong to this block, by the position of the first step that mentions them."""
    first: dict[Var, int] = {}
    needed_here: set[Var] = set()
    for position, step in enumerate(block):
        mentioned = {var for inner in walk_steps([step]) for var in _reads(inner) | _assigns(inner)}
        first = dict.fromkeys(mentioned, position) | first
        needed_here |= mentioned if isinstance(step, Assign) else _flow((step,))[0]

    declarations: dict[int, list[Var]] = defaultdict(list)
    for var in dict.fromkeys(step.var for step in walk_steps(block) if isinstance(step, Assign)):
        if var in needed_here and var not in already:
            declarations[first[var]].append(var)
    return declarations


def _reads(step: Step) -> set[Var]:
    return {var for expr in step_expressions(step) for var in free_vars(expr)}


def _assigns(step: Step) -> set[Var]:
    return {step.var} if isinstance(step, Assign) else set()


def _flow(block: tuple[Step, ...]) -> tuple[set[Var], set[Var]]:
    """The variables whose values from before the block it can see, and those that it always assigns."""
    seen: set[Var] = set()
    assigned: set[Var] = set()
    for step in block:
        reads, sets = _reads(step), _assigns(step)
        if isinstance(step, For):
            reads |= _flow(step.body)[0]
        elif isinstance(step, If):
            (taken, in_one), (skipped, in_other) = _flow(step.then), _flow(step.otherwise)
            reads, sets = reads | taken | skipped, in_one & in_other
        seen |= reads - assigned
        assigned |= sets
    return seen, assigned
