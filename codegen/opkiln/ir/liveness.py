"""Liveness of locals: which carry a value from one statement to the next."""

from collections.abc import Sequence
from dataclasses import dataclass

from opkiln.ir.checks import has_assertions
from opkiln.ir.dependence import exposed_reads
from opkiln.ir.expressions import Var
from opkiln.ir.statements import Assign, Define, Loop
from opkiln.ir.traverse import free_vars, walk_steps


@dataclass(frozen=True)
class Liveness:
    """The locals that a statement needs from earlier ones, that it sets, and that later ones need from it."""

    live_in: frozenset[Var]
    assigned: frozenset[Var]
    live_out: frozenset[Var]


def live_statements(drafts: Sequence[Define | Loop]) -> list[tuple[Define | Loop, Liveness]]:
    """Leaves out the statements that only set locals which nothing reads."""
    assigned = [_assigned(draft) for draft in drafts]
    locals_ = frozenset[Var]().union(*assigned)
    live: frozenset[Var] = frozenset()
    kept: list[tuple[Define | Loop, Liveness]] = []
    for draft, sets in zip(reversed(drafts), reversed(assigned), strict=True):
        live_out = sets & live or _verdict(draft)
        if isinstance(draft, Define):
            exposed = free_vars(draft.value)
        elif draft.carried or live_out:
            exposed = exposed_reads(draft.body, live_out)
        else:
            continue
        kept.append((draft, Liveness(locals_ & exposed, sets, live_out)))
        live = live - sets | locals_ & exposed
    return kept[::-1]


def _verdict(draft: Define | Loop) -> frozenset[Var]:
    """A statement that only asserts must stay, and so must make a tensor: that of its last local."""
    match draft:
        case Loop((), (*_, Assign(var))) if has_assertions(draft.body):
            return frozenset({var})
    return frozenset()


def _assigned(draft: Define | Loop) -> frozenset[Var]:
    steps = walk_steps(draft.body) if isinstance(draft, Loop) else ()
    return frozenset(step.var for step in steps if isinstance(step, Assign))
