"""Steps as the lines that one thread runs."""

from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field

from opkiln.backends.gpu.emit.printer import DevicePrinter, to_word
from opkiln.backends.gpu.schedule.model import Atomic
from opkiln.emit import lines as c
from opkiln.emit.printer import C, function_call, prefix, value_type
from opkiln.emit.unused import without_unused
from opkiln.ir.checks import Failure
from opkiln.ir.expressions import ZERO, Expr, Var
from opkiln.loops.steps import Assign, Block, Break, Check, Declare, If, Loop, Step, Store, is_tiny

Lines = list[c.Line]


@dataclass
class Body:
    """`mutable` are the variables that are assigned after their declaration, and `arrays` are vectors.

    Of several faults, that with the least `rank`, and then the least `position`, is the one reported.
    A thread that has reported one runs `leave`.
    """

    printer: DevicePrinter
    mutable: Set[Var]
    rank: Expr = ZERO
    position: Expr = ZERO
    leave: Lines = field(default_factory=lambda: [c.Call("return")])
    arrays: set[Var] = field(default_factory=set)
    failures: list[Failure] = field(default_factory=list)

    def block(self, block: Block) -> Lines:
        with self.printer.names.scope():
            return [self.step(step, self.block) for step in block]

    def step(self, step: Step, inner: Callable[[Block], Lines]) -> c.Line:
        """`inner` prints the blocks inside it."""
        printer = self.printer
        match step:
            case Declare(var, value) if var not in self.arrays:
                return self.declare(var, printer.scalar(value))
            case Declare(var, value) | Assign(var, value):
                return c.Assignment(printer.names[var], printer.scalar(value))
            case Atomic(buffer, indices, value, combiner):
                function = f"{value_type(value.dtype)}_atomic_{combiner}"
                return c.Call(
                    function_call(function, printer.address(buffer, indices), printer.scalar(value))
                )
            case Store(buffer, indices, value):
                return c.Assignment(printer.element(buffer, indices), printer.scalar(value))
            case Check(condition, failure):
                return c.Branch(prefix("!", printer.scalar(condition)), self._report(failure))
            case If(condition, then, otherwise):
                return c.Branch(printer.scalar(condition), inner(then), inner(otherwise))
            case Break():
                return c.Leave()
            case Loop():
                return self.loop(step, lambda: inner(step.body))
        raise TypeError(f"{step} should have been lowered")

    def loop(self, loop: Loop, body: Callable[[], Lines]) -> c.Line:
        start, stop = self.printer.scalar(loop.start), self.printer.scalar(loop.stop)
        self.printer.counters.add(loop.var)
        with self.printer.names.scope():
            name = self.printer.names.declare(loop.var, loop.var.name)
            return c.ScalarLoop(name, start, stop, None, 1, is_tiny(loop), body())

    def declare(self, var: Var, value: C) -> c.Line:
        name = self.printer.names.declare(var, var.name)
        return c.Variable(value_type(var.dtype), name, value, var not in self.mutable)

    def index(self, var: Var, value: Expr) -> c.Line:
        """Declares a position within some axis."""
        self.printer.counters.add(var)
        return self.declare(var, self.printer.exact(value))

    def escapable(self, write: Callable[[], Lines], on_failure: Lines) -> tuple[Lines, Lines]:
        """Lines that a thread leaves if it fails, and the label that must follow their block if it can."""
        before = len(self.failures)
        label = f"ok_failed_{before}"
        self.leave = [*on_failure, c.Call(f"goto {label}")]
        return write(), [c.Call(f"{label}:")] if len(self.failures) > before else []

    @contextmanager
    def at(self, position: Expr) -> Iterator[None]:
        self.position = position
        yield
        self.position = ZERO

    def _report(self, failure: Failure) -> Lines:
        printer = self.printer
        shown = [to_word(printer.scalar(value), value.dtype).text for value in failure.values]
        self.failures.append(failure)
        where = len(self.failures) - 1, printer.exact(self.rank), printer.exact(self.position)
        return [
            c.Variable("u64", "shown[]", "{" + (", ".join(shown) or "0") + "}"),
            c.Call(
                function_call("ok_report", "ok_fault", "ok_serial", "ok_sites", *where, "shown", len(shown))
            ),
            *self.leave,
        ]


def unrolled(counter: str, count: int, body: Lines) -> c.Line:
    return c.ScalarLoop(counter, C("0"), C(str(count)), None, 1, True, body)


def zeroed_array(element: str, name: str, *lengths: int) -> c.Line:
    declarator = name + "".join(f"[{length}]" for length in lengths)
    return c.Variable(element, declarator, "{" * len(lengths) + "0" + "}" * len(lengths), is_const=False)


def opened(opening: Lines, lines: Lines) -> Lines:
    """`lines`, after as much of `opening` as they use."""
    return [*without_unused(opening, lines), *lines]
