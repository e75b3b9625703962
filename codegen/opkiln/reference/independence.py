"""Which iterations of a loop can be interpreted together, as one NumPy operation.

This only saves time. It recognises one plain case, and every other loop runs an iteration at a time.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from opkiln.ir.expressions import Expr, Var
from opkiln.ir.statements import Assign, Break, For, If, Step, Store
from opkiln.ir.traverse import free_vars, loads, step_expressions, substitute, walk_steps


@dataclass(frozen=True)
class Partition:
    """An iteration touches what the loop writes only where axis `axes[tensor]` equals `key`.

    `key` is known before the loop starts, so only iterations with equal keys need keep their order.
    """

    key: Expr
    axes: Mapping[str, int]


def partition(loop: For, read_later: frozenset[Var]) -> Partition | None:
    steps = list(walk_steps(loop.body))
    changed = {step.var for step in steps if isinstance(step, Assign)}
    changed |= {step.range.var for step in steps if isinstance(step, For)}
    if _breaks(loop.body) or changed & (exposed_reads(loop.body) | read_later):
        return None
    if loop.range.var in changed | read_later:
        return None

    aliases = _aliases(loop.body, steps)
    places: dict[str, list[tuple[Expr, ...]]] = {s.tensor: [] for s in steps if isinstance(s, Store)}
    for tensor, indices in _accesses(steps):
        if tensor in places:
            places[tensor].append(tuple(substitute(index, aliases) for index in indices))

    first_place = next(iter(places.values()))[0] if places else ()
    for key in first_place:
        used = free_vars(key)
        if loop.range.var not in used or used & changed or any(load.tensor in places for load in loads(key)):
            continue
        axes = {tensor: axis for tensor in places for axis in _axes_always(key, places[tensor])}
        if len(axes) == len(places):
            return Partition(key, axes)
    return None


def exposed_reads(steps: Sequence[Step]) -> frozenset[Var]:
    """The variables that `steps` may read before they assign them."""
    exposed: set[Var] = set()
    assigned: set[Var] = set()
    for step in steps:
        read = {var for expr in step_expressions(step) for var in free_vars(expr)}
        if isinstance(step, For):
            read |= exposed_reads(step.body) - {step.range.var}
        elif isinstance(step, If):
            read |= exposed_reads(step.then) | exposed_reads(step.otherwise)
        exposed |= read - assigned
        assigned |= _surely_assigned([step])
    return frozenset(exposed)


def _surely_assigned(steps: Sequence[Step]) -> set[Var]:
    assigned: set[Var] = set()
    for step in steps:
        if isinstance(step, Assign):
            assigned.add(step.var)
        elif isinstance(step, If):
            assigned |= _surely_assigned(step.then) & _surely_assigned(step.otherwise)
    return assigned


def _breaks(steps: Sequence[Step]) -> bool:
    return any(
        isinstance(step, Break) or (isinstance(step, If) and _breaks(step.then + step.otherwise))
        for step in steps
    )


def _aliases(body: Sequence[Step], steps: Sequence[Step]) -> dict[Var, Expr]:
    """Locals such as `row = indices[n]`, which each iteration sets exactly once."""
    targets = [step.var for step in steps if isinstance(step, Assign)]
    aliases: dict[Var, Expr] = {}
    for step in body:
        if isinstance(step, Assign) and targets.count(step.var) == 1:
            aliases[step.var] = substitute(step.value, aliases)
    return aliases


def _accesses(steps: Sequence[Step]) -> Iterator[tuple[str, tuple[Expr, ...]]]:
    for step in steps:
        if isinstance(step, Store):
            yield step.tensor, step.indices
        for expr in step_expressions(step):
            yield from ((load.tensor, load.indices) for load in loads(expr))


def _axes_always(key: Expr, places: Sequence[tuple[Expr, ...]]) -> list[int]:
    return [axis for axis in range(len(places[0])) if all(place[axis] == key for place in places)]
