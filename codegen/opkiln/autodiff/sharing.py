"""Chooses between storing a tape's values and recomputing them: reductions and shared costly ones stay.

    y[r, d] = x[r, d] / sum(x[r, k] for k in range(D))
gives its gradient the workspace
    total[r] = sum(x[r, k] for k in range(D))
"""

from collections import defaultdict
from collections.abc import Callable, Container, Sequence

from opkiln.autodiff.adjoints import Contribution
from opkiln.autodiff.tape import Entry, Scope, Tape, ranges_of
from opkiln.ir.expressions import TRANSCENDENTAL, Apply, Expr, Reduce, Var
from opkiln.ir.traverse import clause_parts

_WORTH_KEEPING = 10
_COSTS = {
    **dict.fromkeys((*TRANSCENDENTAL, "pow"), _WORTH_KEEPING),
    **dict.fromkeys(("div", "chain_div", "sqrt", "rsqrt"), 4),
}
_FORWARD = -1

# A contribution by its position, the forward statement, or an entry that is kept.
_User = int | Var


def worth_keeping(
    tape: Tape,
    contributions: Sequence[Contribution],
    can_keep: Callable[[Var], bool],
    result: Expr | None = None,
) -> list[Var]:
    """Reductions, what a reduction's terms all use, and costly values that several statements need.

    `result` is the statement's own value, which is kept anyway. The entries come in the tape's order.
    """
    costs = _costs(tape, {result})
    users: dict[Var, set[_User]] = defaultdict(set)
    repeated: set[Var] = set()

    def use(expr: Expr, scope: Scope, by: set[_User]) -> None:
        for var in tape.uses(expr):
            users[var] |= by
            if by != {_FORWARD} and len(ranges_of(scope)) > len(ranges_of(tape.entries[var].scope)):
                repeated.add(var)

    def use_clauses(scope: Scope, by: set[_User]) -> None:
        for depth, clause in enumerate(scope):
            for part in clause_parts(clause):
                use(part, scope[:depth], by)

    for position, contribution in enumerate(contributions):
        adjoint = contribution.adjoint
        use(adjoint.value, adjoint.scope, {position})
        use(contribution.place, adjoint.scope, {position})
        use_clauses(adjoint.scope, {position})

    def is_worthwhile(var: Var, entry: Entry) -> bool:
        if users[var] == {_FORWARD} or tape.is_read(var):
            return False
        if tape.is_in_reduction(entry.scope):
            is_direct = any(isinstance(user, int) and user != _FORWARD for user in users[var])
            return is_direct and isinstance(entry.value, Reduce)
        is_shared = len(users[var]) > 1 and costs[var] >= _WORTH_KEEPING
        return is_shared or var in repeated or isinstance(entry.value, Reduce)

    kept = []
    for var, entry in reversed(tape.entries.items()):
        if var == result:
            users[var] = {_FORWARD}
        elif var not in users:
            continue
        elif is_worthwhile(var, entry) and can_keep(var):
            kept.append(var)
            users[var] = {var}
        use(entry.value, entry.scope, users[var])
    return kept[::-1]


def _costs(tape: Tape, free: Container[Expr | None]) -> dict[Var, int]:
    costs: dict[Var, int] = {}
    for var, entry in tape.entries.items():
        if var in free or isinstance(entry.value, Reduce):
            costs[var] = 0
        else:
            own = _COSTS.get(entry.value.function, 1) if isinstance(entry.value, Apply) else 0
            costs[var] = min(own + sum(costs[used] for used in set(tape.uses(entry.value))), _WORTH_KEEPING)
    return costs
