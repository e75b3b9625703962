"""Array contraction and scalar replacement: a workspace shrinks to the part that is alive at once.

    for n: (for d: e[n, d] = exp(x[n, d])); (for d: y[n, d] = e[n, D - 1 - d])
becomes
    for n: (for d: e[d] = exp(x[n, d])); (for d: y[n, d] = e[D - 1 - d])
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from opkiln.ir.construct import constant
from opkiln.ir.expressions import Expr, Load, Var
from opkiln.ir.traverse import replace_all
from opkiln.loops.buffers import Home
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import breaks, effects, owned_axis
from opkiln.loops.stage import Stage
from opkiln.loops.steps import (
    Assign,
    Block,
    Declare,
    Loop,
    Step,
    Store,
    map_blocks,
    map_own,
    reindex,
    transform_block,
)


def shrink_workspaces(stages: Sequence[Stage], context: PlanContext) -> list[Stage]:
    touched = [effects(stage.block).buffers for stage in stages]
    users = Counter(name for names in touched for name in names)
    shrunk = []
    for stage, names in zip(stages, touched, strict=True):
        block = stage.block
        for name in sorted(names):
            is_local = users[name] == 1 and name not in context.program.signature.sizes
            if is_local and context.buffers[name].home is Home.SHARED and not stage.is_fixed:
                block = contract(block, name, context) or block
        shrunk.append(replace(stage, block=block if stage.is_fixed else _promote(block, context)))
    return shrunk


def contract(block: Block, name: str, context: PlanContext) -> Block | None:
    """Drops the axis of the one loop in `block` that uses the buffer, and goes on inside it."""
    positions = [n for n, step in enumerate(block) if name in effects([step]).buffers]
    loop = block[positions[0]]
    if len(positions) > 1 or not isinstance(loop, Loop):
        return None
    inside = effects([loop])
    axis = owned_axis(inside.accesses(name), loop.var, inside)
    if axis is None or inside.accesses(name) != effects(loop.body).accesses(name):
        return None
    buffer = context.buffers[name]
    buffer = replace(buffer, shape=buffer.shape[:axis] + buffer.shape[axis + 1 :], home=Home.PRIVATE)
    context.buffers[name] = buffer
    body = reindex(loop.body, name, lambda indices: indices[:axis] + indices[axis + 1 :])
    if not buffer.shape:
        del context.buffers[name]
        element = Load(name, (), buffer.dtype)
        loop = replace(loop, body=_in_variable(body, element, constant(0, buffer.dtype), context)[0])
    elif deeper := contract(body, name, context):
        loop = replace(loop, body=deeper)
    else:
        loop = replace(loop, body=body, private=(*loop.private, name))
    return (*block[: positions[0]], loop, *block[positions[0] + 1 :])


def _promote(block: Block, context: PlanContext) -> Block:
    """An element that a block writes, and then uses again, is stored once at the end."""
    inside = effects(block)
    for name, stores in [] if breaks(block) else list(inside.stores.items()):
        accesses = inside.accesses(name)
        if len(accesses) == 1 or len(set(accesses)) > 1 or any(map(inside.changes, stores[0])):
            continue
        element = Load(name, stores[0], context.buffers[name].dtype)
        own_stores = [step for step in block if isinstance(step, Store) and step.buffer == name]
        # Without a store that always runs, nothing says that the element exists.
        if own_stores and not _may_load_before_test(block, name):
            block, var = _in_variable(block, element, element, context)
            block = (*block, replace(own_stores[0], value=var))
    return tuple(map_blocks(step, lambda inner: _promote(inner, context)) for step in block)


def _may_load_before_test(block: Block, name: str) -> bool:
    first = next(n for n, step in enumerate(block) if name in effects([step]).buffers)
    return not isinstance(block[first], Store | Declare | Assign) and effects(block[first:]).can_fail


def _in_variable(block: Block, element: Load, initial: Expr, context: PlanContext) -> tuple[Block, Var]:
    var = context.fresh.var(element.tensor, element.dtype)

    def rewrite(step: Step) -> list[Step]:
        step = map_own(step, lambda expr: replace_all(expr, element, var))
        return [
            Assign(var, step.value) if isinstance(step, Store) and step.buffer == element.tensor else step
        ]

    first = next(n for n, step in enumerate(block) if element.tensor in effects([step]).buffers)
    opening = block[first]
    if isinstance(opening, Store) and element.tensor not in effects([opening]).loads:
        return (
            *block[:first],
            Declare(var, opening.value),
            *transform_block(block[first + 1 :], rewrite),
        ), var
    return (*block[:first], Declare(var, initial), *transform_block(block[first:], rewrite)), var
