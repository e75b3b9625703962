"""Where a nest polls for an interrupt.

Loops charge their estimated cycles to a budget, and poll when it runs out:

    for t in range(steps):          for t in range(steps):      # charged by the iteration
        for i in range(N):     ->       charge(3 * N)
            u[i] = u[i] * x[i]          for i in range(N):      # a pass: charged once, on entry
                                            u[i] = u[i] * x[i]

A *pass* is a loop, with those inside it, whose iterations are no more than the elements of one tensor.
Nothing is added inside a pass, so hot loops stay as they are. The driver polls between tasks, which covers
the loops of the grid, and the passes directly inside them whose lengths it knows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import ceil, prod

from opkiln.backends.cpu.choose.cost import is_long_chain, scalar_cost
from opkiln.backends.cpu.schedule.plan import Nest
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import maximum, minus, plus, product
from opkiln.ir.expressions import ONE, Apply, Const, Expr, Var
from opkiln.ir.traverse import free_vars, loads, substitute
from opkiln.loops.effects import effects
from opkiln.loops.steps import Block, Declare, If, Loop, Multiply, Step, blocks, is_tiny, loops_in, walk_block
from opkiln.spec.dtypes import DType

_FEW_ITERATIONS = 2**16  # a loop of no more, with those inside it, is over too soon to matter
_TILE_ITERATIONS = 64  # that a pass may spend on each element
_LONG_BLOCK = 256  # terms, beside which a charge costs nothing
_TILE_CYCLES = 2**13  # of a product's micro-kernels


@dataclass
class Polls:
    """The cycles that loops are charged, by the `id` of the loop."""

    on_entry: dict[int, Expr] = field(default_factory=dict)
    per_iteration: dict[int, int] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.on_entry or self.per_iteration)


def place_polls(nest: Nest, is_divisible: bool) -> Polls:
    """Unless the grid `is_divisible`, a task may be all of it."""
    placer = _Placer(nest, is_divisible)
    placer.place(nest.block, in_driver=True)
    return placer.polls


class _Placer:
    def __init__(self, nest: Nest, is_divisible: bool) -> None:
        self.polls = Polls()
        self._grid = {axis.begin for axis in nest.grid if is_divisible}
        self._tiles = {var for shape in nest.products for var in shape.tiling.sizes}
        self._tiles |= {loop.var for loop in loops_in(nest.block) if _multiplies(loop)}
        inside = effects(nest.block)
        self._locals = inside.written | {
            var for loop in loops_in(nest.block) for var in (loop.var, loop.first, loop.span)
        }
        self._definitions: dict[Var, Expr] = {}
        self._lengths: dict[int, Expr | None] = {}
        for step in walk_block(nest.block):
            if (
                isinstance(step, Declare)
                and step.var.dtype is DType.INT64
                and step.var not in inside.assigned
            ):
                self._definitions[step.var] = self._resolved(step.value)

    def place(self, block: Block, in_driver: bool) -> None:
        """`in_driver` says that only loops of the grid are around `block`."""
        for step in block:
            if not isinstance(step, Loop):
                for inner in blocks(step):
                    self.place(inner, in_driver)
            elif self._is_brief(step):
                continue
            elif (in_driver and self._is_grid(step)) or self._is_within_tile(step):
                self.place(step.body, in_driver)
            elif _multiplies(step):
                self.polls.per_iteration[id(step)] = _TILE_CYCLES
                self.place(step.body, in_driver)
            elif not self._is_pass(step) or self._sums_in_blocks(step):
                self.polls.per_iteration[id(step)] = self._fixed_cycles(step.body)
                self.place(step.body, in_driver=False)
            elif not (in_driver and self._length(step)):
                length = self._length(step) or minus(step.stop, step.start)
                self.polls.on_entry[id(step)] = product([maximum(length, 0), self._unit_cycles(step)])

    def _is_grid(self, loop: Loop) -> bool:
        """Or a loop over the tiles of one of its strips, or over the rows of one of its tiles."""
        return not self._grid.isdisjoint(free_vars(self._resolved(loop.start)))

    def _is_within_tile(self, loop: Loop) -> bool:
        """Of a product, or within one block of its terms."""
        bounds = [self._resolved(loop.start), self._resolved(loop.stop)]
        uses_tiles = any(free_vars(bound) & self._tiles for bound in bounds)
        return uses_tiles and not _multiplies(loop) and not any(any(loads(bound)) for bound in bounds)

    def _sums_in_blocks(self, loop: Loop) -> bool:
        """Over part of a long axis, or a length from data. A broadcast axis may be longer than memory."""
        has_blocks = (Polynomial.of(loop.step).constant or 1) >= _LONG_BLOCK
        is_whole_axis = self._length(loop) and self._locals.isdisjoint(free_vars(self._resolved(loop.start)))
        return has_blocks and not is_whole_axis and all(map(self._is_brief, _outermost_loops(loop.body)))

    def _resolved(self, expr: Expr) -> Expr:
        return substitute(expr, self._definitions)

    def _length(self, loop: Loop) -> Expr | None:
        """A bound on `stop - start` that sizes and attrs decide; a constant if there is one."""
        if id(loop) not in self._lengths:
            self._lengths[id(loop)] = self._least_length(loop)
        return self._lengths[id(loop)]

    def _least_length(self, loop: Loop) -> Expr | None:
        lengths = [
            minus(stop, start)
            for stop in _operands_of("min", self._resolved(loop.stop))
            for start in _operands_of("max", self._resolved(loop.start))
        ]
        known = [
            each for each in lengths if self._locals.isdisjoint(free_vars(each)) and not any(loads(each))
        ]
        return min(known, key=lambda length: not isinstance(length, Const), default=None)

    def _trips(self, loop: Loop) -> int | None:
        length = self._length(loop)
        return ceil(max(length.value, 1) / _stride(loop)) if isinstance(length, Const) else None

    def _is_brief(self, loop: Loop) -> bool:
        return all(
            prod(self._trips(each) or _FEW_ITERATIONS + 1 for each in chain) <= _FEW_ITERATIONS
            for chain in _chains(loop)
        )

    def _is_pass(self, loop: Loop) -> bool:
        for chain in _chains(loop):
            innermost = chain[-1]
            if is_long_chain(innermost) and not innermost.vector and not self._trips(innermost):
                return False  # even one pass may take many seconds
            if not all(map(self._length, chain[1:])):
                return False
            inside = effects(innermost.body)
            accesses = (indices for name in inside.buffers for indices in inside.accesses(name))
            outside_window = [each for each in chain if not is_tiny(each)]
            if not any(self._covers(at, loops) for at in accesses for loops in (chain, outside_window)):
                return False
        return True

    def _covers(self, indices: Sequence[Expr], chain: Sequence[Loop]) -> bool:
        """Whether the loops reach another element at nearly every iteration."""
        subscripts = [Polynomial.of(self._resolved(index)) for index in indices]
        steps_taken, covered, repeats = set[tuple[int, Polynomial]](), set[Var](), 1
        for loop in reversed(chain):
            steps = {
                (axis, parts[0])
                for axis, subscript in enumerate(subscripts)
                for var in (loop.var, loop.first)
                if (parts := subscript.linear_in(var)) and parts[0].terms
            }
            if steps - steps_taken or loop.var in covered:
                steps_taken |= steps
                # A loop over strips is covered by the loop within a strip.
                starts = _operands_of("max", self._resolved(loop.start))
                covered |= {var for start in starts for var in free_vars(start) if self._trips(loop)}
            else:
                repeats *= self._trips(loop) or _TILE_ITERATIONS + 1
        return repeats <= _TILE_ITERATIONS

    def _unit_cycles(self, loop: Loop) -> Expr:
        """Of a pass, for each unit of its length."""
        stride, total = _stride(loop), Polynomial.of(self._fixed_cycles(loop.body))
        for inner in _outermost_loops(loop.body):
            if not self._is_brief(inner):
                total += Polynomial.of(self._unit_cycles(inner)) * maximum(self._length(inner) or ONE, 0)
        return plus(total - total.offset, ceil(total.offset / stride))

    def _fixed_cycles(self, block: Block) -> int:
        """Of the steps that are in no loop of their own, or in a brief one."""
        return 1 + ceil(sum(map(self._step_cycles, block)))

    def _step_cycles(self, step: Step) -> float:
        if isinstance(step, Loop):
            return (self._trips(step) or 1) * self._fixed_cycles(step.body) if self._is_brief(step) else 1
        if isinstance(step, If) and not step.is_rare:
            return self._fixed_cycles(step.then + step.otherwise)
        return scalar_cost(step)


def _multiplies(loop: Loop) -> bool:
    return any(isinstance(step, Multiply) for step in walk_block(loop.body))


def _stride(loop: Loop) -> int:
    return (Polynomial.of(loop.step).constant or 1) * (loop.vector.lanes if loop.vector else 1)


def _operands_of(function: str, expr: Expr) -> list[Expr]:
    if isinstance(expr, Apply) and expr.function == function:
        return [expr, *(each for operand in expr.operands for each in _operands_of(function, operand))]
    return [expr]


def _outermost_loops(block: Block) -> Iterator[Loop]:
    for step in block:
        if isinstance(step, Loop):
            yield step
        else:
            yield from (loop for inner in blocks(step) for loop in _outermost_loops(inner))


def _chains(loop: Loop) -> list[tuple[Loop, ...]]:
    """From `loop` to each innermost loop."""
    return [(loop, *chain) for inner in _outermost_loops(loop.body) for chain in _chains(inner)] or [(loop,)]
