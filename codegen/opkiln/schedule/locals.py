"""Where a loop's locals are declared: as deep as possible, so that iterations do not share them."""

from collections import defaultdict
from collections.abc import Container

from opkiln.ir.expressions import Var
from opkiln.ir.statements import Assign, For, If, Step
from opkiln.ir.traverse import free_vars, step_expressions, walk_steps


def declared_in(block: tuple[Step, ...], already: Container[object]) -> dict[int, list[Var]]:
    """The locals that belong to this block, by the position of the first step that mentions them."""
    declarations: dict[int, list[Var]] = defaultdict(list)
    assigned = dict.fromkeys(step.var for step in walk_steps(block) if isinstance(step, Assign))
    for var in assigned:
        if var in already:
            continue
        users = [position for position, step in enumerate(block) if _mentions(step, var)]
        if any(
            isinstance(block[user], Assign) or _is_read_first(var, block[user : user + 1]) for user in users
        ):
            declarations[users[0]].append(var)
    return declarations


def _reads(step: Step, var: Var) -> bool:
    return any(var in free_vars(expr) for expr in step_expressions(step))


def _mentions(step: Step, var: Var) -> bool:
    return any(_reads(s, var) or (isinstance(s, Assign) and s.var == var) for s in walk_steps([step]))


def _is_read_first(var: Var, block: tuple[Step, ...]) -> bool:
    """Whether the block can see a value from before it."""
    for step in block:
        inner = (
            (step.body,)
            if isinstance(step, For)
            else (step.then, step.otherwise)
            if isinstance(step, If)
            else ()
        )
        if _reads(step, var) or any(_is_read_first(var, branch) for branch in inner):
            return True
        if _always_assigns(var, step):
            return False
    return False


def _always_assigns(var: Var, step: Step) -> bool:
    if isinstance(step, If):
        return all(any(_always_assigns(var, s) for s in branch) for branch in (step.then, step.otherwise))
    return isinstance(step, Assign) and step.var == var
