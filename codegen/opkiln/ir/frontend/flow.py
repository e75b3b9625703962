"""Walking sequential steps, and finding which locals carry a value from one statement to the next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opkiln.ir.expressions import Expr, Var
from opkiln.ir.statements import Assign, Break, Define, For, If, Loop, Step, Store
from opkiln.ir.traverse import clause_parts, free_vars


@dataclass(frozen=True)
class Crossing:
    """The locals that a statement needs from earlier ones, that it sets, and that later ones need from it."""

    incoming: frozenset[Var]
    assigned: frozenset[Var]
    outgoing: frozenset[Var]


def all_steps(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, For):
            yield from all_steps(step.body)
        elif isinstance(step, If):
            yield from all_steps(step.then + step.otherwise)


def reads(step: Step) -> set[Var]:
    """The variables that `step` itself reads, without those of the steps inside it."""
    return {var for expr in _expressions(step) for var in free_vars(expr)}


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
    steps = all_steps(draft.body) if isinstance(draft, Loop) else ()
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


def _expressions(step: Step) -> tuple[Expr, ...]:
    match step:
        case Assign():
            return (step.value,)
        case Store():
            return (*step.indices, step.value)
        case For():
            return clause_parts(step.range)
        case If():
            return (step.condition,)
    return ()
