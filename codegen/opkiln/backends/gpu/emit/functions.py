"""A launch as a device function, through the template of its form in `templates/gpu/forms/`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from opkiln.backends.gpu.emit.body import Body, Lines, opened
from opkiln.backends.gpu.emit.chunks import chunk_lines, linear, locate
from opkiln.backends.gpu.emit.dense import if_dense
from opkiln.backends.gpu.emit.printer import DevicePrinter, from_word, is_folded, jumps
from opkiln.backends.gpu.emit.teams import CHUNK, TeamWriter
from opkiln.backends.gpu.schedule.model import LIVE, ROUND, Launch, Operand, Plan, Scan, Teams, Threads, Tiles
from opkiln.backends.gpu.schedule.teams import steps_of
from opkiln.backends.gpu.schedule.tiles import TILE
from opkiln.emit import lines as c
from opkiln.emit.jinja import render
from opkiln.emit.layout import lay_out
from opkiln.emit.printer import C, stored_type, value_type
from opkiln.emit.text import c_comment
from opkiln.ir.checks import Failure
from opkiln.ir.construct import call, product
from opkiln.ir.expressions import Expr, Var
from opkiln.ir.program import Program
from opkiln.loops.buffers import Home
from opkiln.loops.effects import effects
from opkiln.loops.stage import source_lines
from opkiln.loops.steps import Block

NAME = "OK_NAME"  # stands for the function's own, so that equal functions can be found
HEADER_WORDS = 4  # OK_HEADER_WORDS in job.h

_POINT, _PLACE, _TERM = Var("point.0"), Var("place.0"), Var("term.0")
_GIVEN = {_POINT: "point", _PLACE: "place", _TERM: "k_", CHUNK: "chunk", ROUND: "round", LIVE: "live"}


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
            view: dict[str, Any] = {"lines": chunk_lines(body, launch.grid, _POINT, form.block)}
        case Teams():
            view = {"bits": printer.scalar(form.bits), "lines": TeamWriter(body, form).lines()}
        case Scan():
            view = _scan_view(body, form)
        case Tiles():
            view = _tiles_view(body, form, launch)
    pointers = _pointers(printer, launch)
    dense = printer.dense
    if dense.is_assumed:
        buffers = (printer.buffers[name] for name in printer.pointers)
        dense.values |= {jump: 0 for buffer in filter(is_folded, buffers) for jump in jumps(buffer)}
    words = (*printer.parameters, *[dense.condition] * dense.is_assumed)
    text = render(
        f"gpu/forms/{type(form).__name__.lower()}.j2",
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


def _steps(form: Threads | Teams | Scan | Tiles) -> Block:
    match form:
        case Threads():
            return form.block
        case Teams():
            return tuple(step for phase in form.phases for step in steps_of(phase))
        case Scan():
            return form.opening + form.gather + form.scatter
        case Tiles():
            return form.rows.block + form.columns.block + form.term + form.finish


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


def _scan_view(body: Body, form: Scan) -> dict[str, Any]:
    printer, dtype = body.printer, form.carry.dtype
    terms = printer.names.function_wide("terms")
    printer.held[form.terms] = f"{terms}[lane]"
    own = {
        hint: printer.names.function_wide(hint) for hint in ("carry", "total", "before", "other", "is_inside")
    }
    printer.names[form.carry] = own["carry"]

    def apply(function: str, *operands: str) -> C:
        variables = [Var(f"operand.{place}", dtype) for place, _ in enumerate(operands)]
        for var, text in zip(variables, operands, strict=True):
            printer.names[var] = text
        return printer.scalar(call(function, *variables))

    return {
        **own,
        "T": value_type(dtype),
        "terms": terms,
        "width": form.along.width,
        "bits": printer.scalar(form.bits),
        "identity": printer.scalar(form.identity),
        "most_chunks": printer.named(form.chunks, "most_chunks"),
        "chunks": printer.named(form.along.chunks, "chunks").operand,
        "opening": body.block(form.opening),
        "gather": chunk_lines(body, form.along, CHUNK, form.gather),
        "scatter": chunk_lines(body, form.along, CHUNK, form.scatter),
        "combine": lambda a, b: apply(form.combiner, a, b),
        "exchanged": apply("exchange", own["total"], "round"),
    }


def _tiles_view(body: Body, form: Tiles, launch: Launch) -> dict[str, Any]:
    printer, names = body.printer, body.printer.names
    own = ("depth", "totals", "total", "fetched", "operands", "value", "row", "column")
    view: dict[str, Any] = {hint: names.function_wide(hint) for hint in own}

    def side(operand: Operand, tile: Var, hint: str) -> dict[str, Any]:
        names[operand.value] = view["value"]
        body.rank = call("add", call("mul", linear(form.shared.axes), operand.space.chunks), _PLACE)
        with names.scope(), body.at(_TERM):
            indices = locate(body, operand.space, _PLACE) + locate(body, form.depth, _TERM)
            fetch, label = body.escapable(lambda: opened(indices, body.block(operand.block)), [])
        extent = printer.named(operand.space.chunks, hint)
        return {
            "tile": names[tile],
            "extent": extent,
            "fetch": fetch,
            "label": label,
            "is_along_depth": operand.is_along_depth,
        }

    row_tile, column_tile = (axis.var for axis in launch.grid.axes[-2:])
    view["sides"] = side(form.rows, row_tile, "rows"), side(form.columns, column_tile, "columns")
    names[form.rows.value], names[form.columns.value] = (
        f"{view['operands']}[0][i_]",
        f"{view['operands']}[1][j_]",
    )
    names[form.total] = f"{view['totals']}[i_][j_]"
    view["term"] = body.block(form.term)

    row, column = Var("row.0"), Var("column.0")
    names[row], names[column], names[form.total] = view["row"], view["column"], view["total"]
    body.rank = call("add", call("mul", linear(form.shared.axes), form.rows.space.chunks), row)
    with names.scope(), body.at(column):
        indices = locate(body, form.rows.space, row) + locate(body, form.columns.space, column)
        view["finish"], view["label"] = body.escapable(lambda: opened(indices, body.block(form.finish)), [])
    return view | {
        "T": value_type(form.total.dtype),
        "tile": TILE,
        "matrix": printer.exact(linear(form.shared.axes)),
        "terms": printer.named(form.depth.chunks, "terms"),
        "is_product": form.is_product,
    }
