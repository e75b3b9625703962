"""Why a plan is as it is, at the spec's lines and in its names."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from opkiln.ir.expressions import Var
from opkiln.ir.names import spelling
from opkiln.ir.program import Program
from opkiln.ir.traverse import tensors_written
from opkiln.loops.buffers import Buffer, Home
from opkiln.loops.effects import why_dependent
from opkiln.loops.steps import Block, Loop, is_tiny, loops_in
from opkiln.passes.context import Context
from opkiln.spec.diagnostics import Location


class Reason(NamedTuple):
    location: Location | None
    text: str

    def __str__(self) -> str:
        return f"line {self.location.line}: {self.text}" if self.location else self.text


def why_one_thread(block: Block, context: Context) -> Reason | None:
    """For a stage whose loops no threads share."""
    if not (loops := loops_in(block)):
        return None
    loop = loops[0]
    if not (reason := why_dependent(loop)):
        if not all(map(context.facts.is_symbolic, (loop.start, loop.stop))):
            reason = "data decides its range"
        else:
            reason = (
                "it is too short"
                if is_tiny(loop)
                else "other work stands before or after it in its statement"
            )
    return Reason(loop.location, f"{_named(loop)} is on one thread: {reason}")


def why_scalar_loops(block: Block, reasons: Mapping[str | Var, str]) -> Iterator[Reason]:
    """For the loops that have no lanes, nor a loop with lanes inside or around them."""
    in_vectors = {inner.var for loop in loops_in(block) if loop.vector for inner in loops_in([loop])}
    for loop in loops_in(block):
        is_scalar = loop.var not in in_vectors and not any(inner.vector for inner in loops_in(loop.body))
        if is_scalar and loop.var in reasons and loop.location:
            yield Reason(loop.location, f"{_named(loop)} is scalar: {reasons[loop.var]}")


def why_stored(
    buffers: Iterable[Buffer], program: Program, reasons: Mapping[str | Var, str]
) -> Iterator[Reason]:
    makers = {name: each.source.location for each in program.computed for name in tensors_written(each)}
    for buffer in buffers:
        if buffer.home is not Home.PORT and buffer.shape and buffer.name in reasons:
            text = f"is stored in part: {reasons[buffer.name]}"
            if buffer.home is Home.SHARED:
                text = (
                    f"is stored in full: {reasons[buffer.name]}, and no loop holds all its writes and reads"
                )
            yield Reason(makers.get(buffer.name), f"`{spelling(buffer.name)}` {text}")


def _named(loop: Loop) -> str:
    return "the loop over `...`" if loop.var.name == "..." else f"the loop over `{spelling(loop.var.name)}`"
