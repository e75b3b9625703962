"""Products whose right operand is packed already, as a graph's weights are. The left one is read in place."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from opkiln.backends.cpu.schedule.libraries import Library
from opkiln.backends.cpu.schedule.tiles import Tiler, Window, length_of, size_of
from opkiln.emit.printer import HALF_NAMES
from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import has_checks
from opkiln.ir.construct import call, constant, floor_divide, integer, plus, product
from opkiln.ir.expressions import FALSE, ZERO, Cast, Const, Expr, Load, Range, Var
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


def dequantised(names: Sequence[str], column: Var, summed: Sequence[Var], bits: int, has_zeros: bool) -> Expr:
    """A weight from the panels of codes and of scales, and from panels of zero points or a single one.

    The last of `summed` runs through a word's codes, and the one before it through the words of a group.
    """
    *groups, word, place = summed
    group = panel_subscripts(column, tuple(groups))
    codes = Load(names[0], panel_subscripts(column, (*groups, word)), DType.UINT32)
    zero, scale = Load(names[1], group * has_zeros, DType.UINT8), Load(names[2], group, DType.FLOAT32)
    shifted = call("shr", codes, Cast(product([place, bits]), DType.UINT32))
    code = call("and", shifted, constant(2**bits - 1, DType.UINT32))
    return call("mul", call("sub", Cast(code, DType.FLOAT32), Cast(zero, DType.FLOAT32)), scale)


def is_addressable(left: Expr, summed: tuple[Range, ...], context: Context) -> bool:
    """Whether an operand's address is the sum of one part for the row and one for the term."""
    if not isinstance(left, Load) or has_checks(left) or any(any(loads(index)) for index in left.indices):
        return False
    parts = [Polynomial.of(index).linear_in(span.var) for index in left.indices for span in summed]
    return all(part and context.facts.is_symbolic(part[0].expr) for part in parts)


@dataclass(frozen=True)
class _Panels:
    """`reads` are by their field of `ok_weights`. A line of scales serves a `group` of terms."""

    library: Library
    reads: dict[str, Load]
    group: Expr = ZERO


def tiler_for(define: Define, found: Product, context: PlanContext, number: int = 0) -> Tiler:
    return (PanelTiler if _has_panels(found, context) else Tiler)(define, found, context, number)


def _panels_of(found: Product) -> _Panels | None:
    library, summed = Library.of("panels", found), tuple(span.var for span in found.terms)
    match right := found.columns.value:
        case Load():
            return _Panels(library, {"values": right})
        case Cast(Load() as half, DType.FLOAT32) if half.dtype.is_half:
            return _Panels(
                replace(library, template="halves", operands=HALF_NAMES[half.dtype]), {"values": half}
            )
    reads, per_word = list(loads(right)), found.terms[-1].stop
    if len(reads) != 3 or not summed[1:] or per_word not in (integer(4), integer(8)):
        return None
    bits = 32 // Polynomial.of(per_word).offset
    names, has_zeros = [read.tensor for read in reads], bool(reads[1].indices)
    if right != dequantised(names, found.columns.axes[0].var, summed, bits, has_zeros):
        return None
    fields = dict(zip(("values", "zeros", "scales"), reads, strict=True))
    return _Panels(
        replace(library, template="quantised", operands=f"u{bits}"), fields, size_of(found.terms[-2:])
    )


def _has_panels(found: Product, context: PlanContext) -> bool:
    if found.groups or found.reduction.filters or found.columns.axes[1:] or not (panels := _panels_of(found)):
        return False
    right = panels.reads["values"]
    summed = found.terms if panels.group == ZERO else found.terms[:-1]
    tensor = context.tensors[right.tensor]
    wanted = panel_subscripts(found.columns.axes[0].var, tuple(span.var for span in summed))
    if not tensor.is_packed or right.indices[-len(wanted) :] != wanted:
        return False
    count, *depths, width = tensor.shape[-len(wanted) :]
    shared = {axis.var for axis in found.shared}
    return (
        all(index in shared for index in right.indices[: -len(wanted)])
        and isinstance(count, Const)
        and count.value % PANELS_AT_ONCE == 0
        and width == integer(PANEL)
        and [(ZERO, depth) for depth in depths] == [(span.start, span.stop) for span in summed]
        and all(isinstance(depth, Const) and depth.value > 0 for depth in depths)
        and is_addressable(found.rows.value, found.terms, context)
    )


class PanelTiler(Tiler):
    def __init__(self, define: Define, found: Product, context: PlanContext, number: int = 0) -> None:
        super().__init__(define, found, context, number)
        panels = _panels_of(found)
        assert panels
        self.panels, self.library = panels, panels.library

    def _weights(self, columns: Window) -> Block:
        shared, operands = {axis.var for axis in self.found.shared}, []
        for name, read in self.panels.reads.items():
            panel = floor_divide(columns.axes[0].var, PANEL)
            places: dict[Expr, Expr] = {var: var for var in shared} | {
                panel: floor_divide(columns.first, PANEL)
            }
            corner = [places.get(index, ZERO) for index in read.indices]
            stride = self.context.buffers[read.tensor].stride(read.indices.index(panel)) if corner else ZERO
            operands.append(
                Operand(f"ok_panels.{name}", read.tensor, tuple(corner), stride, self.panels.group)
            )
        return tuple(operands)

    def _multiply(self, rows: Window, columns: Window, live: Span) -> Block:
        left, summed = self.found.rows.value, self.found.terms
        assert isinstance(left, Load)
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

        memory = (self.library.name, self.tiling.name, self.result.buffer, starts)
        return (
            *walk.around(
                (
                    *lowering.steps,
                    Store(starts, (walk.position,), row_start.expr),
                )
            ),
            *nested(loops, (Store(starts, (plus(number, self.tile_rows),), run_start.expr),)),
            Operand("left", left.tensor, origin, ZERO, strides[-1].expr),
            *self._weights(columns),
            self.result,
            Multiply(*memory, rows.count, columns.count, size_of(summed[count:]), FALSE, runs),
        )
