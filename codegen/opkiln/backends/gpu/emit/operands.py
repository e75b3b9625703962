"""The lines that bring an operand of a contraction into shared memory, for the macros of `operands.j2`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opkiln.backends.gpu.emit.body import Body, Lines, opened, unrolled
from opkiln.backends.gpu.emit.chunks import assume_wide_access, chunk_lines, linear, locate
from opkiln.backends.gpu.schedule.access import Lanes
from opkiln.backends.gpu.schedule.model import Operand, Space
from opkiln.emit import lines as c
from opkiln.emit.printer import HALF_NAMES, value_type
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import all_of, call, constant, integer, plus
from opkiln.ir.expressions import TRUE, ZERO, Cast, Expr, Load, Var
from opkiln.ir.traverse import free_vars
from opkiln.loops.steps import Assign, Block, Declare, If

PLACE, TERM = Var("place.0"), Var("term.0")
_LANE = Var("lane.1")


def element_view(body: Body, operand: Operand, shared: Space) -> dict[str, Any]:
    """`fetch` sets `ok_value` to the element at `place` and `k_`."""
    body.printer.names[operand.value] = "ok_value"
    return {
        "T": value_type(operand.value.dtype),
        **_extents(body, operand),
        "is_along_depth": operand.is_along_depth,
        "fetch": _guarded(body, operand, shared, PLACE, TERM, lambda: _element(body, operand, PLACE, TERM)),
    }


def chunk_view(
    body: Body, operand: Operand, shared: Space, instruction: str, may_transpose: bool
) -> dict[str, Any]:
    """`fetch` sets `ok_values` to the 16 bytes' worth from `place` and `k_` on. In a dense call `copy` finds
    them in memory, if they lie there as the instruction takes them."""
    printer, width = body.printer, 8 if instruction in HALF_NAMES.values() else 4
    is_transposed = may_transpose and instruction in HALF_NAMES.values() and not operand.is_along_depth
    along, across = (operand.space, operand.depth) if is_transposed else (operand.depth, operand.space)
    moving, fixed = (PLACE, TERM) if is_transposed else (TERM, PLACE)
    printer.names[operand.value], printer.names[_LANE] = "ok_values[lane]", "lane"
    printer.counters.add(_LANE)
    chunks, last = replace(along, width=width), along.axes[-1]
    is_whole = not along.axes[1:] or (Polynomial.of(last.extent).constant or 1) % width == 0
    is_wide = is_whole and not chunks.is_in_runs and any(Lanes(last.var, operand.block).contiguous())

    def wide() -> Lines:
        return opened(
            locate(body, across, fixed),
            chunk_lines(body, chunks, call("quotient", moving, integer(width)), operand.block),
        )

    if is_wide:
        fetch = _guarded(body, operand, shared, PLACE, TERM, wide)
    else:
        place, term = (plus(each, _LANE) if each == moving else each for each in (PLACE, TERM))
        lane = _guarded(body, operand, shared, place, term, lambda: _element(body, operand, place, term))
        fetch = [unrolled("lane", width, lane)]
    return {
        "T": value_type(operand.value.dtype),
        **_extents(body, operand),
        "width": width,
        "parts": operand.parts,
        "is_transposed": is_transposed,
        "is_coalesced": is_transposed or operand.is_along_depth,
        "fetch": fetch,
        **(_copy(body, operand, chunks, instruction) if is_wide else {}),
    }


def _extents(body: Body, operand: Operand) -> dict[str, Any]:
    named = body.printer.named
    return {
        "extent": named(operand.space.chunks, "places").operand,
        "depth": named(operand.depth.chunks, "terms").operand,
    }


def _element(body: Body, operand: Operand, place: Expr, term: Expr) -> Lines:
    return opened(
        locate(body, operand.space, place) + locate(body, operand.depth, term), body.block(operand.block)
    )


def _guarded(
    body: Body, operand: Operand, shared: Space, place: Expr, term: Expr, write: Callable[[], Lines]
) -> Lines:
    """The template says where the places and the terms end."""
    body.rank = call("add", call("mul", linear(shared.axes), operand.space.chunks), place)
    with body.printer.names.scope(), body.at(term):
        lines, label = body.escapable(write, [])
    inside = f"{body.printer.exact(place)} < ok_places && {body.printer.exact(term)} < ok_terms"
    return [c.Branch(inside, lines), *label]


def _copy(body: Body, operand: Operand, chunks: Space, instruction: str) -> dict[str, Any]:
    printer, found = body.printer, _only_load(operand.block, operand.value)
    if not found or operand.parts > 1 or chunks.axes[-1].var in free_vars(found[0]):
        return {}
    condition, load = found
    # The instruction would cut a float32 short, where `fetch` rounds it.
    is_stored = load.dtype.bytes * chunks.width == 16 and instruction != "tf32"
    if not (
        is_stored
        and chunks.axes[-1].start == ZERO
        and assume_wide_access(body, chunks, (load.tensor, load.indices))
    ):
        return {}
    with printer.names.scope():
        indices = locate(body, operand.space, PLACE) + locate(body, operand.depth, TERM)
        lines: Lines = [
            c.Assignment("ok_from", printer.address(load.tensor, load.indices)),
            c.Assignment("ok_bytes", "16"),
        ]
        lines = opened(indices, lines if condition == TRUE else [c.Branch(printer.scalar(condition), lines)])
    return {"copy": lines, "base": printer.pointer(load.tensor)}


def _only_load(block: Block, value: Var) -> tuple[Expr, Load] | None:
    """If the value is one element under a condition, and else zero."""
    match block:
        case (Assign(var, Load() as load) | Assign(var, Cast(Load() as load)),) if var == value:
            return (TRUE, load) if load.dtype.is_half or load.dtype is value.dtype else None
        case (If(condition, then, ()),):
            return (found := _only_load(then, value)) and (all_of([condition, found[0]]), found[1])
        case (Declare(chosen, start), If() as test, Assign(var, result)) if (var, result) == (value, chosen):
            return _only_load((test,), chosen) if start == constant(0, start.dtype) else None
    return None
