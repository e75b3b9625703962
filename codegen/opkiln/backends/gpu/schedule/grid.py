"""Maps a stage's parallel loops to the grid of a launch, interchanging them with serial loops around them.

    for t in range(1, T):
        for d in range(D):
            y[t, d] = a * y[t - 1, d]
becomes
    parallel for d in range(D):
        for t in range(1, T):
            y[t, d] = a * y[t - 1, d]
"""

from dataclasses import replace

from opkiln.backends.gpu.schedule.model import Atomic, Axis
from opkiln.backends.gpu.schedule.stages import axis_of
from opkiln.ir.construct import all_of, ceil_divide, integer, less, negation, plus, product
from opkiln.ir.expressions import ZERO
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects, is_independent
from opkiln.loops.scatter import find_scatter
from opkiln.loops.steps import Block, Declare, If, Loop, transform_block

_OWNERS = 256


def is_parallel(loop: Loop, around: Loop | None = None, *, reducing: bool = False) -> bool:
    """As `is_independent`, where atomic updates may meet."""

    def without_atomics(outer: Loop) -> Loop:
        body = transform_block(outer.body, lambda step: [] if isinstance(step, Atomic) else [step])
        return replace(outer, body=body)

    return is_independent(without_atomics(loop), around and without_atomics(around), reducing=reducing)


def find_grid(block: Block, context: PlanContext) -> tuple[tuple[Axis, ...], Block]:
    """The grid's axes, outermost first, and what is left for each point to do."""
    match block:
        case (Loop() as loop,) if not is_parallel(loop) and (scatter := find_scatter(block, context)):
            pass
        case _:
            return _parallel_prefix(block, None, context)
    # Every owner reads all the indices, and applies those of its own rows in order.
    rows, row = scatter.owners, scatter.owned_as(loop.var)
    is_own = all_of([negation(less(row, rows.begin)), less(row, rows.end)])
    axes, rest = _parallel_prefix((replace(loop, body=(If(is_own, loop.body),)),), None, context)
    share = ceil_divide(rows.extent, _OWNERS)
    limits = Declare(rows.begin, product([rows.var, share])), Declare(rows.end, plus(rows.begin, share))
    return (Axis(rows.var, ZERO, integer(_OWNERS)), *axes), (*limits, *rest)


def _parallel_prefix(
    block: Block, sequence: Loop | None, context: PlanContext
) -> tuple[tuple[Axis, ...], Block]:
    """`sequence` is the outermost sequential loop around `block`."""
    match _sunk(block, context):
        case (If(_, then, ()) as branch,) if not effects([sequence or branch]).stores.keys() & _read(branch):
            axes, rest = _parallel_prefix(then, sequence, context)
            return (axes, (replace(branch, then=rest),)) if axes else ((), block)
        case (Loop() as loop,) if all(map(context.facts.is_symbolic, (loop.start, loop.stop))):
            pass
        case _:
            return (), block
    # What a pass knows of one loop says nothing of the other iterations of a loop around it.
    if is_parallel(replace(loop, is_known_independent=False) if sequence else loop, sequence):
        axes, rest = ((), loop.body) if loop.private else _parallel_prefix(loop.body, sequence, context)
        return (axis_of(loop.var, loop.start, loop.stop, context), *axes), rest
    axes, rest = ((), ()) if loop.private else _parallel_prefix(loop.body, sequence or loop, context)
    return (axes, (replace(loop, body=rest),)) if axes else ((), block)


def _read(branch: If) -> set[str]:
    return set(effects([If(branch.condition, ())]).loads)


def _sunk(block: Block, context: PlanContext) -> Block:
    """Constants that stand before a loop go inside it, where each thread works them out for itself."""
    if len(block) < 2 or not isinstance(loop := block[-1], Loop):
        return block
    before, inside = effects(block[:-1]), effects([loop])
    is_constant = not (before.declared & inside.assigned or before.shared_buffers(inside))
    is_fixed = all(map(context.facts.is_symbolic, (loop.start, loop.stop)))
    if is_constant and is_fixed and all(isinstance(step, Declare) for step in block[:-1]):
        return (replace(loop, body=block[:-1] + loop.body),)
    return block
