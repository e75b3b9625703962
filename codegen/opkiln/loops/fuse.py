"""Loop fusion: what one loop writes is still at hand when the next reads it.

    for i: a[i] = exp(x[i])
    for j: y[j] = a[j] + x[j]
becomes
    for i: a[i] = exp(x[i]); y[i] = a[i] + x[i]
"""

from collections.abc import Sequence
from dataclasses import replace

from opkiln.ir.expressions import BATCH_INDEX
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import (
    Effects,
    breaks,
    commute,
    effects,
    is_independent,
    owned_axis,
    risks_partial_update,
)
from opkiln.loops.stage import Stage
from opkiln.loops.steps import (
    Accumulate,
    Begin,
    Block,
    Loop,
    known_length,
    loops_in,
    map_blocks,
    substitute_in,
)

_MANY_ROWS = 16


def fuse_stages(stages: Sequence[Stage], context: PlanContext) -> list[Stage]:
    return [fuse_inside(stage, context) for stage in _fuse(stages, context)]


def fuse_inside(stage: Stage, context: PlanContext) -> Stage:
    def fuse_block(block: Block) -> Block:
        pieces = _fuse([Stage((step,)) for step in block], context)
        return tuple(map_blocks(step, fuse_block) for piece in pieces for step in piece.block)

    return stage if stage.is_fixed else replace(stage, block=fuse_block(stage.block))


def _fuse(stages: Sequence[Stage], context: PlanContext) -> list[Stage]:
    """Each loop joins the nearest earlier one that it can. Stages between go to whichever side they may."""
    done: list[Stage] = []
    for stage in stages:
        late = _only_loop(stage)
        for position in reversed(range(len(done))):
            early = _only_loop(done[position])
            fused = early and late and _merge(early, late, context)
            if fused and (sides := _make_room(done[position], done[position + 1 :], stage, context)):
                done[position:] = [
                    *sides[0],
                    Stage((fused,), done[position].sources + stage.sources),
                    *sides[1],
                ]
                break
        else:
            done.append(stage)
    # A merged loop can have a reason to join one that it passed over.
    return done if len(done) == len(stages) else _fuse(done, context)


def _only_loop(stage: Stage) -> Loop | None:
    match stage.block:
        case (Loop() as loop,) if stage.can_fuse:
            return loop
    return None


def _make_room(
    early: Stage, between: list[Stage], late: Stage, context: PlanContext
) -> tuple[list[Stage], list[Stage]] | None:
    before: list[Stage] = []
    after: list[Stage] = []
    held = early.block
    for stage in between:
        if breaks(stage.block):
            return None
        if commute(effects(stage.block), effects(held), context.buffers):
            before.append(stage)
        elif commute(effects(stage.block), effects(late.block), context.buffers):
            after.append(stage)
            held += stage.block
        else:
            return None
    return before, after


def _merge(early: Loop, late: Loop, context: PlanContext) -> Loop | None:
    if (early.start, early.stop, early.step) != (late.start, late.stop, late.step):
        return None
    if (early.var == BATCH_INDEX) != (late.var == BATCH_INDEX):
        return None
    body = early.body + substitute_in(late.body, {late.var: early.var})
    fused = replace(
        early,
        body=body,
        private=early.private + late.private,
        is_known_independent=any(each.is_known_independent for each in (early, late))
        and all(map(is_independent, (early, late))),
        keeps_apart=early.keeps_apart or late.keeps_apart,
    )
    first, second = effects(early.body), effects(fused.body[len(early.body) :])
    both = effects([fused])
    # A sequential loop would take threads and vectors from the other.
    if not (is_independent(early, reducing=True) and is_independent(late, reducing=True)):
        return None
    if both.changes(early.start) or both.changes(early.stop):
        return None
    if first.shares_variables(second) or risks_partial_update(first, second, context.buffers):
        return None
    for name in first.shared_buffers(second):
        if owned_axis(both.accesses(name), fused.var, both) is None:
            return None
    is_wanted = context.wants(
        "fuse", f"{early.var.name} {late.var.name}", _saves_traffic(early, late, first, second)
    )
    return fused if is_wanted else None


def _saves_traffic(early: Loop, late: Loop, first: Effects, second: Effects) -> bool:
    if not first.buffers & second.buffers or _shares_weights(early) or _shares_weights(late):
        return False
    # An innermost loop has vectors; it gives them up only for a loop that needs its results.
    is_same_depth = bool(loops_in(early.body)) == bool(loops_in(late.body))
    return is_same_depth or bool(first.shared_buffers(second))


def _shares_weights(rows: Loop) -> bool:
    """Whether it is known to take many rows through a small layer. By itself, it takes several at a time."""
    match rows.body:
        case (Loop(body=(Begin(is_contraction=True), Loop(body=(Accumulate(),)), *_)),):
            return (known_length(rows) or 0) >= _MANY_ROWS
    return False
