"""Products whose right operand is packed already, as a graph's weights are. The left one is read in place."""

from dataclasses import replace

from opkiln.backends.cpu.schedule.tiles import Tiler, Window, length_of, size_of
from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import has_checks
from opkiln.ir.construct import call, floor_divide, integer, plus
from opkiln.ir.expressions import FALSE, ZERO, Const, Expr, Load, Range, Var
from opkiln.ir.statements import Define
from opkiln.ir.traverse import loads, substitute
from opkiln.loops.context import PlanContext
from opkiln.loops.steps import Block, Multiply, Operand, Store, nested
from opkiln.passes.context import Context
from opkiln.passes.contractions import Product
from opkiln.passes.live_ranges import Span
from opkiln.spec.dtypes import DType

PANEL = 16  # OK_PANEL: columns that lie side by side for each term
PANELS_AT_ONCE = 2  # the widest micro-kernel reads so many, and their number is padded to suit


def panel_subscripts(column: Var, summed: tuple[Var, ...]) -> tuple[Expr, ...]:
    """The last subscripts of a packed operand."""
    return (floor_divide(column, PANEL), *summed, call("mod", column, integer(PANEL)))


def is_addressable(left: Expr, summed: tuple[Range, ...], context: Context) -> bool:
    """Whether an operand's address is the sum of one part for the row and one for the term."""
    if not isinstance(left, Load) or has_checks(left) or any(any(loads(index)) for index in left.indices):
        return False
    parts = [Polynomial.of(index).linear_in(span.var) for index in left.indices for span in summed]
    return all(part and context.facts.is_symbolic(part[0].expr) for part in parts)


def tiler_for(define: Define, found: Product, context: PlanContext, number: int = 0) -> Tiler:
    return (PanelTiler if _has_panels(found, context) else Tiler)(define, found, context, number)


def _has_panels(found: Product, context: PlanContext) -> bool:
    right, summed = found.columns.value, found.terms
    if not isinstance(right, Load) or found.groups or found.reduction.filters or found.columns.axes[1:]:
        return False
    tensor, wanted = (
        context.tensors[right.tensor],
        panel_subscripts(found.columns.axes[0].var, tuple(s.var for s in summed)),
    )
    if not tensor.is_packed or right.indices[-len(wanted) :] != wanted:
        return False
    panels, *depths, width = tensor.shape[-len(wanted) :]
    shared = {axis.var for axis in found.shared}
    return (
        all(index in shared for index in right.indices[: -len(wanted)])
        and isinstance(panels, Const)
        and panels.value % PANELS_AT_ONCE == 0
        and width == integer(PANEL)
        and [(ZERO, depth) for depth in depths] == [(span.start, span.stop) for span in summed]
        and all(isinstance(depth, Const) and depth.value > 0 for depth in depths)
        and is_addressable(found.rows.value, summed, context)
    )


class PanelTiler(Tiler):
    library = "panels"

    def _multiply(self, rows: Window, columns: Window, live: Span) -> Block:
        left, right, summed = self.found.rows.value, self.found.columns.value, self.found.terms
        assert isinstance(left, Load) and isinstance(right, Load)
        strides = [Polynomial.of(self._stride(left, span.var)) for span in summed]
        # The last summed axes make one run, as far as they lie evenly in memory.
        count = len(summed) - 1
        while count and strides[count - 1] == strides[count] * length_of(summed[count]):
            count -= 1
        runs = size_of(summed[:count])
        starts = self.context.new_private("starts", DType.INT64, (plus(self.tile_rows, runs),)).name
        self.private.append(starts)

        walk = self._walk(rows)
        lowering = self._lowering(walk)
        first = lowering.expr(substitute(left, {span.var: ZERO for span in summed}))
        assert isinstance(first, Load)
        buffer, row_start = self.context.buffers[left.tensor], Polynomial()
        # Shared axes stay subscripts, since a tile group drops them from its workspaces.
        shared = {axis.var for axis in self.found.shared}
        origin = tuple(index if index in shared else ZERO for index in first.indices)
        for axis, index in enumerate(first.indices):
            row_start += (Polynomial.of(index) - origin[axis]) * buffer.stride(axis)

        loops, number, run_start = [], Polynomial(), Polynomial()
        for span, stride in zip(summed[:count], strides, strict=False):
            var = self.fresh.var(span.var.name)
            loops.append((var, ZERO, span.stop))
            number, run_start = number * span.stop + var, run_start + stride * var

        axis = len(right.indices) - len(summed) - 2
        corner = (*right.indices[:axis], floor_divide(columns.first, PANEL), *[ZERO] * (len(summed) + 1))
        panel_stride = self.context.buffers[right.tensor].stride(axis)
        multiply = Multiply(
            self.tiling.name, self.result.buffer, starts, rows.count, columns.count, ZERO, FALSE, runs
        )
        return (
            *walk.around(
                (
                    *lowering.steps,
                    Store(starts, (walk.position,), row_start.expr),
                )
            ),
            *nested(loops, (Store(starts, (plus(number, self.tile_rows),), run_start.expr),)),
            Operand("left", left.tensor, origin, ZERO, strides[-1].expr),
            Operand("right", right.tensor, corner, panel_stride, integer(PANEL)),
            self.result,
            replace(multiply, depth=size_of(summed[count:])),
        )
