"""Sequential loops around large parallel ones: the host runs the loop, and each nest is a launch.

    for b: for t in range(T): { for i: v[b, i] = f(u[b, i - 1], u[b, i + 1]); for i: u[b, i] = v[b, i] }
becomes
    on the host, for t in range(T): { launch for b, i: v[b, i] = ...; launch for b, i: u[b, i] = ... }
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from opkiln.backends.gpu.schedule.grid import find_grid, is_parallel
from opkiln.backends.gpu.schedule.launches import launch_of
from opkiln.backends.gpu.schedule.model import Launch, Repeat, SerialLoop
from opkiln.backends.gpu.schedule.stages import for_device
from opkiln.backends.gpu.schedule.teams import find_phases
from opkiln.ir.expressions import FALSE
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import breaks, effects
from opkiln.loops.stage import Stage
from opkiln.loops.steps import Block, Loop, loops_in


class TimeStage(Stage):
    """Its workspaces outlive each launch, so they must not shrink."""


def has_time_loop(block: Block, context: PlanContext) -> bool:
    """Whether a team would go through a loop in step, where the host could."""
    if not block or effects(block).private:
        return False
    phases = find_phases(find_grid(block, context)[1], context) or ()
    return any(isinstance(phase, SerialLoop) for phase in phases) and any(
        piece.repeats for piece in _pieces(block, (), (), replace(context, derived=dict(context.derived)))
    )


def time_launches(stage: TimeStage, context: PlanContext) -> Iterator[Launch]:
    for piece in _pieces(stage.block, (), (), context):
        if launch := launch_of(replace(stage, block=piece.block), context, may_hold_rows=False):
            yield replace(launch, repeats=piece.repeats, too_few_tasks=FALSE)


@dataclass(frozen=True)
class _Piece:
    repeats: tuple[Repeat, ...]
    block: Block


def _pieces(
    block: Block, parallel: tuple[Loop, ...], repeats: tuple[Repeat, ...], context: PlanContext
) -> Iterator[_Piece]:
    """The `parallel` loops around the block go around each piece."""
    for run in _runs(block):
        match run:
            case (Loop() as loop,) if _is_plain(loop, context) and any(map(is_parallel, loops_in(loop.body))):
                if not is_parallel(loop):
                    context.facts = context.facts.with_symbols(loop.var)
                    inner = (*repeats, Repeat(loop.var, loop.start, loop.stop))
                    yield from _pieces(for_device(loop.body, context), parallel, inner, context)
                    continue
                if not repeats:
                    yield from _pieces(loop.body, (*parallel, loop), repeats, context)
                    continue
        for outer in reversed(parallel):
            run = (replace(outer, body=run),)
        yield _Piece(repeats, run)


def _is_plain(loop: Loop, context: PlanContext) -> bool:
    """No variable outlives an iteration, and the host can count them."""
    inside = effects([loop])
    return (
        inside.written <= inside.declared
        and not breaks(loop.body)
        and all(map(context.facts.is_symbolic, (loop.start, loop.stop)))
    )


def _runs(block: Block) -> Iterator[Block]:
    """The shortest runs of steps that share no variable."""
    start = 0
    for stop in range(1, len(block) + 1):
        later = effects(block[stop:])
        if effects(block[start:stop]).written.isdisjoint(later.reads | later.assigned | later.accumulated):
            yield block[start:stop]
            start = stop
