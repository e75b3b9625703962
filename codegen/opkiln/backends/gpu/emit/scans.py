"""A scan, for `scan.j2` or `linear_scan.j2`."""

from typing import Any

from opkiln.backends.gpu.emit.body import Body
from opkiln.backends.gpu.emit.chunks import chunk_lines
from opkiln.backends.gpu.emit.teams import CHUNK
from opkiln.backends.gpu.schedule.model import Scan
from opkiln.emit.printer import value_type


def scan_view(body: Body, form: Scan) -> dict[str, Any]:
    printer, dtype = body.printer, form.carry.dtype
    hints = ("terms", "factors", "carry", "total", "before", "other", "is_inside")
    view: dict[str, Any] = {hint: printer.names.function_wide(hint) for hint in hints}
    printer.held[form.terms], printer.names[form.carry] = f"{view['terms']}[lane]", view["carry"]
    if linear := form.linear:
        printer.held[linear.factors] = f"{view['factors']}[lane]"
        for hint, var in {"start": linear.start, "kept": linear.kept, "stop": linear.stop}.items():
            view[hint] = printer.names[var] = printer.names.function_wide(hint)
        view |= {
            "length": printer.scalar(form.along.axes[0].extent),
            "in_sequence": body.block(linear.in_sequence),
        }
    return view | {
        "template": "linear_scan" if linear else "scan",
        "T": value_type(dtype),
        "width": form.along.width,
        "bits": printer.scalar(form.bits),
        "identity": printer.scalar(form.identity),
        "most_chunks": printer.named(form.chunks, "most_chunks"),
        "chunks": printer.named(form.along.chunks, "chunks").operand,
        "opening": body.block(form.opening),
        "gather": chunk_lines(body, form.along, CHUNK, form.gather),
        "scatter": chunk_lines(body, form.along, CHUNK, form.scatter),
        "combine": lambda a, b: printer.applied(form.combiner, dtype, a, b),
        "exchanged": lambda own: printer.applied("exchange", dtype, own, "round"),
    }
