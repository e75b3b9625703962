"""Scatters whose order cannot matter beyond rounding become atomic updates, and so run in parallel.

    for i in range(N):
        y[k[i]] += x[i]
becomes
    parallel for i in range(N):
        atomic_add(y[k[i]], x[i])
"""

from opkiln.backends.gpu.schedule.grid import find_grid
from opkiln.backends.gpu.schedule.model import Atomic, Axis
from opkiln.ir.construct import call
from opkiln.ir.expressions import Apply, Load
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects, owned_axis
from opkiln.loops.stage import Stage
from opkiln.loops.steps import Step, Store, loops_in, transform_block, walk_block


def with_atomics(stage: Stage, context: PlanContext) -> Stage:
    """Only where they give the grid an axis that it would not have had."""
    combined = _combined_buffers(stage) if stage.carried else set()
    if not combined:
        return stage

    def rewritten(names: set[str]) -> Stage:
        def rewrite(step: Step) -> list[Step]:
            return [(isinstance(step, Store) and step.buffer in names and _as_atomic(step)) or step]

        return Stage(transform_block(stage.block, rewrite), stage.sources, is_fixed=True)

    axes, _ = find_grid(rewritten(combined).block, context)
    before = find_grid(stage.block, context)[0]
    if _loop_count(axes, stage) <= _loop_count(before, stage):
        return stage
    inside = effects(stage.block)
    contended = {
        name
        for name in combined
        if any(owned_axis(inside.accesses(name), axis.var, inside) is None for axis in axes)
    }
    return rewritten(contended) if contended else stage


def _loop_count(axes: tuple[Axis, ...], stage: Stage) -> int:
    """An axis of owners does not count: it partitions a loop that is still sequential."""
    return len({axis.var for axis in axes} & {loop.var for loop in loops_in(stage.block)})


def _combined_buffers(stage: Stage) -> set[str]:
    """Those that are only ever updated in one way, and read for nothing else."""
    inside = effects(stage.block)
    stores = [step for step in walk_block(stage.block) if isinstance(step, Store)]
    found = set()
    for name in inside.stores:
        updates = [_as_atomic(store) for store in stores if store.buffer == name]
        combiners = {update and update.combiner for update in updates}
        if len(combiners) == 1 and None not in combiners and len(inside.loads.get(name, ())) == len(updates):
            found.add(name)
    return found


def _as_atomic(store: Store) -> Atomic | None:
    if store.value.dtype.bits < 32:
        return None
    old = Load(store.buffer, store.indices, store.value.dtype)
    match store.value:
        case Apply("add" | "max" | "min" as combiner, (a, b)) if old in (a, b):
            return Atomic(store.buffer, store.indices, b if a == old else a, combiner)
        case Apply("sub", (a, b)) if a == old:
            return Atomic(store.buffer, store.indices, call("neg", b), "add")
    return None
