"""Loops that seldom pass a test against what they have found so far, as a top-k does.

    for n in range(N):
        if x[n] > least: insert(x[n]); least = ...
becomes
    while next < N:
        found = the first n from next on with x[n] > least, which the team looks for together
        the leader runs a few iterations from there, and shares its variables

An iteration that fails the test changes nothing, so the result is that of the loop as written.
"""

from dataclasses import replace

from opkiln.backends.gpu.schedule.model import (
    BLOCK_BITS,
    LIVE,
    AllReduce,
    Axis,
    Distributed,
    Leave,
    Phase,
    SerialLoop,
    Space,
    Teams,
    Uniform,
)
from opkiln.backends.gpu.schedule.reductions import exchange, lower_reductions
from opkiln.ir.construct import call, integer, less, minimum, minus, negation, plus
from opkiln.ir.expressions import FALSE, TRUE, Select
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import breaks, effects
from opkiln.loops.steps import Assign, Block, Declare, If, Loop, substitute_in
from opkiln.spec.dtypes import DType

_WINDOW = 1024  # iterations that the team tests at once
_RUN = 8  # that the leader takes, so that a loop which always passes is not slowed down by much


def record_loop(block: Block, context: PlanContext) -> Loop | None:
    """The loop after the block's variables, if it tests each element against one that only a pass changes."""
    loop = next((step for step in block if not isinstance(step, Declare)), None)
    if not isinstance(loop, Loop) or breaks(loop.body) or effects(block).private or not loop.body:
        return None
    *before, test = loop.body
    if not (
        isinstance(test, If) and not test.otherwise and all(isinstance(step, Declare) for step in before)
    ):
        return None
    tested, inside = effects([*before, replace(test, then=())]), effects(test.then)
    thresholds = {var for var in tested.reads & inside.assigned if var.dtype.is_float}
    is_counted = (
        all(map(context.facts.is_symbolic, (loop.start, loop.stop))) and inside.accumulated <= inside.declared
    )
    return (
        loop
        if thresholds and is_counted and tested.loads and tested.loads.keys().isdisjoint(inside.stores)
        else None
    )


def speculated(block: Block, loop: Loop, context: PlanContext) -> Teams:
    fresh, position = context.fresh, block.index(loop)
    following, found, other, ahead = map(fresh.var, ("next", "found", "other", loop.var.name))
    *before, test = loop.body
    assert isinstance(test, If)
    stop = minimum(plus(following, _WINDOW), loop.stop)
    noted = replace(test, then=(Assign(found, call("min", found, loop.var)),))
    looking = Distributed(
        Space((Axis(ahead, following, minus(stop, following)),)),
        substitute_in((*before, noted), {loop.var: ahead}),
    )
    end = minimum(plus(found, _RUN), loop.stop)

    has_run, other_has_run, other_live = (
        fresh.var(hint, DType.BOOL) for hint in ("has_run", "other_has_run", "other_live")
    )
    shared: Block = (
        exchange(other_has_run, has_run),
        exchange(other_live, LIVE),
        Assign(LIVE, call("and", LIVE, other_live)),
    )
    inside = effects([loop])
    for var in sorted(inside.assigned - inside.declared, key=lambda var: var.name):
        shared += (exchange(theirs := fresh.like(var), var), Assign(var, Select(other_has_run, theirs, var)))
    turn: tuple[Phase, ...] = (
        Leave(call("or", negation(LIVE), negation(less(following, loop.stop)))),
        Uniform((Declare(found, stop), Declare(has_run, FALSE))),
        looking,
        AllReduce((exchange(other, found), Assign(found, call("min", found, other)))),
        Uniform(
            (*lower_reductions((replace(loop, start=found, stop=end),), fresh), Assign(has_run, TRUE)),
            is_leader_only=True,
        ),
        AllReduce((*shared, Assign(has_run, call("or", has_run, other_has_run)))),
        Uniform((Assign(following, end),)),
    )
    phases = (
        Uniform((*block[:position], Declare(following, loop.start))),
        SerialLoop(Loop(fresh.var("turn"), loop.start, loop.stop, ()), turn),
        Uniform(lower_reductions(block[position + 1 :], fresh), is_leader_only=True),
    )
    return Teams(phases, integer(BLOCK_BITS))
