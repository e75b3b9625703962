"""Distributes the loops that a point has left over a team of threads, with barriers where they conflict.

    for d in range(D):
        row[d] = exp(x[r, d])
    for d in range(D):
        y[r, d] = row[D - 1 - d]
becomes
    for d in range(member, D, team):
        row[d] = exp(x[r, d])
    barrier()
    for d in range(member, D, team):
        y[r, d] = row[D - 1 - d]
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from opkiln.backends.gpu.schedule.access import accesses
from opkiln.backends.gpu.schedule.grid import is_parallel
from opkiln.backends.gpu.schedule.model import (
    Axis,
    Barrier,
    Distributed,
    Leave,
    Phase,
    SerialLoop,
    Space,
    Uniform,
    walk_phases,
)
from opkiln.backends.gpu.schedule.stages import axis_of
from opkiln.ir.expressions import Expr, Var
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import Effects, breaks, effects, owned_axis
from opkiln.loops.steps import Begin, Block, Loop, Step, is_tiny, substitute_in


def find_phases(block: Block, context: PlanContext) -> tuple[Phase, ...] | None:
    """None if no loop can be distributed. Reductions are not yet lowered, and there are no barriers."""
    phases = _Finder(context).phases(block)
    return phases if phases and distributed_loops(phases) else None


def distributed_loops(phases: Sequence[Phase]) -> list[Distributed]:
    return [phase for phase in walk_phases(tuple(phases)) if isinstance(phase, Distributed)]


def is_column_wise(grid: tuple[Axis, ...], phases: Sequence[Phase]) -> bool:
    """Whether neighbouring points read neighbouring elements in their loops, so that threads suit them."""
    if not grid:
        return False
    across = along = 0
    for distributed in distributed_loops(phases):
        moving = distributed.space.variables | effects(distributed.block).written
        for access in accesses(distributed.block):
            if access.variables & moving and grid[-1].var in access.variables:
                across += access.runs_along(grid[-1].var)
                along += access.runs_along(distributed.space.axes[-1].var)
    return across > 0 and across >= along


def steps_of(phase: Phase) -> Block:
    if isinstance(phase, SerialLoop):
        return tuple(step for inner in phase.phases for step in steps_of(inner))
    return () if isinstance(phase, Barrier | Leave) else phase.block


def with_barriers(phases: Sequence[Phase]) -> Iterator[Phase]:
    """A barrier stands wherever one member could touch what another has just written, or has yet to read."""
    since: list[Phase] = []
    for phase in phases:
        if any(_conflict(earlier, phase) for earlier in since):
            since.clear()
            yield Barrier()
        since.append(phase)
        if isinstance(phase, SerialLoop):
            again = [Barrier()] if effects(steps_of(phase)).stores else []
            phase = replace(phase, phases=(*with_barriers(phase.phases), *again))
        yield phase


def _conflict(a: Phase, b: Phase) -> bool:
    shared = effects(steps_of(a)).shared_buffers(effects(steps_of(b)))
    if isinstance(a, Uniform) and isinstance(b, Uniform) and a.is_leader_only and b.is_leader_only:
        return False
    if isinstance(a, Distributed) and isinstance(b, Distributed) and a.space == b.space:
        both = effects(a.block + b.block)
        both.declared |= a.space.variables
        return not all(_stays_with_member(name, a.space, both) for name in shared)
    return bool(shared)


def _stays_with_member(name: str, space: Space, around: Effects) -> bool:
    return all(owned_axis(around.accesses(name), var, around) is not None for var in space.variables)


@dataclass
class _Finder:
    """Loops over the same ranges get the same variables, so that their subscripts compare equal."""

    context: PlanContext
    variables: dict[tuple[tuple[Expr, Expr], ...], tuple[Var, ...]] = field(default_factory=dict)

    def phases(self, block: Block) -> tuple[Phase, ...] | None:
        found = [self._phase(step) for step in block]
        return None if None in found else tuple(filter(None, found))

    def _phase(self, step: Step) -> Phase | None:
        inside = effects([step])
        if isinstance(step, Loop):
            if is_parallel(step, reducing=True) and not (is_tiny(step) and len(self._nest(step)) == 1):
                return self._distributed(step)
            # Every team of a block must come to a barrier equally often.
            is_regular = self._is_fixed(step) and not breaks(step.body)
            if is_regular and inside.accumulated <= inside.declared:
                phases = self.phases(step.body)
                if phases and distributed_loops(phases):
                    return SerialLoop(step, phases)
        if isinstance(step, Begin) or not inside.stores:
            return Uniform((step,))
        # The others would not see what the leader assigns.
        return Uniform((step,), is_leader_only=True) if inside.written <= inside.declared else None

    def _is_fixed(self, loop: Loop) -> bool:
        return all(map(self.context.facts.is_symbolic, (loop.start, loop.stop)))

    def _nest(self, loop: Loop) -> list[Loop]:
        nest = [loop]
        while len(nest[-1].body) == 1 and isinstance(inner := nest[-1].body[0], Loop):
            if nest[-1].private or not self._is_fixed(inner) or not is_parallel(inner, reducing=True):
                break
            nest.append(inner)
        # A few terms that share their loads, such as those of one byte, stay with one member.
        return (
            nest[:-1]
            if len(nest) > 1
            and is_tiny(nest[-1])
            and not is_tiny(nest[-2])
            and effects(nest[-1].body).accumulated
            else nest
        )

    def _distributed(self, loop: Loop) -> Distributed:
        nest = self._nest(loop)
        ranges = tuple((inner.start, inner.stop) for inner in nest)
        variables = self.variables.setdefault(ranges, tuple(inner.var for inner in nest))
        block = substitute_in(nest[-1].body, {i.var: var for i, var in zip(nest, variables, strict=True)})
        axes = (axis_of(var, *limits, self.context) for var, limits in zip(variables, ranges, strict=True))
        return Distributed(Space(tuple(axes)), block, private=nest[-1].private)
