"""One chunk of a space: where it is, and its steps, with the lanes side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from opkiln.backends.gpu.emit.body import Body, Lines, opened, unrolled, zeroed_array
from opkiln.backends.gpu.emit.dense import IS_DENSE, if_dense
from opkiln.backends.gpu.emit.printer import Element
from opkiln.backends.gpu.schedule.access import Lanes
from opkiln.backends.gpu.schedule.model import BATCH_RUN, Axis, Space, is_folded
from opkiln.emit import lines as c
from opkiln.emit.printer import function_call, stored_type, value_type
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import call, minus, plus, product
from opkiln.ir.expressions import ONE, ZERO, Expr, Var
from opkiln.ir.names import spelling
from opkiln.ir.traverse import free_vars
from opkiln.loops.buffers import Home
from opkiln.loops.effects import effects
from opkiln.loops.steps import Assign, Block, Declare, Step, Store, own_loads

_LANE = Var("lane.0")


def chunk_lines(body: Body, space: Space, number: Expr, block: Block) -> Lines:
    """`block`, for the chunk of `space` that has this `number`."""
    with body.printer.names.scope():
        if space.width == 1:
            opening = locate(body, space, number)
            return opened(opening, body.block(block))
        opening, digits = _digits(body, space, number)
        *outer, last = space.axes
        opening += (body.index(axis.var, plus(axis.start, d)) for axis, d in zip(outer, digits, strict=False))
        spacing = space.counts[-1] if space.is_interleaved else ONE
        first = digits[-1] if space.is_interleaved else product([digits[-1], space.width])
        left = call("sub", BATCH_RUN if space.is_in_runs else last.extent, first)
        start = product([digits[-2], BATCH_RUN]) if space.is_in_runs else last.start
        first_var, count = Var(f"{spelling(last.var.name)}_first.0"), body.printer.names.unused("count")
        opening.append(body.index(first_var, plus(start, first)))
        lanes = function_call("ok_lanes", body.printer.exact(left), body.printer.exact(spacing), space.width)
        is_whole = _assume_whole_chunks(body, space)
        opening.append(c.Variable("int", count, if_dense(space.width, lanes) if is_whole else lanes))
        body.printer.names[_LANE] = "lane"
        body.printer.names[last.var] = body.printer.names[first_var]
        body.printer.counters.add(last.var)
        writer = _LaneWriter(body, space, Lanes(last.var, block), first_var, spacing, count, is_whole)
        return opened(opening, writer.block(block))


def locate(body: Body, space: Space, number: Expr) -> Lines:
    """Declares the indices of one position, in a space that is not vectorised."""
    lines, digits = _digits(body, space, number)
    return lines + [
        body.index(axis.var, plus(axis.start, d)) for axis, d in zip(space.axes, digits, strict=True)
    ]


def linear(axes: Sequence[Axis]) -> Expr:
    """The number of the current position, in row-major order."""
    number: Expr = ZERO
    for axis in axes:
        own = minus(axis.var, axis.start)
        number = own if number == ZERO else call("add", call("mul", number, axis.extent), own)
    return number


def assume_wide_access(body: Body, space: Space, element: Element) -> bool:
    """Whether, in a dense call, each chunk of it along the space is whole, contiguous and aligned."""
    (*outer, last), buffer, var = element[1], body.printer.buffers[element[0]], space.axes[-1].var
    # The heads of an attention may lie side by side in each row.
    shift = Polynomial.of(last) - var
    if any(var in free_vars(index) for index in (*outer, shift.expr)) or any(
        n % space.width for _, n in shift.terms
    ):
        return False
    if space.is_in_runs or not (
        _assume_whole_chunks(body, space) and _assume_aligned_rows(body, element, space.width)
    ):
        return False
    if buffer.is_strided:
        body.printer.dense.assume_value(buffer.port_strides[-1], 1)
    return True


def _assume_aligned_rows(body: Body, element: Element, width: int) -> bool:
    printer, (name, indices) = body.printer, element
    buffer = printer.buffers[name]
    strides = [buffer.stride(axis) for axis, index in enumerate(indices[:-1]) if index != ZERO]
    if buffer.home is Home.PRIVATE or not all(map(printer.is_on_host, strides)):
        return False
    if not printer.dense.assume_multiples(strides, width):
        return False
    printer.dense.aligned.add(name)
    return True


def _assume_whole_chunks(body: Body, space: Space) -> bool:
    last = space.axes[-1]
    length = BATCH_RUN if space.is_in_runs else last.extent
    is_regular = not space.is_interleaved and last.start == ZERO and body.printer.is_on_host(length)
    return is_regular and body.printer.dense.assume_multiples([length], space.width)


def _digits(body: Body, space: Space, number: Expr) -> tuple[Lines, list[Expr]]:
    lines: Lines = []
    digits: list[Expr] = []
    for place, base in enumerate(reversed(space.counts[1:])):
        body.printer.named(base, "chunks")
        above, digit = Var(f"above.{place}"), Var(f"digit.{place}")
        lines.append(body.index(above, call("quotient", number, base)))
        lines.append(body.index(digit, call("sub", number, call("mul", above, base))))
        digits.insert(0, digit)
        number = above
    return lines, [number, *digits] if space.axes else []


@dataclass
class _LaneWriter:
    """Steps that differ between lanes form runs: each is a loop over lanes, between wide loads and stores.

    The others, such as the loop of a sum down a column, serve all the lanes at once.
    If it `is_whole`, every chunk of a dense call starts at a multiple of its width, and has all its lanes.
    """

    body: Body
    space: Space
    lanes: Lanes
    first: Var
    spacing: Expr
    count: str
    is_whole: bool

    def block(self, block: Block) -> Lines:
        lines: Lines = []
        done = 0
        with self.body.printer.names.scope():
            for run in self._runs(block):
                done += len(run)
                if self.lanes.repeats(run[0]):
                    lines += self._arrays(run, block[done:])
                    lines += self._run(run)
                else:
                    lines.append(self.body.step(run[0], self.block))
        self.body.arrays -= {step.var for step in block if isinstance(step, Declare)}
        return lines

    def _runs(self, block: Block) -> Iterator[Block]:
        """A test ends a run, since what follows it may be loaded only once every lane has passed."""
        run: list[Step] = []
        for step in block:
            repeats = self.lanes.repeats(step)
            if run and (not repeats or effects(run[-1:]).can_fail):
                yield tuple(run)
                run.clear()
            if repeats:
                run.append(step)
            else:
                yield (step,)
        if run:
            yield tuple(run)

    def _arrays(self, run: Block, rest: Block) -> Iterator[c.Line]:
        later, names = effects(rest), self.body.printer.names
        for var in (step.var for step in run if isinstance(step, Declare)):
            if var in later.reads | later.assigned:
                name = names.unused(var.name)
                names[var] = f"{name}[lane]"
                self.body.arrays.add(var)
                yield zeroed_array(value_type(var.dtype), name, self.space.width)

    def _run(self, run: Block) -> Lines:
        printer, var = self.body.printer, self.lanes.var
        loaded, stored = self._staged(run)
        elements = dict.fromkeys((*loaded, *stored))
        arrays = {element: printer.names.unused(f"{spelling(element[0])}_lanes") for element in elements}
        before = [
            zeroed_array(stored_type(printer.buffers[buffer].dtype), name, self.space.width)
            for (buffer, _), name in arrays.items()
        ]
        before += (self._move("load", element, arrays[element]) for element in loaded)
        after = [self._move("store", element, arrays[element]) for element in stored]

        printer.staged = {element: f"{name}[lane]" for element, name in arrays.items()}
        with printer.names.scope():
            own = self.body.index(var, call("add", self.first, product([_LANE, self.spacing])))
            lines = opened([own], [self.body.step(step, self.body.block) for step in run])
        if not all(map(self._can_speculate, run)):
            lines = [c.Branch(f"lane < {self.count}", lines)]
        printer.staged = {}
        printer.names[var] = printer.names[self.first]
        return [*before, unrolled("lane", self.space.width, lines), *after]

    def _staged(self, run: Block) -> tuple[list[Element], list[Element]]:
        """What can be loaded before the run, and stored after it, a chunk at a time."""
        inside = effects(run)
        loaded = [(load.tensor, load.indices) for step in run for load in own_loads(step)]
        stored = [(step.buffer, step.indices) for step in run if isinstance(step, Store)]

        def is_movable(element: Element) -> bool:
            name, indices = element
            buffer = self.body.printer.buffers[name]
            if name in self.body.printer.held or not self.lanes.is_contiguous(indices):
                return False
            if is_folded(buffer) and len(indices) == 1 and not self.space.is_in_runs:
                return False
            # A written buffer has one array, which serves both its loads and its stores.
            is_alone = set(inside.accesses(name)) == {indices} and element in stored
            is_filled = element in loaded or name not in inside.loads
            return name not in inside.stores or (is_alone and is_filled)

        return list(filter(is_movable, dict.fromkeys(loaded))), list(
            filter(is_movable, dict.fromkeys(stored))
        )

    def _move(self, direction: str, element: Element, array: str) -> c.Line:
        printer = self.body.printer
        buffer = printer.buffers[element[0]]
        stride = printer.exact(product([buffer.stride(len(buffer.shape) - 1), self.spacing]))
        function = f"{stored_type(buffer.dtype)}x{self.space.width}_{direction}"
        arguments = (array, printer.address(*element), stride, self.count)
        if buffer.is_strided:
            printer.dense.assume_value(buffer.port_strides[-1], 1)
        if self.space.is_interleaved:
            return c.Call(function_call(f"{function}_apart", *arguments))
        return c.Call(
            function_call(function, *arguments, IS_DENSE if self._assume_aligned(element) else "false")
        )

    def _assume_aligned(self, element: Element) -> bool:
        is_plain = self.is_whole and element[1][-1] == self.lanes.var
        return is_plain and _assume_aligned_rows(self.body, element, self.space.width)

    def _can_speculate(self, step: Step) -> bool:
        """Whether lanes past the end may run it too, which spares a branch for each."""
        printer = self.body.printer

        def is_in_registers(buffer: str, indices: tuple[Expr, ...]) -> bool:
            return buffer in printer.held or (buffer, indices) in printer.staged

        match step:
            case Store(buffer, indices):
                is_local = is_in_registers(buffer, indices)
            case Assign(var):
                is_local = var in self.lanes.declared
            case _:
                is_local = isinstance(step, Declare)
        reads = own_loads(step)
        return is_local and all(
            is_in_registers(r.tensor, r.indices) or not self.lanes.varies(r) for r in reads
        )
