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
MAX_TEAM, MAX_SHARED_BYTES = Var("most_team.0"), Var("most_shared_bytes.0")
HOST_SYMBOLS = (BATCH, BATCH_RUN, BATCH_RUNS, BATCH_PLANE, MAX_TEAM, MAX_SHARED_BYTES)
BLOCK_BITS = 8  # a block of 256 threads, which every device allows

# Whether this thread has a point, and has seen no test fail. The others only reach the barriers.
LIVE = Var("live.0", DType.BOOL)
ROUND = Var("round.0")

SLICE_BYTES = 64  # of each row of an operand that tensor cores take at a time
_PIPELINE_BYTES, _MOST_STAGES = 64 << 10, 4  # every device with tensor cores has so much shared memory


def is_folded(buffer: Buffer) -> bool:
    """Whether its first axis is `...`, along which it may jump at the end of each run and plane."""
    return buffer.is_strided and buffer.shape[:1] == (BATCH,)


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
class Leave:
    """Ends the loop around it. The team must be a whole block, and all its members must agree."""

    condition: Expr


@dataclass(frozen=True)
class SerialLoop:
    """A sequential loop that the team goes through together. The body of `loop` is not used."""

    loop: Loop
    phases: tuple[Phase, ...]


Phase = Uniform | Distributed | AllReduce | Barrier | Leave | SerialLoop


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
class Linear:
    """A scan of `factor * previous + term`, whose `gather` also fills the buffer `factors`.

    Their products can overflow where the recurrence does not. `in_sequence` then takes `carry` through the
    positions from `start` to `stop` as written, and stores the results from `kept` on.
    """

    factors: str
    start: Var
    kept: Var
    stop: Var
    in_sequence: Block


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
    linear: Linear | None = None


@dataclass(frozen=True)
class Operand:
    """A matrix over `space` and `depth`. `block` assigns `value`, which is zero otherwise.

    On tensor cores it is the sum of so many `parts`.
    """

    space: Space
    depth: Space
    value: Var
    block: Block
    is_along_depth: bool  # its neighbours in memory are those along the summed axes
    parts: int = 1


@dataclass(frozen=True)
class Tiles:
    """A block of threads makes one tile of a contraction, from slices of both operands in shared memory.

    `total` begins as `start`. `term` adds the operands' values to it, for the positions `terms` of their
    depth, and `finish` is the rest of the statement. Unless it `is_product`, operands of zero may not give
    a term of zero. With an `instruction`, tensor cores make the sums.
    """

    shared: Space
    rows: Operand
    columns: Operand
    terms: tuple[Expr, Expr]
    total: Var
    start: Expr
    term: Block
    finish: Block
    is_product: bool
    instruction: str | None = None
    offers_cublas: Expr = FALSE
    shape: tuple[int, int] = (64, 64)

    @property
    def stage_bytes(self) -> int:
        """Of one slice of both operands, for tensor cores."""
        return SLICE_BYTES * (self.shape[0] * self.rows.parts + self.shape[1] * self.columns.parts)

    @property
    def stages(self) -> int:
        return min(_PIPELINE_BYTES // self.stage_bytes, _MOST_STAGES)

    @property
    def shared_bytes(self) -> int:
        """At last it holds the sums."""
        sums = self.shape[0] * self.shape[1] * self.total.dtype.bytes
        return max(self.stages * self.stage_bytes, sums) if self.instruction else 0


@dataclass(frozen=True)
class PairProduct:
    """`value` is the product of a row and a column of two operands, by their numbers."""

    value: Var
    rows: int
    columns: int


@dataclass(frozen=True)
class PairSum:
    """Combines each `term` along the columns into `total`, which `store` writes.

    With an `operand`, each term multiplies a row of that, and there is a total for each of its `features`.
    One that `is_scaled` has terms with the factor `exp(-top)`.
    """

    term: Var
    total: Var
    combiner: str
    start: Expr
    store: Block
    operand: int | None = None
    features: Space = Space()
    is_scaled: bool = False
    parts: int = 1


@dataclass(frozen=True)
class FusedTiles:
    """A block takes some rows of a pairwise tensor through its columns, and keeps each tile in registers.

    `span` assigns the ends of the `live` columns. In each tile come the `products`; then `scores`, which
    assigns the term of `top`, the running maximum; and then `terms`, for those of the `sums`.
    """

    shared: Space
    row: Axis
    column: Axis
    live: tuple[Var, Var]
    span: Block
    row_operands: tuple[Operand, ...]
    column_operands: tuple[Operand, ...]
    products: tuple[PairProduct, ...]
    top: PairSum | None
    scores: Block
    sums: tuple[PairSum, ...]
    terms: Block
    shape: tuple[int, int]
    features: int  # that registers, and for tensor cores shared memory, have room for
    instruction: str | None = None

    @property
    def shared_bytes(self) -> int:
        """The rows' operands, and two stages of the columns'."""
        lines = self.shape[0] * len(self.row_operands) + 2 * self.shape[1] * len(self.column_operands)
        return 2 * self.features * lines if self.instruction else 0


Form = Threads | Teams | Scan | Tiles | FusedTiles


@dataclass(frozen=True)
class Repeat:
    """A loop on the host, around launches."""

    var: Var
    start: Expr
    stop: Expr


@dataclass(frozen=True)
class Launch:
    """One device function. `block` is all that it does, as plain steps, for what it reads and writes.

    `order` has the grid's axes as the spec nests them, which decides the first of several faults.
    `per_thread` are the private buffers that each member of a team needs for itself.
    Neighbouring launches whose `repeats` start alike are inside the same loops.
    """

    grid: Space
    form: Form
    block: Block
    sources: tuple[Origin, ...]
    order: tuple[Axis, ...] = ()
    per_thread: frozenset[str] = frozenset()
    too_few_tasks: Expr = FALSE  # its threads are too few for its work
    serial_loop: Reason | None = None  # why it has one thread
    spills: Expr = FALSE  # a row does not fit in registers, or in shared memory
    condition: Expr = TRUE  # without which a call does not need it
    repeats: tuple[Repeat, ...] = ()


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
