"""A launch as a device function, through the template of its form in `templates/gpu/forms/`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from opkiln.backends.gpu.emit.body import Body, Lines
from opkiln.backends.gpu.emit.chunks import chunk_lines, linear, locate
from opkiln.backends.gpu.emit.dense import if_dense
from opkiln.backends.gpu.emit.fused_tiles import fused_view
from opkiln.backends.gpu.emit.operands import PLACE, TERM
from opkiln.backends.gpu.emit.printer import DevicePrinter, from_word, jumps
from opkiln.backends.gpu.emit.scans import scan_view
from opkiln.backends.gpu.emit.teams import CHUNK, TeamWriter
from opkiln.backends.gpu.emit.tiles import tiles_view
from opkiln.backends.gpu.schedule.model import (
    LIVE,
    ROUND,
    Form,
    FusedTiles,
    Launch,
    Plan,
    Scan,
    Teams,
    Threads,
    Tiles,
    is_folded,
)
from opkiln.backends.gpu.schedule.stages import blocks_in
from opkiln.backends.gpu.schedule.teams import steps_of
from opkiln.emit import lines as c
from opkiln.emit.jinja import render
from opkiln.emit.layout import lay_out
from opkiln.emit.printer import C, stored_type, value_type
from opkiln.emit.text import c_comment
from opkiln.ir.checks import Failure
from opkiln.ir.construct import product
from opkiln.ir.expressions import Expr, Var
from opkiln.ir.program import Program
from opkiln.loops.buffers import Home
from opkiln.loops.effects import effects
from opkiln.loops.stage import source_lines
from opkiln.loops.steps import Block

NAME = "OK_NAME"  # stands for the function's own, so that equal functions can be found
HEADER_WORDS = 4  # OK_HEADER_WORDS in job.h

_POINT = Var("point.0")
_GIVEN = {_POINT: "point", PLACE: "place", TERM: "k_", CHUNK: "chunk", ROUND: "round", LIVE: "live"}


@dataclass(frozen=True)
class Function:
    """It takes a word for each of `parameters`, then the address of the fault record and of each buffer.

    One that `takes_sums` has a last address, of a contraction's sums if they are already made.
    """

    text: str
    parameters: tuple[Expr, ...]
    buffers: tuple[str, ...]
    failures: tuple[Failure, ...]
    takes_sums: bool


def device_function(launch: Launch, program: Program, plan: Plan, takes_sums: bool) -> Function:
    form, printer = launch.form, DevicePrinter(program, plan)
    for var, name in _GIVEN.items():
        printer.names[var] = name
    printer.counters.update(_GIVEN)
    body = Body(printer, effects(_steps(form)).assigned, linear(launch.order))

    grid = [] if isinstance(form, Threads) else locate(body, launch.grid, _POINT)
    match form:
        case Threads():
            view: dict[str, Any] = {
                "template": "threads",
                "lines": chunk_lines(body, launch.grid, _POINT, form.block),
            }
        case Teams():
            view = {
                "template": "teams",
                "bits": printer.scalar(form.bits),
                "lines": TeamWriter(body, form).lines(),
            }
        case Scan():
            view = scan_view(body, form)
        case Tiles():
            view = tiles_view(body, form, launch.grid)
        case FusedTiles():
            view = fused_view(body, form, launch.grid)
    pointers = _pointers(printer, launch)
    dense = printer.dense
    if dense.is_assumed:
        buffers = (printer.buffers[name] for name in printer.pointers)
        dense.values |= {jump: 0 for buffer in filter(is_folded, buffers) for jump in jumps(buffer)}
    words = (*printer.parameters, *[dense.condition] * dense.is_assumed)
    text = render(
        f"gpu/forms/{view.pop('template')}.j2",
        **view,
        comment=list(map(c_comment, source_lines(launch.sources))),
        word_count=HEADER_WORDS + len(words),
        address_count=len(printer.pointers) + takes_sums,
        parameters=list(_parameter_lines(printer)),
        can_be_dense=dense.is_assumed,
        aligned=[slot for slot, name in enumerate(printer.pointers, 1) if name in dense.aligned],
        pointers=pointers,
        grid=grid,
        can_fail=bool(body.failures),
        has_private=any(printer.buffers[name].home is Home.PRIVATE for name in printer.pointers),
        takes_sums=takes_sums,
        lay_out=lay_out,
    )
    return Function(text, words, tuple(printer.pointers), tuple(body.failures), takes_sums)


def _parameter_lines(printer: DevicePrinter) -> Iterator[c.Line]:
    for slot, (expr, name) in enumerate(printer.parameters.items(), HEADER_WORDS):
        value = from_word(C(f"ok_in.words[{slot}]"), expr.dtype)
        usual = printer.dense.values.get(expr)
        yield c.Variable(value_type(expr.dtype), name, value if usual is None else if_dense(usual, value))


def _steps(form: Form) -> Block:
    if isinstance(form, Teams):
        return tuple(step for phase in form.phases for step in steps_of(phase))
    return tuple(step for block in blocks_in(form) for step in block)


def _pointers(printer: DevicePrinter, launch: Launch) -> Lines:
    written = effects(launch.block).stores
    lines: Lines = []
    for slot, (name, spelt) in enumerate(printer.pointers.items(), 1):
        buffer = printer.buffers[name]
        pointer = f"OK_GLOBAL {'' if name in written else 'const '}{stored_type(buffer.dtype)} *"
        start = f"({pointer})OK_AT({slot})"
        if buffer.home is Home.PRIVATE:
            own = "(slot * team + member)" if name in launch.per_thread else "slot"
            start += f" + {own} * {printer.parameter(product(buffer.shape), f'{spelt}_length')}"
        lines.append(c.Variable(f"{pointer}const", spelt, start, is_const=False))
    return lines
