"""A contraction, for `tiles.j2` or `tensor_tiles.j2`."""

from typing import Any

from opkiln.backends.gpu.emit.body import Body, opened
from opkiln.backends.gpu.emit.chunks import linear, locate
from opkiln.backends.gpu.emit.operands import chunk_view, element_view
from opkiln.backends.gpu.schedule.model import SLICE_BYTES, Space, Tiles
from opkiln.emit.printer import value_type
from opkiln.ir.construct import call
from opkiln.ir.expressions import Var


def tiles_view(body: Body, form: Tiles, grid: Space) -> dict[str, Any]:
    printer, names = body.printer, body.printer.names
    view: dict[str, Any] = {hint: names.function_wide(hint) for hint in ("total", "row", "column")}
    view["sides"] = [
        chunk_view(body, operand, form.shared, form.instruction, may_transpose=True)
        if form.instruction
        else element_view(body, operand, form.shared)
        for operand in (form.rows, form.columns)
    ]
    for side, tile, size in zip(view["sides"], grid.axes[-2:], form.shape, strict=True):
        side |= {"first": f"{names[tile.var]} * {size}", "size": size}
    if not form.instruction:
        names[form.rows.value], names[form.columns.value] = "ok_left[i_]", "ok_right[j_]"
        names[form.total] = "ok_totals[i_][j_]"
        view["term"] = body.block(form.term)

    row, column = Var("row.0"), Var("column.0")
    names[row], names[column], names[form.total] = view["row"], view["column"], view["total"]
    body.rank = call("add", call("mul", linear(form.shared.axes), form.rows.space.chunks), row)
    with names.scope(), body.at(column):
        indices = locate(body, form.rows.space, row) + locate(body, form.columns.space, column)
        view["finish"], view["label"] = body.escapable(lambda: opened(indices, body.block(form.finish)), [])
    return view | {
        "template": "tensor_tiles" if form.instruction else "tiles",
        "T": value_type(form.total.dtype),
        "matrix": printer.exact(linear(form.shared.axes)),
        "first_term": printer.named(form.terms[0], "first_term"),
        "stop_term": printer.named(form.terms[1], "terms"),
        "start": printer.scalar(form.start),
        "is_product": form.is_product,
        "instruction": form.instruction,
        "stages": form.stages,
        "stage_bytes": form.stage_bytes,
        "slice_bytes": SLICE_BYTES,
    }
