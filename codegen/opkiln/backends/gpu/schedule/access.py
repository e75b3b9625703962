"""Access patterns, which decide what neighbouring threads and lanes take."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opkiln.backends.gpu.schedule.model import Atomic, Axis, Space
from opkiln.ir.algebra import Polynomial
from opkiln.ir.expressions import ONE, ZERO, Expr, Var
from opkiln.ir.traverse import free_vars
from opkiln.loops.buffers import Buffers, Home
from opkiln.loops.copies import Copies
from opkiln.loops.effects import effects
from opkiln.loops.steps import Block, Declare, If, Loop, Store, blocks, loops_in, own_loads, walk_block

_CHUNK_BYTES = 16
_MAX_LANES = 8


@dataclass(frozen=True)
class Access:
    """`depth` counts the loops around it."""

    buffer: str
    indices: tuple[Expr, ...]
    depth: int = 0
    is_store: bool = False

    @property
    def variables(self) -> set[Var]:
        return {var for index in self.indices for var in free_vars(index)}

    def runs_along(self, var: Var) -> bool:
        """Whether the next value of `var` is nearby in a row-major array."""
        moving = [index for index in self.indices if index != ZERO]
        return bool(moving) and var in free_vars(moving[-1])


class Lanes:
    """Which of the steps in `block` differ between the lanes of a chunk along `var`."""

    def __init__(self, var: Var, block: Block) -> None:
        self.var, self.block = var, block
        self.repeats = Copies(Loop(var, ZERO, ONE, block)).repeats
        self.declared = effects(block).declared

    def varies(self, expr: Expr) -> bool:
        return self.repeats(Declare(Var(""), expr))

    def is_contiguous(self, indices: tuple[Expr, ...]) -> bool:
        """Whether the lanes take consecutive elements of one row."""
        parts = Polynomial.of(indices[-1]).linear_in(self.var) if indices else None
        return bool(
            parts and parts[0].constant == 1 and not any(map(self.varies, (*indices[:-1], parts[1].expr)))
        )

    def contiguous(self, block: Block | None = None, depth: int = 0) -> Iterator[Access]:
        """The accesses that all the lanes make together, and could make with one instruction."""
        for step in self.block if block is None else block:
            found = [Access(load.tensor, load.indices, depth) for load in own_loads(step)]
            if isinstance(step, Store):
                found.append(Access(step.buffer, step.indices, depth, is_store=True))
            yield from (access for access in found if self.is_contiguous(access.indices))
            if isinstance(step, If | Loop) and not self.repeats(step):
                for inner in blocks(step):
                    yield from self.contiguous(inner, depth + isinstance(step, Loop))


def accesses(block: Block, depth: int = 0) -> Iterator[Access]:
    for step in block:
        yield from (Access(load.tensor, load.indices, depth) for load in own_loads(step))
        if isinstance(step, Store):
            yield Access(step.buffer, step.indices, depth, is_store=True)
        for inner in blocks(step):
            yield from accesses(inner, depth + isinstance(step, Loop))


def coalescing_order(axes: Sequence[Axis], block: Block) -> tuple[Axis, ...]:
    """`axes`, with the one that most accesses run along at the end."""
    found = list(accesses(block))

    def weight(axis: Axis) -> int:
        along = (access for access in found if access.runs_along(axis.var))
        return sum(4**access.depth * len(access.indices) * (1 + access.is_store) for access in along)

    last = max(reversed(axes), key=weight, default=None)
    return tuple(sorted(axes, key=lambda axis: axis is last))


def chunk_width(found: Sequence[Access], buffers: Buffers) -> int:
    """As many lanes as make the widest element of any port a load of 16 bytes."""
    stored = [buffers[access.buffer] for access in found]
    sizes = [buffer.dtype.bytes for buffer in stored if buffer.home is not Home.PRIVATE]
    return min(_CHUNK_BYTES // max(sizes, default=4), _MAX_LANES) if found else 1


def can_vectorise(block: Block) -> bool:
    """Lanes would share a private buffer, and would keep atomic updates from coalescing."""
    return not effects(block).private and not any(isinstance(step, Atomic) for step in walk_block(block))


def thread_space(axes: tuple[Axis, ...], block: Block, buffers: Buffers) -> Space:
    inside = effects(block)
    has_private = any(buffers[name].home is Home.PRIVATE for name in inside.buffers)
    if not axes or has_private or not can_vectorise(block):
        return Space(axes)
    found = list(Lanes(axes[-1].var, block).contiguous())
    if loops_in(block):
        found = [access for access in found if access.depth]
    # A stencil's reads cannot all be aligned, so it is better off with loads that coalesce one by one.
    is_shifted = axes[-1].start == ZERO and any(Polynomial.of(a.indices[-1]).offset for a in found)
    return Space(axes, chunk_width(found, buffers), is_interleaved=is_shifted and not inside.can_fail)
