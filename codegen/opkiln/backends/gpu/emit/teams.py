"""A team's phases as lines. Every thread of a block reaches every barrier, whether it is live or not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from opkiln.backends.gpu.emit.body import Body, Lines, unrolled, zeroed_array
from opkiln.backends.gpu.emit.chunks import chunk_lines, linear
from opkiln.backends.gpu.schedule.model import (
    LIVE,
    AllReduce,
    Barrier,
    Distributed,
    Leave,
    Phase,
    SerialLoop,
    Teams,
    Uniform,
)
from opkiln.backends.gpu.schedule.teams import distributed_loops
from opkiln.emit import lines as c
from opkiln.emit.printer import C, stored_type
from opkiln.ir.construct import constant
from opkiln.ir.expressions import Select, Var
from opkiln.ir.names import spelling
from opkiln.loops.effects import effects
from opkiln.loops.steps import Assign, Declare, Step, own_loads

CHUNK = Var("chunk.0")


@dataclass
class TeamWriter:
    body: Body
    form: Teams

    def lines(self) -> Lines:
        return [*map(self._registers, self.form.registers), *self._phases(self.form.phases)]

    def _registers(self, buffer: str) -> c.Line:
        printer = self.body.printer
        row_pass = next(
            distributed for distributed in distributed_loops(self.form.phases) if distributed.passes
        )
        assert row_pass.passes
        name = printer.names.function_wide(spelling(buffer))
        printer.held[buffer] = f"{name}[pass][{'lane' if row_pass.space.width > 1 else 0}]"
        return zeroed_array(
            stored_type(printer.buffers[buffer].dtype), name, row_pass.passes, row_pass.space.width
        )

    def _phases(self, phases: Sequence[Phase]) -> Lines:
        with self.body.printer.names.scope():
            return [line for phase in phases for line in self._phase(phase)]

    def _phase(self, phase: Phase) -> Lines:
        body = self.body
        match phase:
            case Uniform(block, is_leader_only=True):
                return self._while_live(lambda: body.block(block), "live && member == 0")
            case Uniform(block):
                return [line for step in block for line in self._uniform(step)]
            case Distributed():
                return self._while_live(lambda: [self._distributed(phase)])
            case AllReduce(block):
                rounds = body.printer.scalar(self.form.bits)
                return [c.ScalarLoop("round", C("0"), rounds, None, 1, False, body.block(block))]
            case Leave(condition):
                return [c.Branch(body.printer.scalar(condition), [c.Leave()])]
            case Barrier():
                return [c.Call("ok_barrier()")]
            case SerialLoop(loop, inner):
                return [body.loop(loop, lambda: self._phases(inner))]

    def _uniform(self, step: Step) -> Lines:
        if isinstance(step, Declare) and any(own_loads(step)):
            step = replace(step, value=Select(LIVE, step.value, constant(0, step.var.dtype)))
        if isinstance(step, Declare) or (isinstance(step, Assign) and not effects([step]).loads):
            return [self.body.step(step, self.body.block)]
        return self._while_live(lambda: self.body.block((step,)))

    def _while_live(self, write: Callable[[], Lines], condition: str = "live") -> Lines:
        """A thread that fails in there skips the rest, and is no longer live."""
        lines, label = self.body.escapable(write, [c.Assignment("live", "false")])
        return [c.Branch(condition, lines), *label]

    def _distributed(self, distributed: Distributed) -> c.Line:
        chunks = self.body.printer.named(distributed.space.chunks, "chunks")
        with self.body.at(linear(distributed.space.axes)):
            lines = chunk_lines(self.body, distributed.space, CHUNK, distributed.block)
        if not distributed.passes:
            return c.ScalarLoop("chunk", C("member"), chunks, C("team"), 1, False, lines)
        own = c.Variable("int", "chunk", "member + (int)pass * team")
        return unrolled("pass", distributed.passes, [own, c.Branch(f"chunk < {chunks.operand}", lines)])
