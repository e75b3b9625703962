"""Finds kinks that may cancel, so that their ties must be split evenly.

    max(x, 0) + log1p(exp(-abs(x)))
is smooth, with a slope of 1/2 at 0. `abs` gives the mean of its two slopes there, so `max` must too. By
itself it would give 0, as a relu does.
"""

from collections import defaultdict
from collections.abc import Set
from itertools import combinations

from opkiln.autodiff.tape import Scope, Tape
from opkiln.ir.expressions import Apply, Expr, Var

_KINKS = frozenset({"abs", "max", "min"})


def parallel_kinks(tape: Tape, active: Set[Expr]) -> set[Var]:
    """Those beside another that depends on the same elements. Nested ones, as in a clamp, do not count."""
    values = {var: entry.value for var, entry in tape.entries.items() if var in active}
    kinks = {var for var, value in values.items() if isinstance(value, Apply) and value.function in _KINKS}
    elements: dict[Var, frozenset[Var]] = {}
    inner: dict[Var, set[Var]] = {}
    groups: dict[tuple[frozenset[Var], Scope], list[Var]] = defaultdict(list)
    for var, value in values.items() if len(kinks) > 1 else ():
        operands = [operand for operand in tape.uses(value) if operand in active]
        elements[var] = frozenset[Var]().union(*map(elements.__getitem__, operands)) or frozenset({var})
        inner[var] = kinks.intersection(operands).union(*map(inner.__getitem__, operands))
        if var in kinks:
            groups[elements[var], tape.entries[var].scope].append(var)
    pairs = (pair for group in groups.values() for pair in combinations(group, 2))
    return {var for first, second in pairs if first not in inner[second] for var in (first, second)}
