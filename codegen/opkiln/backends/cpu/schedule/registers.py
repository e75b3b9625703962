"""Interchanges, packs and register-tiles each vectorised loop.

    for i: for j, 8 lanes: y[i, j] = sum(abs(a[i, k] - b[j, k]) for k)
becomes
    for strip of j:
        packed[k, j] = b[j, k]
        for i, 4 at a time: for j, 8 lanes, 2 at a time: y[i, j] = sum(abs(a[i, k] - packed[k, j]) for k)
"""

from dataclasses import replace

from opkiln.backends.cpu.choose import cost, unrolling
from opkiln.backends.cpu.schedule.lanes import Lanes, Pattern
from opkiln.backends.cpu.schedule.packing import can_pack, pack_strips, reused_loads
from opkiln.backends.cpu.schedule.vectorise import can_interchange
from opkiln.ir.construct import integer, minus
from opkiln.ir.traverse import free_vars
from opkiln.loops.buffers import Home
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import breaks, effects, is_independent
from opkiln.loops.steps import (
    Accumulate,
    Block,
    If,
    Loop,
    Prefetch,
    Step,
    is_tiny,
    known_length,
    loops_in,
    map_blocks,
    own_expressions,
    own_loads,
    reindex,
    transform_block,
    walk_block,
)
from opkiln.target.isa import InstructionSet


def shape_vector_loops(block: Block, isa: InstructionSet, context: PlanContext) -> Block:
    def visit(step: Step) -> Step:
        chain: list[Loop] = []
        inner: Step = step
        while isinstance(inner, Loop) and not inner.vector and can_interchange(inner):
            chain.append(inner)
            inner = inner.body[0]
        if isinstance(inner, Loop) and inner.vector:
            return _shape(chain, inner, isa, context)
        return map_blocks(step, lambda body: tuple(map(visit, body)))

    return tuple(map(visit, block))


def give_lanes_buffers(block: Block, context: PlanContext) -> Block:
    """The least that vector loops need, where they are not worth shaping."""

    def visit(step: Step) -> list[Step]:
        if not (isinstance(step, Loop) and step.vector):
            return [step]
        return [_privatise(replace(step, body=_without_varying_prefetches(step)), context)]

    return transform_block(block, visit)


def _shape(around: list[Loop], loop: Loop, isa: InstructionSet, context: PlanContext) -> Step:
    assert loop.vector
    lanes, name = loop.vector.lanes, loop.var.name
    loop = replace(loop, body=_without_varying_prefetches(loop))
    if not is_independent(loop):
        # The order of a reduction's terms is fixed by its place in the nest.
        return _wrap(
            around, _privatise(_unrolled(loop, unrolling.copies_of_reduction(loop), context), context)
        )

    long = tuple(outer for outer in around if outer.var not in context.short_loops)
    uses = [use for use in reused_loads(loop, long) if can_pack(use, context)]
    uses = uses if uses and context.wants("pack", name) else []
    needed = [
        part
        for use in uses
        for other in use.repeats
        if other not in around
        for part in own_expressions(other)
    ]
    packed_vars = {var for part in (*needed, *(use.load for use in uses)) for var in free_vars(part)}
    sharing = [
        outer for outer in around if uses and outer.var not in packed_vars and _can_sink(outer, around, loop)
    ]
    rows = unrolling.jammed_rows(isa)
    jammed, streams = _jam_inner_loops(loop, rows), not uses and _streams_rows(loop, context)
    # The legal register tiles, best first.
    tiles = {
        "jam-outer": bool(sharing) and _can_jam(sharing[-1], loop.body),
        "jam-inner": jammed != loop,
        "gathered-rows": streams and _gathers(loop),
        "whole-row": streams and bool(unrolling.vectors_in_short_row(loop)),
        "in-cache": streams,
        "none": True,
    }
    legal = [tile for tile, is_legal in tiles.items() if is_legal]
    match context.decide("register-tile", name, legal, legal[0]):
        case "jam-outer":
            sharing[-1] = replace(sharing[-1], copies=context.decide("jam", name, (2, 3, rows), rows))
            loop = _unrolled(loop, unrolling.copies_inside_jammed(loop), context)
        case "jam-inner":
            loop = _unrolled(jammed, unrolling.copies_around_jammed(loop), context)
        case "gathered-rows":
            loop = _gather_in_registers(loop)
        case "whole-row":
            loop = replace(loop, copies=unrolling.vectors_in_short_row(loop))
        case "in-cache":
            loop = _tile_for_cache(loop, isa)
        case _:
            loop = _unrolled(loop, unrolling.copies_of_map(loop), context)
    loop = _privatise(loop, context)
    if not uses:
        return _wrap(around, loop)
    width = lanes * loop.copies * context.decide("strip", name, (1, 2, 4, 8), unrolling.STRIP_TILES)
    strips = pack_strips(loop, sharing, uses, width, context)
    return _wrap([outer for outer in around if outer.var not in {shared.var for shared in sharing}], strips)


def _unrolled(loop: Loop, default: int, context: PlanContext) -> Loop:
    """Copies cannot leave a nest of loops one by one, nor keep the positions of a search apart."""
    steps = list(walk_block(loop.body))
    is_search = any(isinstance(s, Accumulate) and s.position for s in steps) and not is_independent(loop)
    left = [inner for inner in loops_in(loop.body) if breaks(inner.body)]
    if is_search or left != Lanes(loop).left_lane_by_lane():
        return replace(loop, copies=1)
    default = min(default, 2) if left else default  # more would wait longer for their last lane
    if loop.vector and (length := known_length(loop)):
        default = min(default, max(length // loop.vector.lanes, 1))
    return replace(loop, copies=context.decide("unroll", loop.var.name, (1, 2, 3, 4), default))


def _wrap(around: list[Loop], inner: Loop) -> Loop:
    for outer in reversed(around):
        inner = replace(outer, body=(inner,))
    return inner


def _can_sink(outer: Loop, around: list[Loop], loop: Loop) -> bool:
    """Whether no bound ties `outer` to the loops that it would pass."""
    loops = [*around, loop]
    indices = {other.var for other in loops}
    is_rectangular = not any(
        free_vars(bound) & indices for other in loops for bound in own_expressions(other)
    )
    return is_rectangular and is_independent(outer, around[0])


def _can_jam(candidate: Loop, body: Block) -> bool:
    """Whether several iterations of `candidate` can go through the loops in `body` together."""
    inner = loops_in(body)
    changing = effects([candidate])
    is_fixed = all(not changing.changes(bound) for other in inner for bound in own_expressions(other))
    return (
        bool(inner) and is_fixed and not changing.private and not any(breaks(other.body) for other in inner)
    )


def _jam_inner_loops(loop: Loop, rows: int) -> Loop:
    """Unrolls a loop around an innermost one, where its iterations share that one's loads."""
    lanes = Lanes(loop)

    def jam(step: Step) -> list[Step]:
        if not isinstance(step, Loop) or any(loops_in(inner.body) for inner in loops_in(step.body)):
            return [step]
        reads = [
            load for inner in loops_in(step.body) for s in walk_block(inner.body) for load in own_loads(s)
        ]
        shares = any(lanes.varies(load) and step.var not in free_vars(load) for load in reads)
        # Copies add their terms in order only where no filter stands between them.
        is_filtered = any(effects([s]).accumulated for s in step.body if isinstance(s, If))
        if is_filtered or not (shares and _can_jam(step, step.body) and is_independent(step, reducing=True)):
            return [step]
        return [replace(step, copies=int(cost.trips(step, {})) if is_tiny(step) else rows)]

    return replace(loop, body=transform_block(loop.body, jam))


def _gathers(loop: Loop) -> bool:
    return any(isinstance(step, Prefetch) for inner in loops_in(loop.body) for step in inner.body)


def _gather_in_registers(loop: Loop) -> Loop:
    """Scattered rows wait on memory. The fewer instructions a row takes, the more rows are under way."""
    inside = effects(loop.body)

    def this_piece(step: Step) -> list[Step]:
        if isinstance(step, Prefetch) and all(at[-1] == loop.var for at in inside.accesses(step.buffer)):
            return [Prefetch(step.buffer, (*step.indices[:-1], loop.first), loop.span)]
        return [step]

    return replace(
        loop, body=transform_block(loop.body, this_piece), copies=unrolling.HELD_VECTORS, halves=True
    )


def _tile_for_cache(loop: Loop, isa: InstructionSet) -> Loop:
    def unroll(step: Step) -> list[Step]:
        is_simple = isinstance(step, Loop) and not any(isinstance(s, If | Loop) for s in step.body)
        if isinstance(step, Loop) and is_simple and is_independent(step, reducing=True):
            return [replace(step, copies=unrolling.ROWS_AT_ONCE)]
        return [step]

    copies = unrolling.vectors_in_cache(loop, isa)
    return replace(loop, body=transform_block(loop.body, unroll), copies=copies, is_in_cache=True)


def _streams_rows(loop: Loop, context: PlanContext) -> bool:
    """Whether an inner loop walks down columns, which is best done along whole rows."""
    if effects([loop]).private or any(breaks(inner.body) for inner in loops_in(loop.body)):
        return False
    lanes, windows = Lanes(loop), cost.window_trips((loop,))
    for inner in loops_in(loop.body):
        moving = effects([inner])
        for load in (load for step in walk_block(inner.body) for load in own_loads(step)):
            is_row = lanes.access(load.tensor, load.indices).pattern is Pattern.CONTIGUOUS
            is_row &= context.buffers[load.tensor].home is not Home.PRIVATE
            if is_row and moving.changes(load) and not windows and not unrolling.has_few_rows(inner):
                return True
    return False


def _without_varying_prefetches(loop: Loop) -> Block:
    lanes = Lanes(loop)

    def keep(step: Step) -> list[Step]:
        return [] if isinstance(step, Prefetch) and any(map(lanes.varies, step.indices)) else [step]

    return transform_block(loop.body, keep)


def _privatise(loop: Loop, context: PlanContext) -> Loop:
    """Each lane needs its own copy of a private buffer: they become its last axis."""
    assert loop.vector
    slot = minus(loop.var, loop.first)
    for name in sorted(effects([loop]).private):
        buffer = context.buffers[name]
        context.buffers[name] = replace(
            buffer, shape=(*buffer.shape, integer(loop.vector.lanes * loop.copies))
        )
        loop = replace(loop, body=reindex(loop.body, name, lambda indices: (*indices, slot)))
    return loop
