"""Walking sequential steps, and finding which locals carry a value from one statement to the next."""

from collections.abc import Sequence
from dataclasses import dataclass

from opkiln.ir.expressions import Var
from opkiln.ir.statements import Assign, Break, Define, For, If, Loop, Step
from opkiln.ir.traverse import free_vars, step_expressions, walk_steps


@dataclass(frozen=True)
class Crossing:
    """The locals that a statement needs from earlier ones, that it sets, and that later ones need from it."""

    incoming: frozenset[Var]
    assigned: frozenset[Var]
    outgoing: frozenset[Var]


def reads(step: Step) -> set[Var]:
    """The variables that `step` itself reads, without those of the steps inside it."""
    return {var for expr in step_expressions(step) for var in free_vars(expr)}


def live_statements(drafts: Sequence[Define | Loop]) -> list[tuple[Define | Loop, Crossing]]:
    """Leaves out the statements that only set locals which nothing reads."""
    assigned = [_assigned(draft) for draft in drafts]
    locals_ = frozenset[Var]().union(*assigned)
    live: frozenset[Var] = frozenset()
    kept: list[tuple[Define | Loop, Crossing]] = []
    for draft, sets in zip(reversed(drafts), reversed(assigned), strict=True):
        outgoing = sets & live
        exposed: set[Var] = set()
        if isinstance(draft, Define):
            exposed = free_vars(draft.value)
        elif draft.carried or outgoing:
            certain = _scan(draft.body, frozenset(), exposed)
            exposed |= outgoing - (certain or frozenset())
        else:
            continue
        kept.append((draft, Crossing(locals_ & exposed, sets, outgoing)))
        live = live - sets | locals_ & exposed
    return kept[::-1]


def _assigned(draft: Define | Loop) -> frozenset[Var]:
    steps = walk_steps(draft.body) if isinstance(draft, Loop) else ()
    return frozenset(step.var for step in steps if isinstance(step, Assign))


def _scan(steps: Sequence[Step], certain: frozenset[Var], exposed: set[Var]) -> frozenset[Var] | None:
    """Adds what may be read unset to `exposed`. Returns what every path sets, or None after `break`."""
    for step in steps:
        exposed |= reads(step) - certain
        match step:
            case Assign():
                certain |= {step.var}
            case For():
                _scan(step.body, certain, exposed)
            case If():
                sides = (_scan(step.then, certain, exposed), _scan(step.otherwise, certain, exposed))
                arriving = [side for side in sides if side is not None]
                if not arriving:
                    return None
                certain = frozenset.intersection(*arriving)
            case Break():
                return None
    return certain
