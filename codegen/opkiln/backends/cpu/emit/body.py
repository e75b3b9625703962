"""Steps as lines of scalar C, with the copies of unrolled loops side by side."""

from collections.abc import Set
from dataclasses import dataclass, field
from itertools import groupby

from opkiln.backends.cpu.emit.polls import Polls
from opkiln.backends.cpu.schedule.lanes import Lanes
from opkiln.emit import lines as c
from opkiln.emit.messages import failure_arguments
from opkiln.emit.printer import C, ScalarPrinter, function_call, prefix, value_type
from opkiln.ir.expressions import ONE, ZERO, Expr, Var
from opkiln.loops.copies import Copies
from opkiln.loops.effects import breaks, effects
from opkiln.loops.steps import (
    Argument,
    Assign,
    Block,
    Break,
    Call,
    Check,
    Declare,
    If,
    Loop,
    Multiply,
    Operand,
    Prefetch,
    Step,
    Store,
    is_tiny,
    loops_in,
)


@dataclass(frozen=True)
class Unrolled:
    copies: Copies
    counter: str


# The unrolled loops around a point whose copies still go through it together.
Pending = tuple[Unrolled, ...]


def charge(cycles: C | int) -> list[c.Line]:
    return [c.Call(function_call("OK_CHARGE", cycles))] if cycles else []


@dataclass
class Body:
    """`mutable` are the variables that are assigned after their declaration."""

    printer: ScalarPrinter
    mutable: Set[Var]
    arrays: set[Var] = field(default_factory=set)
    polls: Polls = field(default_factory=Polls, kw_only=True)

    def block(self, block: Block, pending: Pending = ()) -> list[c.Line]:
        """Steps that the same copies repeat form a run. A variable that outlives its run is an array."""

        link = 0

        def kind(step: Step) -> tuple[Pending, bool, int]:
            nonlocal link
            own, link = link, link + (self.is_slow(step) or breaks((step,)))
            is_delayed = isinstance(step, Store) and isinstance(step.value, Var) and self.delays_stores
            return tuple(unrolled for unrolled in pending if unrolled.copies.repeats(step)), is_delayed, own

        lines: list[c.Line] = []
        done = 0
        with self.printer.names.scope():
            for (opened, *_), steps in groupby(block, kind):
                run = tuple(steps)
                done += len(run)
                if not opened:
                    lines += self.run(run, pending)
                    continue
                later = effects(block[done:])
                declared = (step.var for step in run if isinstance(step, Declare))
                lines += (self._array(var, opened) for var in declared if var in later.reads | later.assigned)
                lines += self.each_copy(run, opened, pending)
        self.arrays -= {step.var for step in block if isinstance(step, Declare)}
        return lines

    def run(self, steps: Block, pending: Pending) -> list[c.Line]:
        return [line for step in steps for line in self.step(step, pending)]

    def step(self, step: Step, pending: Pending) -> list[c.Line]:
        names, scalar = self.printer.names, self.printer.scalar
        match step:
            case Declare(var, value) if var not in self.arrays:
                text = self.value_for(var, value)
                return [
                    c.Variable(self.type_of(var), names.declare(var, var.name), text, var not in self.mutable)
                ]
            case Declare(var, value) | Assign(var, value):
                return [c.Assignment(names[var], self.value_for(var, value))]
            case Store(buffer, indices, value):
                return [c.Assignment(self.printer.element(buffer, indices), scalar(value))]
            case Check(condition, failure):
                return [c.Test(prefix("!", scalar(condition)), failure_arguments(failure, scalar))]
            case Prefetch(buffer, indices, elements) if elements == ONE:
                return [c.Call(function_call("__builtin_prefetch", self.printer.address(buffer, indices)))]
            case Prefetch(buffer, indices, elements):
                row = self.printer.address(buffer, indices)
                return [c.Call(function_call("OK_PREFETCH", row, scalar(elements)))]
            case Operand(side, buffer, indices, stride, depth_stride):
                return [
                    c.Matrix(
                        side, [self.printer.address(buffer, indices), scalar(stride), scalar(depth_stride)]
                    )
                ]
            case Multiply(library, tiling, _, panels, rows, columns, depth, adds, runs):
                function = f"ok_multiply_{library}"
                memory = (f"&{tiling}", names[panels], "result", "left", "&ok_panels" if runs else "right")
                return [
                    c.Call(
                        function_call(function, *memory, *map(scalar, (rows, columns, depth, runs or adds)))
                    )
                ]
            case Argument(port, buffer, indices, shape):
                whole, start = self.printer.buffers[buffer], (*indices, *[ZERO] * len(shape))
                strides = map(whole.stride, range(len(indices), len(start)))
                axes = [scalar(each) for pair in zip(shape, strides, strict=True) for each in pair]
                return [c.Argument(port, self.printer.address(buffer, start), axes)]
            case Call(callee, indices):
                return [c.Invocation(callee, list(map(scalar, indices)))]
            case If(condition, then, otherwise, is_rare):
                test = function_call("SIMD_RARELY", scalar(condition)) if is_rare else scalar(condition)
                return [c.Branch(test, self.block(then, pending), self.block(otherwise, pending))]
            case Break():
                return [c.Leave()]
            case Loop():
                cycles = self.polls.on_entry.get(id(step))
                return [*charge(scalar(cycles) if cycles else 0), *self.loop(step, pending)]
        raise TypeError(f"{step} should have been spelt out")

    def loop(self, loop: Loop, pending: Pending) -> list[c.Line]:
        scalar = self.printer.scalar
        start, stop, step = (
            scalar(loop.start),
            scalar(loop.stop),
            None if loop.step == ONE else scalar(loop.step),
        )
        with self.printer.names.scope():
            name, pending = self.enter(loop, pending)
            body, cycles = self.block(loop.body, pending), self.polls.per_iteration.get(id(loop), 0)
        if step or loop.copies > 1:
            body, cycles = [*charge(cycles * loop.copies), *body], 0
        elif cycles and breaks(loop.body) and not loops_in(loop.body):
            body, cycles = [c.Call(function_call("OK_CHARGE_SOMETIMES", name, cycles)), *body], 0
        return [c.ScalarLoop(name, start, stop, step, loop.copies, is_tiny(loop), body, cycles)]

    def enter(self, loop: Loop, pending: Pending) -> tuple[str, Pending]:
        names = self.printer.names
        name = names.declare(loop.var, loop.var.name)
        names[loop.first] = f"OK_FIRST({name})"
        names[loop.span] = f"OK_SPAN({name})"
        if loop.copies == 1:
            return name, pending
        copies = Copies(loop, Lanes(loop).left_lane_by_lane() if loop.vector else ())
        return name, (*pending, Unrolled(copies, names.unused(f"{name}_copy")))

    @property
    def delays_stores(self) -> bool:
        return False

    def is_slow(self, step: Step) -> bool:
        """Such a step ends its run, whose copies stay a loop: unrolling would only make the code larger."""
        return False

    def type_of(self, var: Var) -> str:
        return value_type(var.dtype)

    def value_for(self, var: Var, value: Expr) -> C:
        return self.printer.scalar(value)

    def _array(self, var: Var, axes: Pending) -> c.Line:
        name = self.printer.names.unused(var.name)
        self.printer.names[var] = name + "".join(f"[{axis.counter}]" for axis in axes)
        self.arrays.add(var)
        return c.Array(self.type_of(var), name, [axis.copies.loop.copies for axis in axes])

    def each_copy(self, run: Block, opened: Pending, pending: Pending) -> list[c.Line]:
        with self.printer.names.scope():
            lines = self.run(run, tuple(unrolled for unrolled in pending if unrolled not in opened))
        for unrolled in reversed(opened):
            loop = unrolled.copies.loop
            is_rolled = loop.is_in_cache or self.is_slow(run[-1])
            lines = [c.EachCopy(self.printer.names[loop.var], unrolled.counter, is_rolled, lines)]
        return lines
