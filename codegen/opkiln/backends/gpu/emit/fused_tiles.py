"""A pass over a pairwise tensor, for `fused_tiles.j2`."""

from typing import Any

from opkiln.backends.gpu.emit.body import Body, Lines, opened
from opkiln.backends.gpu.emit.chunks import locate
from opkiln.backends.gpu.emit.operands import PLACE, TERM, chunk_view, element_view
from opkiln.backends.gpu.schedule.model import FusedTiles, Operand, PairSum, Space
from opkiln.backends.gpu.schedule.pair_passes import TILE_ROWS
from opkiln.emit.printer import value_type
from opkiln.ir.expressions import Var
from opkiln.loops.steps import Block


def fused_view(body: Body, form: FusedTiles, grid: Space) -> dict[str, Any]:
    printer, names, dtype = body.printer, body.printer.names, form.sums[0].total.dtype
    given = ("ok_first_row", "ok_stop_row", "ok_first", "ok_stop")
    for var, name in zip((*TILE_ROWS, *form.live), given, strict=True):
        assert isinstance(var, Var)
        names[var] = name
        printer.counters.add(var)

    def side(operand: Operand, first: str, size: int) -> dict[str, Any]:
        view = (
            chunk_view(body, operand, form.shared, form.instruction, may_transpose=False)
            if form.instruction
            else element_view(body, operand, form.shared)
        )
        return view | {"first": first, "size": size}

    def at(columns: Space, block: Block) -> Lines:
        """For the row `place`, and the position `k_` along it."""
        with names.scope():
            return opened(
                locate(body, Space((form.row,)), PLACE) + locate(body, columns, TERM), body.block(block)
            )

    def total(own: PairSum, term: str) -> dict[str, Any]:
        names[own.term], names[own.total] = term, "ok_total"
        return {
            "operand": own.operand,
            "is_scaled": own.is_scaled,
            "parts": own.parts,
            "start": printer.scalar(own.start),
            "combine": lambda a, b: printer.applied(own.combiner, dtype, a, b),
            "features": printer.named(own.features.chunks, "features").operand,
            "store": at(own.features, own.store),
        }

    for number, each in enumerate(form.products):
        names[each.value] = f"ok_products[{number}]"
    tiles = [names[axis.var] for axis in grid.axes[len(form.shared.axes) :]]
    view = {
        "template": "fused_tiles",
        "T": value_type(dtype),
        "instruction": form.instruction,
        "shape": form.shape,
        "features": form.features,
        "row_tile": tiles[0],
        "feature_tile": tiles[1] if tiles[1:] else "0",
        "rows": printer.named(form.row.extent, "rows").operand,
        "span": body.block(form.span),
        "row_sides": [side(each, "ok_first_row", form.shape[0]) for each in form.row_operands],
        "column_sides": [side(each, "ok_column", form.shape[1]) for each in form.column_operands],
        "products": form.products,
        "sums": [total(each, f"ok_terms_of[{number}]") for number, each in enumerate(form.sums)],
        "top": form.top and total(form.top, "ok_score"),
        "exchanged": lambda own: printer.applied("exchange", dtype, own, "round"),
    }
    return view | {
        "scores": at(Space((form.column,)), form.scores),
        "terms": at(Space((form.column,)), form.terms),
    }
