"""Parallelisation: the outer loops of a nest form a grid, which the driver cuts into tasks for threads.

    for i in range(N): for j in range(D): y[i, j] = x[i, j] + 1
becomes
    for i in range(begin, end): for j in range(begin2, end2): y[i, j] = x[i, j] + 1
"""

from dataclasses import dataclass, replace

from opkiln.backends.cpu.schedule.lanes import Lanes
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import minus, plus
from opkiln.ir.expressions import BATCH_INDEX, ONE, ZERO, Expr, Var
from opkiln.ir.traverse import free_vars
from opkiln.loops.buffers import Buffer, Home
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import effects, is_independent, overwriting_loops
from opkiln.loops.scatter import GridAxis
from opkiln.loops.steps import Block, Loop, is_tiny, known_length, loops_in, substitute_in

MAX_GRID_AXES = 6
# Inside a loop from 0 with a granule and private buffers: the iteration at which a task enters it.
FIRST_IN_TASK = Var("first_in_task.0")

_WIDEST_SHARE = 2048  # a cache tile gains nothing from more elements than these
_UNDIVIDED = 2**60
_WIDE_SHARE = 256  # elements: a share of an axis inside a sequential loop must still fill cache lines


@dataclass(frozen=True)
class Reach:
    """A task touches an axis from `before` past its share's beginning to `after` past its end."""

    grid_axis: Var
    before: int
    after: int


@dataclass(frozen=True)
class Footprint:
    """How a nest uses a port. An axis without a `Reach` may be touched anywhere."""

    buffer: str
    reaches: tuple[Reach | None, ...]
    is_written: bool
    is_overwritten: bool
    wants_unit_stride: bool


def carve_grid(block: Block, context: PlanContext) -> tuple[Block, list[GridAxis]]:
    axes: list[GridAxis] = []

    def carve(body: Block, top: Loop | None, is_outermost: bool) -> Block:
        if len(body) != 1 or not isinstance(loop := body[0], Loop) or len(axes) == MAX_GRID_AXES:
            return body
        if not all(map(context.facts.is_symbolic, (loop.start, loop.stop))):
            return body
        top = top or loop
        if not (loop.granule or is_independent(loop, top)):
            # The driver walks the outer axes of `...`, so a sequential batch makes the whole nest sequential.
            return (
                body
                if loop.var == BATCH_INDEX or loop.private
                else (replace(loop, body=carve(loop.body, top, False)),)
            )
        if (is_tiny(loop) and not loop.is_known_independent) or (axes and _is_short_row(loop)):
            return (replace(loop, body=carve(loop.body, top, is_outermost)),) if not loop.private else body
        begin, end = Var(f"begin.{len(axes)}"), Var(f"end.{len(axes)}")
        axes.append(
            GridAxis(
                loop.var,
                loop.start,
                minus(loop.stop, loop.start),
                begin,
                end,
                loop.granule or (1 if is_outermost else _WIDE_SHARE),
                shares_work=bool(loop.granule),
            )
        )
        inner = _entered_at(loop.body, begin) if loop.private else carve(loop.body, top, is_outermost)
        return (replace(loop, start=plus(loop.start, begin), stop=plus(loop.start, end), body=inner),)

    return _entered_at(carve(block, None, True), ZERO), axes


def _entered_at(block: Block, first: Expr) -> Block:
    return substitute_in(block, {FIRST_IN_TASK: first}) if FIRST_IN_TASK in effects(block).reads else block


def _is_short_row(loop: Loop) -> bool:
    """Left whole, its known length spares the compiler the code for ragged ends."""
    length = known_length(loop)
    return length is not None and length <= _WIDEST_SHARE and not loops_in(loop.body)


def _tiles_of_strip(loop: Loop) -> list[Loop]:
    inner = loops_in(loop.body) if loop.step != ONE else []
    return [tiles for tiles in inner if tiles.vector and tiles.start == loop.var]


def _tile_width(loop: Loop) -> int:
    """A loop over strips can end on any tile, so a few strips still give every thread a share."""
    if tiles := _tiles_of_strip(loop):
        return max(map(_tile_width, tiles))
    return loop.copies * (loop.vector.lanes if loop.vector else 1) * (Polynomial.of(loop.step).constant or 1)


def fit_grid(axes: list[GridAxis], block: Block) -> tuple[GridAxis, ...]:
    """After scheduling: the axes in their loops' order, with shares that fill tiles."""
    fitted: list[GridAxis] = []
    for loop in loops_in(block):
        for axis in axes:
            if axis.begin in free_vars(loop.start) and axis.var not in {done.var for done in fitted}:
                granule = axis.granule if axis.granule > 1 else loop.granule
                granule = max(granule, min(_tile_width(loop), _WIDEST_SHARE))
                shares_work = axis.shares_work or bool(_tiles_of_strip(loop))
                fitted.append(replace(axis, granule=granule, shares_work=shares_work))
    # A loop can be gone once its tests have moved out of it. If it is empty, they still must not run.
    gone = (axis for axis in axes if axis.var not in {done.var for done in fitted})
    return (*fitted, *(axis if axis.rescans else replace(axis, granule=_UNDIVIDED) for axis in gone))


def footprints(
    plain: Block, scheduled: Block, grid: tuple[GridAxis, ...], context: PlanContext
) -> tuple[Footprint, ...]:
    """`plain` is the nest before vectorising, where subscripts still use the grid's own indices."""
    inside = effects(plain)
    contiguous = {
        name for loop in loops_in(scheduled) if loop.vector for name in Lanes(loop).contiguous_buffers()
    }
    found = []
    for name in sorted(inside.buffers):
        buffer = context.buffers[name]
        if buffer.home is not Home.PORT:
            continue
        accesses = inside.accesses(name)
        is_affine = all(len(indices) == len(buffer.shape) for indices in accesses)
        reaches = tuple(
            _reach([indices[axis] for indices in accesses], grid) if is_affine else None
            for axis in range(len(buffer.shape))
        )
        is_written = name in inside.stores
        owned = [reach.grid_axis for reach in reaches if reach and reach.before == reach.after]
        # A copy is written back whole, so no other task may have a part in it.
        is_exclusive = set(owned) == {axis.var for axis in grid} and (
            buffer.batched or not _is_batched(plain)
        )
        can_copy = is_affine and buffer.is_strided and (is_exclusive or not is_written)
        is_overwritten = is_written and _fills(plain, buffer, reaches)
        found.append(Footprint(name, reaches, is_written, is_overwritten, can_copy and name in contiguous))
    return tuple(found)


def _is_batched(block: Block) -> bool:
    return any(loop.var == BATCH_INDEX for loop in loops_in(block))


def _reach(indices: list[Expr], grid: tuple[GridAxis, ...]) -> Reach | None:
    for axis in grid:
        offsets = [(Polynomial.of(index) - axis.var + axis.start).constant for index in indices]
        known = [offset for offset in offsets if offset is not None and abs(offset) < 2**15]
        if len(known) == len(offsets):
            return Reach(axis.var, min(known), max(known))
    return None


def _fills(block: Block, buffer: Buffer, reaches: tuple[Reach | None, ...]) -> bool:
    """Whether a task writes its whole footprint."""
    loops = overwriting_loops(block, buffer.name)
    return loops is not None and all(
        reach or (loop.start, loop.stop) == (ZERO, size)
        for loop, size, reach in zip(loops, buffer.shape, reaches, strict=True)
    )
