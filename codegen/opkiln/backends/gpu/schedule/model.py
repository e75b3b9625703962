"""The result of scheduling one program for a GPU.

A *point* is one position of a launch's grid. A thread takes a point by itself, or a *team* takes it together:
a power of two of the threads of one block, as in Kokkos. A thread's loop is vectorised in *chunks*: a few
neighbouring positions, which are its vector *lanes*. Those are within one thread, unlike a warp's.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from opkiln.ir.checks import Guard
from opkiln.ir.construct import ceil_divide, product
from opkiln.ir.expressions import FALSE, TRUE, ZERO, Expr, Var
from opkiln.loops.buffers import Buffer
from opkiln.loops.reasons import Reason
from opkiln.loops.stage import Origin
from opkiln.loops.steps import Block, Loop, Store
from opkiln.spec.dtypes import DType

# `...` is an ordinary axis here. Only the printer knows that a port's strides may jump along it.
BATCH = Var("batch_size.0")
POSITION = Var("batch.0")
# The host folds the axes of `...` into three. Strides are even within a run, and within a plane of runs.
BATCH_RUN, BATCH_RUNS, BATCH_PLANE = Var("batch_run.1"), Var("batch_runs.1"), Var("batch_plane.1")
MAX_TEAM = Var("most_team.0")
HOST_SYMBOLS = (BATCH, BATCH_RUN, BATCH_RUNS, BATCH_PLANE, MAX_TEAM)

# Whether this thread has a point, and has seen no test fail. The others only reach the barriers.
LIVE = Var("live.0", DType.BOOL)
ROUND = Var("round.0")


@dataclass(frozen=True)
class Axis:
    """`extent` is never negative."""

    var: Var
    start: Expr
    extent: Expr


@dataclass(frozen=True)
class Space:
    """Several axes counted as one, in chunks of `width` along the last.

    The lanes of a chunk are neighbours, unless it `is_interleaved`: then those of neighbouring threads are.
    """

    axes: tuple[Axis, ...] = ()
    width: int = 1
    is_interleaved: bool = False

    @property
    def is_in_runs(self) -> bool:
        """Whether the lanes are positions of `...`, so that no chunk may cross from one run to the next."""
        return self.width > 1 and (self.axes[-1].start, self.axes[-1].extent) == (ZERO, BATCH)

    @property
    def counts(self) -> list[Expr]:
        """The digits of a chunk's number have these bases."""
        extents = [axis.extent for axis in self.axes]
        if self.is_in_runs:
            extents[-1:] = [BATCH_RUNS, BATCH_RUN]
        if self.width > 1:
            extents[-1] = ceil_divide(extents[-1], self.width)
        return extents

    @property
    def chunks(self) -> Expr:
        return product(self.counts)

    @property
    def variables(self) -> set[Var]:
        return {axis.var for axis in self.axes}


@dataclass(frozen=True)
class Atomic(Store):
    """Combines `value` into an element that other threads may be changing too."""

    combiner: str


@dataclass(frozen=True)
class Uniform:
    """Steps that every member of a team runs, or that only its leader does."""

    block: Block
    is_leader_only: bool = False


@dataclass(frozen=True)
class Distributed:
    """A loop whose chunks are distributed among the members. With `passes`, none gets more than that many.

    Each position has its own contents of the `private` buffers.
    """

    space: Space
    block: Block
    passes: int | None = None
    private: tuple[str, ...] = ()


@dataclass(frozen=True)
class AllReduce:
    """Runs once for each `ROUND` of a butterfly, in which every member exchanges values with another."""

    block: Block


@dataclass(frozen=True)
class Barrier:
    pass


@dataclass(frozen=True)
class SerialLoop:
    """A sequential loop that the team goes through together. The body of `loop` is not used."""

    loop: Loop
    phases: tuple[Phase, ...]


Phase = Uniform | Distributed | AllReduce | Barrier | SerialLoop


def walk_phases(phases: tuple[Phase, ...]) -> Iterator[Phase]:
    for phase in phases:
        yield phase
        if isinstance(phase, SerialLoop):
            yield from walk_phases(phase.phases)


@dataclass(frozen=True)
class Threads:
    """Each thread runs `block` for one chunk of the grid."""

    block: Block


@dataclass(frozen=True)
class Teams:
    """Each point has `2 ** bits` threads. `registers` are buffers of which each member holds its chunks."""

    phases: tuple[Phase, ...]
    bits: Expr
    registers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Scan:
    """A team scans `along` one row, a tile at a time.

    `opening` assigns `carry`, what comes before the row. `gather` fills the buffer `terms`, which is in
    registers, and `scatter` reads the results from it. No row has more than `chunks`.
    """

    along: Space
    chunks: Expr
    bits: Expr
    combiner: str
    identity: Expr
    carry: Var
    terms: str
    opening: Block
    gather: Block
    scatter: Block


@dataclass(frozen=True)
class Operand:
    """One side of a contraction. `block` assigns `value`, which is zero otherwise."""

    space: Space
    value: Var
    block: Block
    is_along_depth: bool  # its neighbours in memory are those along the summed axes


@dataclass(frozen=True)
class Tiles:
    """A block of threads makes one tile of a contraction, from slices of both operands in shared memory.

    `term` adds the operands' values to `total`, and `finish` is the rest of the statement. Unless it
    `is_product`, operands of zero may not give a term of zero.
    """

    shared: Space
    depth: Space
    rows: Operand
    columns: Operand
    total: Var
    term: Block
    finish: Block
    is_product: bool


@dataclass(frozen=True)
class Launch:
    """One device function. `block` is all that it does, as plain steps, for what it reads and writes.

    `order` has the grid's axes as the spec nests them, which decides the first of several faults.
    `per_thread` are the private buffers that each member of a team needs for itself.
    """

    grid: Space
    form: Threads | Teams | Scan | Tiles
    block: Block
    sources: tuple[Origin, ...]
    order: tuple[Axis, ...] = ()
    per_thread: frozenset[str] = frozenset()
    too_few_tasks: Expr = FALSE  # its threads are too few for its work
    serial_loop: Reason | None = None  # why it has one thread
    spills: Expr = FALSE  # a row does not fit in registers
    condition: Expr = TRUE  # without which a call does not need it


@dataclass(frozen=True)
class Plan:
    """`guards` are tested on the host. Where sizes make it `unfit`, the next plan runs in its place.

    The host works out the `symbols`, of which `derived` are those that passes made up.
    """

    guards: tuple[Guard, ...]
    launches: tuple[Launch, ...]
    buffers: Mapping[str, Buffer]
    symbols: frozenset[Var]
    derived: Mapping[Var, Expr]
    unfit: Expr = FALSE
