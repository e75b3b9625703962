"""Scalar replacement and unroll-and-jam for recurrences, whose speed is the latency of one step.

    for n: for d: y[n, d] = y[n, d - 1] + x[n, d]
becomes
    for n, 4 at a time: for d: previous += x[n, d]; y[n, d] = previous
"""

from dataclasses import replace

from opkiln.backends.cpu.choose import cost
from opkiln.ir.construct import call, constant, integer, minus
from opkiln.ir.expressions import ONE, Expr, Load, Select
from opkiln.ir.traverse import free_vars, replace_all, substitute
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import breaks, effects, is_independent
from opkiln.loops.steps import (
    Assign,
    Block,
    Declare,
    Loop,
    Step,
    Store,
    loops_in,
    map_expressions,
    own_expressions,
    transform_block,
    walk_block,
)

_CHAINS = 4
_SHORT_STEP = 30  # a longer step has enough work of its own to hide its latency


def forward_previous(block: Block, context: PlanContext) -> Block:
    """An element that the iteration before stored is still in a register."""
    return transform_block(block, lambda step: _forward(step, context) if isinstance(step, Loop) else [step])


def _forward(loop: Loop, context: PlanContext) -> list[Step]:
    match loop.body[-1:]:
        case (Store(buffer, indices, value) as store,) if loop.step == ONE and not loops_in(loop.body):
            inside = effects(loop.body)
        case _:
            return [loop]
    earlier = Load(buffer, _shifted(indices, loop, minus(loop.var, 1)), value.dtype)
    is_sole_store = len(inside.stores[buffer]) == 1 and not any(map(inside.changes, indices))
    if not is_sole_store or earlier.indices not in inside.loads.get(buffer, ()) or earlier.indices == indices:
        return [loop]
    previous = context.fresh.var("previous", value.dtype)
    # A read before the axis starts is never made. Any other that the loop has not stored yet is.
    is_outside = integer(-1) in _shifted(earlier.indices, loop, loop.start) and not free_vars(loop.start)
    known: Expr = previous if is_outside else Select(call("eq", loop.var, loop.start), earlier, previous)
    *steps, last = map_expressions(loop.body, lambda expr: replace_all(expr, earlier, known))
    assert isinstance(last, Store)
    body = (*steps, Assign(previous, last.value), replace(store, indices=last.indices, value=previous))
    return [Declare(previous, constant(0, value.dtype)), replace(loop, body=body)]


def _shifted(indices: tuple[Expr, ...], loop: Loop, position: Expr) -> tuple[Expr, ...]:
    return tuple(integer(substitute(index, {loop.var: position})) for index in indices)


def interleave_chains(block: Block) -> Block:
    """Unrolls an independent scalar loop around a short sequential one."""

    def visit(step: Step) -> list[Step]:
        return [replace(step, copies=_CHAINS) if isinstance(step, Loop) and can_interleave(step) else step]

    return block if any(loop.vector for loop in loops_in(block)) else transform_block(block, visit)


def can_interleave(outer: Loop) -> bool:
    """Whether the one loop inside is a short recurrence, which several iterations can run side by side."""
    inner = loops_in(outer.body)
    inside = effects([outer])
    if len(inner) != 1 or inside.private or inside.can_fail or breaks(inner[0].body):
        return False
    chain = effects(inner)
    carries_floats = any(var.dtype.is_float for var in chain.assigned - chain.declared)
    is_short = sum(map(cost.scalar_cost, walk_block(inner[0].body))) <= _SHORT_STEP
    is_regular = not any(map(inside.changes, own_expressions(inner[0])))
    return carries_floats and is_short and is_regular and outer.step == ONE and is_independent(outer)
