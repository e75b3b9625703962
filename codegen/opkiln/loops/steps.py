"""The loop IR. Unlike statements, steps change buffers and variables, and their order matters.

Expressions here hold no `Let`, `Reduce` or `Checked`, and either branch of a `Select` is safe to evaluate.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from operator import is_

from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import Failure
from opkiln.ir.construct import integer
from opkiln.ir.expressions import ENDLESS, ONE, TINY_TRIP, Const, Expr, Load, Reducer, Var
from opkiln.ir.traverse import Rewrite, loads, remembered, substitute, transform
from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType

# The driver walks the outer axes of `...`. A nest sees one evenly strided run of it at a time.
BATCH_RUN = Var("batch_run.0")
BATCH_ORIGIN = Var("batch_origin.0")
# Whether the driver finds the call too large for the cache.
MAY_STREAM = Var("may_stream.0", DType.BOOL)


@dataclass(frozen=True)
class Declare:
    """Makes a variable, which lives to the end of its block."""

    var: Var
    value: Expr


@dataclass(frozen=True)
class Assign:
    var: Var
    value: Expr


@dataclass(frozen=True)
class Store:
    buffer: str
    indices: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True)
class Begin:
    """Declares the result of a reduction, which can be read once the loop that accumulates it has ended."""

    var: Var
    reducer: Reducer
    term: Const  # the identity, which also gives the terms' dtype
    is_contraction: bool = False


@dataclass(frozen=True)
class Accumulate:
    """Terms may be taken in any order. `position` is what an `argmax` or `argmin` returns for this one."""

    var: Var
    value: Expr
    position: Expr | None = None


@dataclass(frozen=True)
class Check:
    condition: Expr
    failure: Failure


@dataclass(frozen=True)
class Prefetch:
    """Asks for `elements` of a buffer from `indices` on, or for one cache line. The place need not exist."""

    buffer: str
    indices: tuple[Expr, ...]
    elements: Expr = ONE


@dataclass(frozen=True)
class Operand:
    """A matrix of the next `Multiply`: its first element, and strides along its own axis and the sum's."""

    side: str
    buffer: str
    indices: tuple[Expr, ...]
    stride: Expr
    depth_stride: Expr


@dataclass(frozen=True)
class Multiply:
    """Sets `result`, in the buffer `tile`, to `left @ right`, or `adds` to it. It packs into `panels`.

    With `runs`, the right operand was packed at build time, and the sum is so many runs of `depth` terms.
    `panels` then holds where each row of the left operand starts, and after those, where each run does.
    """

    library: str
    tiling: str
    tile: str
    panels: str
    rows: Expr
    columns: Expr
    depth: Expr
    adds: Expr
    runs: Expr | None = None


@dataclass(frozen=True)
class Argument:
    """A port of the next `Call`: the part of a buffer, of this `shape`, that starts with `indices`."""

    port: int
    buffer: str
    indices: tuple[Expr, ...]
    shape: tuple[Expr, ...]
    is_written: bool


@dataclass(frozen=True)
class Call:
    """Runs one of the plan's callees, whose last sizes are `indices`."""

    callee: int
    indices: tuple[Expr, ...]
    can_fail: bool


@dataclass(frozen=True)
class If:
    condition: Expr
    then: Block
    otherwise: Block = ()
    is_rare: bool = False  # compiled for size, and left out of estimates


@dataclass(frozen=True)
class Break:
    pass


@dataclass(frozen=True)
class Partial:
    """An accumulator with one value for each lane and copy. `combiner` joins copies."""

    var: Var
    start: Const
    combiner: str


@dataclass(frozen=True)
class Vector:
    """How a loop runs on SIMD lanes.

    Whole vectors of unit stride inside `interior` take a fast path, where `assumed` tests are known.
    `finish` runs once after the loop, and reduces the partials across lanes.
    """

    lanes: int = 0
    interior: tuple[Expr, Expr] | None = None
    assumed: tuple[tuple[Expr, bool], ...] = ()
    modest: frozenset[Expr] = frozenset()  # tests on indices whose sides cannot come near 2**63
    partials: tuple[Partial, ...] = ()
    finish: Block = ()


@dataclass(frozen=True)
class Loop:
    """`step` is positive. Each iteration has its own contents of the `private` buffers.

    `copies` iterations (or vectors) advance together through the loops inside. Their variables are in
    registers, or in the cache where the loop `is_in_cache`. With `halves`, what is left over
    is taken by half as many copies, and then by a quarter.
    """

    var: Var
    start: Expr
    stop: Expr
    body: Block
    step: Expr = ONE
    private: tuple[str, ...] = ()
    vector: Vector | None = None
    copies: int = 1
    is_in_cache: bool = False
    halves: bool = False
    is_known_independent: bool = False
    keeps_apart: bool = False  # within one run of it, no iteration touches what another stores
    is_short: bool = False  # too short for its sums to need compensation
    is_long: bool = False  # although its index is added to an outer one, as a window's is
    location: Location | None = field(default=None, compare=False, repr=False)
    granule: int = 0  # unless 0, iterations depend on each other only within runs of this many

    @property
    def span(self) -> Var:
        """How many values of `var` the copies cover together."""
        return Var(f"{self.var.name}@span")

    @property
    def first(self) -> Var:
        """The value of `var` in the first lane of the first copy."""
        return Var(f"{self.var.name}@")


Step = (
    Declare
    | Assign
    | Store
    | Begin
    | Accumulate
    | Check
    | Prefetch
    | Operand
    | Multiply
    | Argument
    | Call
    | If
    | Break
    | Loop
)
Block = tuple[Step, ...]


def blocks(step: Step) -> tuple[Block, ...]:
    if isinstance(step, Loop):
        return (step.body, step.vector.finish) if step.vector else (step.body,)
    return (step.then, step.otherwise) if isinstance(step, If) else ()


def map_blocks(step: Step, rewrite: Callable[[Block], Block]) -> Step:
    """A step whose blocks stay the same stays itself, and so keeps what is remembered of it."""
    old = blocks(step)
    new = tuple(map(rewrite, old))
    if all(len(a) == len(b) and all(map(is_, a, b)) for a, b in zip(old, new, strict=True)):
        return step
    if isinstance(step, Loop):
        return replace(step, body=new[0], vector=step.vector and replace(step.vector, finish=new[1]))
    assert isinstance(step, If)
    return replace(step, then=new[0], otherwise=new[1])


def walk_block(block: Iterable[Step]) -> Iterator[Step]:
    for step in block:
        yield step
        if isinstance(step, Loop | If):
            yield from _steps_inside(step)


@remembered
def _steps_inside(step: Step) -> tuple[Step, ...]:
    return tuple(inner for block in blocks(step) for inner in walk_block(block))


def loops_in(block: Iterable[Step]) -> list[Loop]:
    return [step for step in walk_block(block) if isinstance(step, Loop)]


def transform_block(block: Block, rewrite: Callable[[Step], Iterable[Step]]) -> Block:
    """Replaces each step by any number of steps, innermost first."""
    rebuilt = (map_blocks(step, lambda inner: transform_block(inner, rewrite)) for step in block)
    return tuple(new for step in rebuilt for new in rewrite(step))


def map_own(step: Step, rewrite: Rewrite) -> Step:
    """Rewrites the step's own expressions, and leaves the steps inside it alone."""
    match step:
        case Declare() | Assign():
            return replace(step, value=rewrite(step.value))
        case Store():
            return replace(step, indices=tuple(map(rewrite, step.indices)), value=rewrite(step.value))
        case Accumulate(var, value, position):
            return Accumulate(var, rewrite(value), position and rewrite(position))
        case Check(condition, failure):
            return Check(rewrite(condition), replace(failure, values=tuple(map(rewrite, failure.values))))
        case Prefetch(buffer, indices, elements):
            return Prefetch(buffer, tuple(map(rewrite, indices)), rewrite(elements))
        case Operand(side, buffer, indices, stride, depth_stride):
            return Operand(side, buffer, tuple(map(rewrite, indices)), rewrite(stride), rewrite(depth_stride))
        case Multiply(library, tiling, tile, panels):
            return Multiply(library, tiling, tile, panels, *map(rewrite, own_expressions(step)))
        case Argument() | Call():
            return replace(step, indices=tuple(map(rewrite, step.indices)))
        case If():
            return replace(step, condition=rewrite(step.condition))
        case Loop():
            return replace(step, start=rewrite(step.start), stop=rewrite(step.stop), step=rewrite(step.step))
        case Begin() | Break():
            return step


def own_expressions(step: Step) -> tuple[Expr, ...]:
    match step:
        case Declare() | Assign():
            return (step.value,)
        case Store():
            return (*step.indices, step.value)
        case Accumulate(_, value, position):
            return (value, position) if position else (value,)
        case Check():
            return (step.condition, *step.failure.values)
        case Prefetch():
            return (*step.indices, step.elements)
        case Operand():
            return (*step.indices, step.stride, step.depth_stride)
        case Multiply():
            return (step.rows, step.columns, step.depth, step.adds, *([step.runs] if step.runs else []))
        case Argument():
            return (*step.indices, *step.shape)
        case Call():
            return step.indices
        case If():
            return (step.condition,)
        case Loop(vector=Vector(interior=(low, high))):
            return (step.start, step.stop, step.step, low, high)
        case Loop():
            return (step.start, step.stop, step.step)
        case Begin() | Break():
            return ()


def own_loads(step: Step) -> Iterator[Load]:
    return (load for expr in own_expressions(step) for load in loads(expr))


def map_expressions(block: Block, rewrite: Rewrite) -> Block:
    return transform_block(block, lambda step: [map_own(step, rewrite)])


def substitute_in(block: Block, values: dict[Var, Expr]) -> Block:
    """Subscripts stay in their canonical form."""

    def canonical(expr: Expr) -> Expr:
        return replace(expr, indices=tuple(map(integer, expr.indices))) if isinstance(expr, Load) else expr

    def rewrite(step: Step) -> list[Step]:
        step = map_own(step, lambda expr: transform(substitute(expr, values), canonical))
        return [replace(step, indices=tuple(map(integer, step.indices))) if isinstance(step, Store) else step]

    return transform_block(block, rewrite)


def rename_buffers(block: Block, names: Mapping[str, str]) -> Block:
    def rename_load(expr: Expr) -> Expr:
        return replace(expr, tensor=names.get(expr.tensor, expr.tensor)) if isinstance(expr, Load) else expr

    def rename(step: Step) -> list[Step]:
        step = map_own(step, lambda expr: transform(expr, rename_load))
        if isinstance(step, Store | Prefetch | Operand | Argument):
            step = replace(step, buffer=names.get(step.buffer, step.buffer))
        return [step]

    return transform_block(block, rename)


def reindex(block: Block, buffer: str, rewrite: Callable[[tuple[Expr, ...]], tuple[Expr, ...]]) -> Block:
    """Changes the subscripts of every access to one buffer."""

    def change_load(expr: Expr) -> Expr:
        if isinstance(expr, Load) and expr.tensor == buffer:
            return replace(expr, indices=rewrite(expr.indices))
        return expr

    def change(step: Step) -> list[Step]:
        step = map_own(step, lambda expr: transform(expr, change_load))
        if isinstance(step, Store | Operand) and step.buffer == buffer:
            return [replace(step, indices=rewrite(step.indices))]
        return [] if isinstance(step, Prefetch) and step.buffer == buffer else [step]

    return transform_block(block, change)


def nested(loops: Iterable[tuple[Var, Expr, Expr]], body: Block) -> Block:
    """`body` inside loops that are given as `(var, start, stop)`, outermost first."""
    for var, start, stop in reversed(list(loops)):
        body = (Loop(var, start, stop, body),)
    return body


def known_length(loop: Loop) -> int | None:
    return None if loop.stop == ENDLESS else (Polynomial.of(loop.stop) - loop.start).constant


def is_tiny(loop: Loop) -> bool:
    length = known_length(loop)
    return length is not None and length <= TINY_TRIP and loop.step == ONE


def is_skeleton(block: Block) -> bool:
    return any(isinstance(step, Call) for step in walk_block(block))
