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
    """Such as: the loop over `t`, scalar, it can `break`."""

    location: Location | None
    subject: str
    state: str
    cause: str


def sentences(reasons: Iterable[Reason | None], program: Program) -> list[str]:
    """One for each subject and cause. An updated input goes by its output's name, as in the body."""
    states: dict[tuple[str, str], dict[str, None]] = {}
    for location, subject, state, cause in filter(None, reasons):
        for port in (port for port in program.signature.outputs if port.updates):
            cause = cause.replace(f"element of `{port.updates}`", f"element of `{port.name}`")
        states.setdefault((f"line {location.line}: {subject}" if location else subject, cause), {})[state] = (
            None
        )
    return [f"{subject} is {' and '.join(found)}: {cause}" for (subject, cause), found in states.items()]


def note_dependences(block: Block, context: Context) -> None:
    """Before passes put variables of their own in the place of the user's tensors."""
    for loop in loops_in(block):
        if reason := why_dependent(loop, reducing=True):
            context.reasons[loop.var] = reason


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
    return Reason(loop.location, _named(loop), "on one thread", reason)


def why_scalar_loops(block: Block, reasons: Mapping[str | Var, str]) -> Iterator[Reason]:
    """For the loops that are scalar, with no vector loop inside or around them."""
    in_vectors = {inner.var for loop in loops_in(block) if loop.vector for inner in loops_in([loop])}
    for loop in loops_in(block):
        is_scalar = loop.var not in in_vectors and not any(inner.vector for inner in loops_in(loop.body))
        if is_scalar and loop.var in reasons and loop.location:
            yield Reason(loop.location, _named(loop), "scalar", reasons[loop.var])


def why_stored(
    buffers: Iterable[Buffer], program: Program, reasons: Mapping[str | Var, str]
) -> Iterator[Reason]:
    makers = {name: each.source.location for each in program.computed for name in tensors_written(each)}
    for buffer in buffers:
        if buffer.home is not Home.PORT and buffer.shape and buffer.name in reasons:
            state, cause = "stored in part", reasons[buffer.name]
            if buffer.home is Home.SHARED:
                state, cause = "stored in full", f"{cause}, and no loop holds all its writes and reads"
            yield Reason(makers.get(buffer.name), f"`{spelling(buffer.name)}`", state, cause)


def _named(loop: Loop) -> str:
    return "the loop over `...`" if loop.var.name == "..." else f"the loop over `{spelling(loop.var.name)}`"
