"""Data layout for lanes: rows that are passed over many times are worked on in a private copy.

    for b: for s: for n: y[b, n] = f(y[b, n], y[b, g(s, n)])
becomes
    for b:
        for n: row[n] = y[b, n]
        for s: for n: row[n] = f(row[n], row[g(s, n)])
        for n: y[b, n] = row[n]

Vectorised over `b`, the copy has its lanes side by side, so only the first and last pass gather or scatter.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opkiln.ir.expressions import TINY_TRIP, ZERO, Const, Expr, Load
from opkiln.loops.buffers import Buffer, Home
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects, overwrites
from opkiln.loops.scatter import GridAxis
from opkiln.loops.steps import Block, Loop, Store, blocks, is_tiny, loops_in, nested, reindex, rename_buffers


def with_own_rows(block: Block, axes: Sequence[GridAxis], context: PlanContext) -> Block | None:
    """For a nest whose grid is its outermost loop."""
    match block:
        case (Loop() as loop,) if [axis.var for axis in axes] == [loop.var] and not loop.granule:
            own = loop
        case _:
            return None
    for name in effects(block).stores:
        if _is_reworked(buffer := context.buffers[name], loop):
            own = _with_copy(own, buffer, context)
    return None if own is loop else (own,)


def _is_reworked(buffer: Buffer, loop: Loop) -> bool:
    """The loop has a pass over the whole row anyway, and stores into it from deeper than that."""
    accesses = effects([loop]).accesses(buffer.name)
    if buffer.home is Home.PRIVATE or not all(indices[:1] == (loop.var,) for indices in accesses):
        return False
    long = [size for size in buffer.shape[1:] if not (isinstance(size, Const) and size.value <= TINY_TRIP)]
    passes = {(inner.start, inner.stop) for inner in loops_in(loop.body)}
    is_deep = max(_depths(loop.body, buffer.name)) > len(long) > 0
    return is_deep and all((ZERO, size) in passes for size in long)


def _depths(block: Block, name: str) -> Iterator[int]:
    for step in block:
        yield from [0] if isinstance(step, Store) and step.buffer == name else ()
        for inner in blocks(step):
            yield from (
                depth + (isinstance(step, Loop) and not is_tiny(step)) for depth in _depths(inner, name)
            )


def _with_copy(loop: Loop, buffer: Buffer, context: PlanContext) -> Loop:
    row = context.new_private(buffer.name, buffer.dtype, buffer.shape[1:]).name

    def copy(is_in: bool) -> Block:
        indices = tuple(context.fresh.var("i") for _ in buffer.shape[1:])
        places: list[tuple[str, tuple[Expr, ...]]] = [(row, indices), (buffer.name, (loop.var, *indices))]
        target, source = places if is_in else reversed(places)
        axes = ((index, ZERO, size) for index, size in zip(indices, buffer.shape[1:], strict=True))
        return nested(axes, (Store(*target, Load(*source, buffer.dtype)),))

    body = rename_buffers(reindex(loop.body, buffer.name, lambda indices: indices[1:]), {buffer.name: row})
    first_use = next(step for step in body if row in effects([step]).buffers)
    copy_in = () if overwrites((first_use,), row, buffer.shape[1:]) else copy(True)
    return replace(loop, body=(*copy_in, *body, *copy(False)), private=(*loop.private, row))
