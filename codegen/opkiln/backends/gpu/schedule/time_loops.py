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
from opkiln.backends.gpu.schedule.teams import find_phases
from opkiln.ir.construct import all_of, negation
from opkiln.ir.expressions import FALSE, TRUE, Expr, Var
from opkiln.ir.traverse import substitute
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import breaks, effects
from opkiln.loops.stage import Stage
from opkiln.loops.steps import Block, Declare, If, Loop, loops_in, substitute_in, transform_block, walk_block


class TimeStage(Stage):
    """Its workspaces outlive each launch, so they must not shrink."""


def has_time_loop(block: Block, context: PlanContext) -> bool:
    """Whether a team would go through a loop in step, where the host could."""
    if not block or effects(block).private:
        return False
    phases = find_phases(find_grid(block, context)[1], context) or ()
    return any(isinstance(phase, SerialLoop) for phase in phases) and any(
        piece.around.repeats
        for piece in _pieces(block, _Around(), replace(context, derived=dict(context.derived)))
    )


def time_launches(stage: TimeStage, context: PlanContext) -> Iterator[Launch]:
    for piece in _pieces(stage.block, _Around(), context):
        if launch := launch_of(replace(stage, block=piece.block), context, may_hold_rows=False):
            around = piece.around
            yield replace(launch, repeats=around.repeats, condition=around.condition, too_few_tasks=FALSE)


@dataclass(frozen=True)
class _Around:
    """The `parallel` loops go into each launch. The others, and the condition, are the host's."""

    parallel: tuple[Loop, ...] = ()
    repeats: tuple[Repeat, ...] = ()
    condition: Expr = TRUE


@dataclass(frozen=True)
class _Piece:
    around: _Around
    block: Block


def _pieces(block: Block, around: _Around, context: PlanContext) -> Iterator[_Piece]:
    for run in _runs(block):
        match run:
            case (Loop() as loop,) if _is_plain(loop, context) and not is_parallel(loop):
                counter, body = _for_host(loop, context)
                repeats = (*around.repeats, Repeat(counter, loop.start, loop.stop))
                yield from _pieces(body, replace(around, repeats=repeats), context)
            case (Loop() as loop,) if _is_plain(loop, context) and not around.repeats:
                yield from _pieces(loop.body, replace(around, parallel=(*around.parallel, loop)), context)
            case (If(condition, then, otherwise),) if around.repeats and _is_for_host(
                run, [condition], context
            ):
                for test, branch in ((condition, then), (negation(condition), otherwise)):
                    inside = replace(around, condition=all_of([around.condition, test]))
                    yield from _pieces(branch, inside, context)
            case _:
                for outer in reversed(around.parallel):
                    run = (replace(outer, body=run),)
                yield _Piece(around, run)


def _for_host(loop: Loop, context: PlanContext) -> tuple[Var, Block]:
    """Its counter, and what that decides, become new symbols, since another stage may use their names."""
    counter = context.fresh.var(loop.var.name)
    context.facts = context.facts.with_symbols(counter)
    values: dict[Var, Expr] = {loop.var: counter}
    assigned = effects(loop.body).assigned
    for step in walk_block(loop.body):
        if isinstance(step, Declare) and step.var not in assigned:
            value = substitute(step.value, values)
            if context.facts.is_symbolic(value):
                values[step.var] = symbol = context.fresh.var(step.var.name, step.var.dtype)
                context.derived[symbol] = value
                context.facts = context.facts.with_symbols(symbol)
    body = transform_block(
        loop.body, lambda step: [] if isinstance(step, Declare) and step.var in values else [step]
    )
    return counter, substitute_in(body, values)


def _is_plain(loop: Loop, context: PlanContext) -> bool:
    return (
        any(map(is_parallel, loops_in(loop.body)))
        and not breaks(loop.body)
        and _is_for_host((loop,), [loop.start, loop.stop], context)
    )


def _is_for_host(block: Block, controls: list[Expr], context: PlanContext) -> bool:
    """No variable outlives the block, and the host can work out what controls it."""
    inside = effects(block)
    return inside.written <= inside.declared and all(map(context.facts.is_symbolic, controls))


def _runs(block: Block) -> Iterator[Block]:
    """The shortest runs of steps that share no variable."""
    start = 0
    for stop in range(1, len(block) + 1):
        later = effects(block[stop:])
        if effects(block[start:stop]).written.isdisjoint(later.reads | later.assigned | later.accumulated):
            yield block[start:stop]
            start = stop
