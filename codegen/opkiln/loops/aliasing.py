"""Which inputs can be the very array that an output is written to."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from opkiln.ir.program import Program
from opkiln.loops.context import PlanContext
from opkiln.loops.dead import remove_dead_steps
from opkiln.loops.effects import effects, owned_axis
from opkiln.loops.stage import Stage
from opkiln.loops.steps import Block, If, Loop, Step, Store, rename_buffers, transform_block


def shareable(program: Program, is_safe: Callable[[str, str], bool]) -> dict[str, frozenset[str]]:
    """For each output, the inputs of its dtype and shape that `is_safe` lets share its buffer."""
    signature, tensors = program.signature, program.tensors
    updated = {port.updates for port in signature.outputs}
    return {
        output.name: frozenset(
            port.name
            for port in signature.inputs
            if port.name not in updated
            and (tensors[port.name].dtype, tensors[port.name].shape)
            == (tensors[output.name].dtype, tensors[output.name].shape)
            and is_safe(port.name, output.updates or output.name)
        )
        for output in signature.outputs
    }


def update_in_place(stages: list[Stage], context: PlanContext) -> list[Stage]:
    """An output that later passes read goes straight into the input that it updates, if that is dead.

    Fusion has already removed the other copies of that kind.
    """
    for port in context.program.signature.outputs:
        new, old = port.name, port.updates
        users = [stage for stage in stages if new in effects(stage.block).buffers]
        # A tiled product has the strides of its operands in its steps.
        if not old or len(users) < 2 or any(stage.is_fixed for stage in users):
            continue
        drop_copy = partial(_unless_stores, old)
        lean = [
            replace(s, block=remove_dead_steps(transform_block(s.block, drop_copy)))
            if old in effects(s.block).stores
            else s
            for s in stages
        ]
        if may_share(tuple(step for stage in lean for step in stage.block), old, new):
            stages = [
                replace(stage, block=rename_buffers(stage.block, {new: old})) for stage in lean if stage.block
            ]
            del context.buffers[new]
    return stages


def _unless_stores(buffer: str, step: Step) -> list[Step]:
    return [] if isinstance(step, Store) and step.buffer == buffer else [step]


def may_share(block: Block, source: str, target: str) -> bool:
    """Whether each element of `source` is read for the last time before that of `target` is written."""
    touched = [effects([step]) for step in block]
    writers = [position for position, step in enumerate(touched) if target in step.stores]
    if not writers:
        return True
    if any(step.can_fail for step in touched[writers[0] :]):
        return False
    if any(source in step.loads for step in touched[writers[0] + 1 :]):
        return False
    step, inside = block[writers[0]], touched[writers[0]]
    if source not in inside.loads or isinstance(step, Store):
        return True
    if isinstance(step, Loop):
        accesses = inside.accesses(source) + inside.accesses(target)
        return owned_axis(accesses, step.var, inside) is not None and may_share(step.body, source, target)
    return isinstance(step, If) and may_share(step.then + step.otherwise, source, target)
