"""Which inputs can be the very array that an output is written to."""

from opkiln.schedule.effects import effects, owned_axis
from opkiln.schedule.steps import Block, If, Loop, Store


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
