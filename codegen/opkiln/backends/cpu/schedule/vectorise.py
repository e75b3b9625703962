"""Vectorisation: runs the chosen loops on SIMD lanes, where that is legal.

    for n: for d: y[n, d] = x[n, d] + 1
becomes
    for n: for d, 8 lanes: y[n, d] = x[n, d] + 1
"""

from collections.abc import Set
from dataclasses import replace

from opkiln.backends.cpu.schedule.lanes import Lanes
from opkiln.ir.expressions import ONE, Var
from opkiln.ir.names import spelling
from opkiln.ir.traverse import free_vars
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import is_independent, why_dependent
from opkiln.loops.steps import (
    Block,
    If,
    Loop,
    Multiply,
    Step,
    Vector,
    loops_in,
    map_blocks,
    own_expressions,
    walk_block,
)

_NO_GAIN = "its lanes would have to be gathered one by one, or be too few, and so cost more than they save"


def vectorise(block: Block, vector_bytes: int, wanted: Set[Var], context: PlanContext) -> Block:
    def visit(step: Step) -> Step:
        if isinstance(step, If) and step.is_rare:
            return step
        if isinstance(step, Loop):
            reason = why_scalar(step)
            if not reason and context.wants("vectorise", step.var.name, step.var in wanted):
                return replace(step, vector=Vector(vector_bytes // Lanes(step).widest()))
            context.reasons.setdefault(step.var, reason or _NO_GAIN)
        return map_blocks(step, lambda body: tuple(map(visit, body)))

    return tuple(map(visit, block))


def why_scalar(loop: Loop) -> str | None:
    """Why a loop cannot be vectorised, in words for the user."""
    if loop.step != ONE or any(isinstance(step, Multiply) for step in walk_block(loop.body)):
        return "it runs over tiles"
    if reason := why_dependent(loop, reducing=True):
        return reason
    lanes = Lanes(loop)
    for inner in loops_in(loop.body):
        if any(map(lanes.varies, own_expressions(inner))):
            return f"the range of `{spelling(inner.var.name)}` differs from one iteration to the next"
    return None


def can_interchange(loop: Loop) -> bool:
    """Whether the loop can move inside the one loop that is its body."""
    if len(loop.body) != 1 or not isinstance(inner := loop.body[0], Loop) or loop.private:
        return False
    is_rectangular = not any(loop.var in free_vars(bound) for bound in own_expressions(inner))
    return is_rectangular and is_independent(loop)
