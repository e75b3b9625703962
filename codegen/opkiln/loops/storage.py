"""Buffer assignment. Loops work in place where they can, and a failed call changes no input.

    new = table; for n: check(index[n]); new[index[n]] += x[n]
becomes
    for n: check(index[n])
    for n: table[index[n]] += x[n]
"""

from collections.abc import Sequence
from dataclasses import replace

from opkiln.ir import statements as ir
from opkiln.ir.construct import constant
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, ZERO, Expr, Load, Var
from opkiln.ir.names import spelling
from opkiln.loops.buffers import Buffer, Home
from opkiln.loops.context import PlanContext
from opkiln.loops.dead import remove_dead_steps
from opkiln.loops.effects import effects, overwrites
from opkiln.loops.stage import Origin, Stage
from opkiln.loops.steps import (
    BATCH_RUN,
    Argument,
    Block,
    Call,
    Multiply,
    Operand,
    Prefetch,
    Step,
    Store,
    nested,
    rename_buffers,
    transform_block,
    walk_block,
)


def initial_buffers(context: PlanContext) -> None:
    """Every tensor starts with a buffer of its own. `assign_storage` decides which of them to share."""
    signature = context.program.signature
    updated = {port.updates for port in signature.outputs}
    ports = {port.name for port in (*signature.inputs, *signature.outputs) if not port.updates}
    for name, tensor in context.tensors.items():
        home = Home.PORT if name in ports else Home.SHARED
        context.buffers[name] = Buffer(
            name, tensor.dtype, tensor.shape, home, name in updated, tensor.is_packed
        )


def assign_storage(stages: Sequence[Stage], context: PlanContext) -> list[Stage]:
    updates = {port.name: port.updates for port in context.program.signature.outputs if port.updates}
    reused = _reused_buffers(stages, context)
    in_place = {name: updates[name] for name in updates if _origin(name, reused) == updates[name]}
    writes_input = [any(reused.get(c.tensor) in in_place.values() for c in s.carried) for s in stages]
    first = [*writes_input, True].index(True)
    prechecks = [] if context.is_callee else _prechecks(stages[first:])
    if prechecks is None:
        in_place, prechecks = {}, []
    # Only the input that an output updates can lend that output its memory.
    reused = {
        new: old
        for new, old in reused.items()
        if old in in_place.values() or not context.buffers[old].is_updated
    }
    names = _buffer_names(reused, in_place)

    result: list[Stage] = []
    for position, stage in enumerate(stages):
        if position == first:
            result += prechecks
        for carried in stage.carried:
            is_filled = carried.overwrites or _is_overwritten(carried.tensor, stage, context)
            if carried.tensor not in reused and not is_filled:
                result.append(_fill(carried.tensor, carried.initial, context))
        result.append(stage)
    # Fusion turns these copies into plain stores, unless something still needs the old values.
    result += (_fill(old, new, context) for new, old in updates.items() if new not in in_place)
    for name, buffer in names.items():
        if name != buffer:
            del context.buffers[name]
    return [replace(stage, block=rename_buffers(stage.block, names)) for stage in result]


def _reused_buffers(stages: Sequence[Stage], context: PlanContext) -> dict[str, str]:
    """For each loop target that can continue in the memory of its initial value, that value."""
    reused: dict[str, str] = {}
    needed = set(context.results)
    for stage in reversed(stages):
        needed |= effects(stage.block).loads.keys()
        for carried in stage.carried:
            if carried.initial is None:
                continue
            old = context.buffers[carried.initial]
            is_free = carried.initial not in needed and (old.home is Home.SHARED or old.is_updated)
            if (
                is_free
                and old.dtype is context.buffers[carried.tensor].dtype
                and _is_same_shape(carried, context)
            ):
                reused[carried.tensor] = carried.initial
            needed.add(carried.initial)
    return reused


def _is_same_shape(carried: ir.Carried, context: PlanContext) -> bool:
    return context.buffers[carried.tensor].shape == context.buffers[carried.initial or ""].shape


def _origin(name: str, reused: dict[str, str]) -> str:
    while name in reused:
        name = reused[name]
    return name


def _buffer_names(reused: dict[str, str], in_place: dict[str, str]) -> dict[str, str]:
    """A chain of values lives in the buffer of its last one, or in the input that it updates."""
    names = {}
    for last in reused.keys() - reused.values():
        name = last
        names[name] = in_place.get(last, last)
        while name in reused:
            name = reused[name]
            names[name] = names[last]
    return names


def _is_overwritten(name: str, stage: Stage, context: PlanContext) -> bool:
    extents = [BATCH_RUN if size == BATCH_SIZE else size for size in context.buffers[name].shape]
    return overwrites(stage.block, name, extents)


def _fill(target: str, source: str | None, context: PlanContext) -> Stage:
    buffer = context.buffers[target]
    axes: list[tuple[Var, Expr, Expr]] = [(context.fresh.var("i"), ZERO, size) for size in buffer.shape]
    if buffer.batched:
        axes[0] = (BATCH_INDEX, ZERO, BATCH_RUN)
    indices = tuple(var for var, _, _ in axes)
    value: Expr = constant(0, buffer.dtype)
    if source:
        # A local that was set once can start a loop that runs for each position of `...`.
        value = Load(source, indices[len(indices) - len(context.buffers[source].shape) :], buffer.dtype)
    return Stage(
        nested(axes, (Store(target, indices, value),)),
        (Origin(target, f"{spelling(target)} = {spelling(source) if source else 0}"),),
    )


def _prechecks(stages: Sequence[Stage]) -> list[Stage] | None:
    """The stages' tests by themselves, to run before the first write; None if they need what is written."""
    written = {name for stage in stages for name in effects(stage.block).stores}
    tests = [_tests_only(stage.block) for stage in stages]
    if any(isinstance(step, Call) for block in tests for step in walk_block(block)) or any(
        any(isinstance(step, Multiply) for step in walk_block(stage.block)) and block
        for stage, block in zip(stages, tests, strict=True)
    ):
        return None
    if any(effects(block).loads.keys() & written for block in tests):
        return None
    origin = Origin("", "the tests of what follows, before any input is changed")
    return [Stage(block, (origin,)) for block in tests if block]


def _tests_only(block: Block) -> Block:
    def is_write(step: Step) -> bool:
        is_sure_call = isinstance(step, Call) and not step.can_fail
        return is_sure_call or isinstance(step, Store | Prefetch | Operand | Multiply | Argument)

    return remove_dead_steps(transform_block(block, lambda step: [] if is_write(step) else [step]))
