"""Induction variables: what is known of int64 locals that start from an index and move by small steps.

After `j = k`, a loop that only has `j -= 1` keeps `j <= k`. After `if j <= 0: break`, `j >= 1` holds.
"""

from dataclasses import replace

from opkiln.ir import dependence
from opkiln.ir.algebra import Polynomial
from opkiln.ir.dependence import Block
from opkiln.ir.expressions import Apply, Var
from opkiln.ir.facts import Facts
from opkiln.ir.statements import Assign
from opkiln.spec.dtypes import DType

_SMALL_STEP = 64  # no run lasts long enough for such steps to overflow


def after_assignment(facts: Facts, step: Assign) -> Facts:
    var = step.var
    if var in facts.order and (change := _change(step)) is not None:
        before = Polynomial.of(var) - change
        kept = (fact for fact in facts.known if var not in fact.variables or fact.linear_in(var))
        return replace(facts, known=tuple(fact.replace({var: before}) for fact in kept))
    facts = _without(facts, var)
    if var.dtype is not DType.INT64 or not facts.is_count(step.value):
        return facts
    order = {**facts.order, var: facts.next_rank}
    return replace(facts, order=order).assuming(Apply("eq", (var, step.value)))


def throughout(facts: Facts, steps: Block) -> Facts:
    """What still holds, however often and in whatever order the steps run."""
    for step in dependence.assignments(steps):
        if not isinstance(step, Assign) or step.var not in facts.order:
            continue
        if (change := _change(step)) is None:
            facts = _without(facts, step.var)
        else:
            facts = replace(facts, known=tuple(f for f in facts.known if _survives(f, step.var, change)))
    return facts


def _change(step: Assign) -> int | None:
    change = (Polynomial.of(step.value) - step.var).constant
    return change if change is not None and abs(change) <= _SMALL_STEP else None


def _survives(fact: Polynomial, var: Var, change: int) -> bool:
    parts = fact.linear_in(var)
    return parts is not None and parts[0].constant is not None and parts[0].constant * change >= 0


def _without(facts: Facts, var: Var) -> Facts:
    if var not in facts.order:
        return facts
    order = {other: rank for other, rank in facts.order.items() if other != var}
    return replace(facts, order=order, known=tuple(fact for fact in facts.known if var not in fact.variables))
