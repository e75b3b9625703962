"""Tiles of a contraction that skip what a condition on indices rules out, or what symmetry gives.

    y[i, j] = sum(a[i, k] * b[k, j] for k in range(K) if k <= i) if j <= i else 0
becomes
    for each tile of i and j:
        tile = a[rows from the tile's first j on, k up to the tile's last i] @ b[those k, the tile's j]
"""

from dataclasses import replace

from opkiln.backends.cpu.choose import tiling
from opkiln.backends.cpu.schedule.tiles import SLICE_DEPTH, Tiler, Window, size_of
from opkiln.ir.construct import (
    all_of,
    call,
    floor_divide,
    less,
    maximum,
    minimum,
    minus,
    negation,
    plus,
    product,
)
from opkiln.ir.expressions import BATCH_INDEX, FALSE, TRUE, Expr, Range, Select, Var
from opkiln.ir.statements import Define
from opkiln.ir.traverse import free_vars
from opkiln.loops.context import PlanContext
from opkiln.loops.steps import Block, Declare, If, Step
from opkiln.passes.contractions import Product
from opkiln.passes.live_ranges import LiveRanges, Span
from opkiln.passes.triangles import is_symmetric, needed_where


class TriangularTiler(Tiler):
    @staticmethod
    def of(define: Define, found: Product, context: PlanContext) -> "TriangularTiler | None":
        sides = (*found.rows.axes, *found.columns.axes)
        if len(sides) != 2 or found.groups or any(axis.var == BATCH_INDEX for axis in sides):
            return None
        whole = {axis.var: Span(axis.start, axis.stop) for axis in sides}
        row, term = sides[0], found.terms[0]
        has_mask = _live(row, needed_where(define.value, found.reduction), whole, context) != whole[row.var]
        has_filter = _live(term, all_of(found.reduction.filters), whole, context) != (term.start, term.stop)
        mirrors = not has_mask and is_symmetric(found) and needed_where(define.value, found.reduction) == TRUE
        if not (has_mask or has_filter or mirrors) or not context.wants("skip-masked", define.target):
            return None
        tiler = TriangularTiler(define, found, context)
        tiler.mirrors = tiling.worth_mirroring(size_of(found.terms)) if mirrors else FALSE
        filtered = free_vars(all_of(found.reduction.filters)) if has_filter else set()
        tiler.most_rows = tiling.NARROW_ROWS if row.var in filtered else 0
        tiler.most_columns = tiling.NARROW_COLUMNS if has_mask or mirrors or sides[1].var in filtered else 0
        return tiler

    mirrors: Expr = FALSE  # whether each result below the diagonal is stored above it too

    def _work(self, rows: Window, columns: Window, terms: Span) -> Block:
        (row,), (column,), steps = rows.axes, columns.axes, list[Step]()

        def named(hint: str, value: Expr) -> Var:
            steps.append(Declare(var := self.fresh.var(hint), value))
            return var

        tile = {
            axis.var: Span(w.first, plus(w.first, w.count)) for axis, w in ((row, rows), (column, columns))
        }
        needed = needed_where(self.define.value, self.found.reduction)
        if self.mirrors != FALSE:
            needed = call("or", negation(self.mirrors), less(column.var, plus(row.var, 1)))
        start, stop = _live(row, needed, tile, self.context).meet(tile[row.var])
        first = named("first_live_row", minimum(start, tile[row.var].stop))
        live = Window(rows.axes, first, named("live_rows", minus(stop, first)))

        term, inner = self.found.terms[0], size_of(self.found.terms[1:])
        start, stop = _live(term, all_of(self.found.reduction.filters), tile, self.context)
        if (start, stop) != (term.start, term.stop):
            # Slices start where they would have, so that the bits do not depend on the tiles.
            start, stop = (
                product([minus(minimum(at, term.stop), term.start), inner]) for at in (start, stop)
            )
            start = named(
                "first_live_term", product([floor_divide(maximum(start, 0), SLICE_DEPTH), SLICE_DEPTH])
            )
            terms = Span(start, named("live_terms_end", maximum(stop, start)))

        steps.append(
            If(less(0, live.count), (*self._multiply(live, columns, terms), *self._repair(live, columns)))
        )
        if self.mirrors == FALSE:
            return (*steps, *self._finish(rows, columns, first))
        return (*steps, *self._finish_both(live, columns))

    def _finish_both(self, rows: Window, columns: Window) -> Block:
        row, column = self._walk(rows), self._walk(columns)
        stop = Select(self.mirrors, minimum(column.run.stop, plus(row.run.var, 1)), column.run.stop)
        below = row.around(
            replace(column, run=replace(column.run, stop=stop)).around(self._store(row, column))
        )
        row, column = self._walk(rows), self._walk(columns)
        (i,), (j,) = row.values, column.values
        start = maximum(row.run.start, plus(column.run.var, 1))
        row, column = (
            replace(row, run=replace(row.run, start=start), values={j: row.values[i]}),
            replace(column, values={i: column.values[j]}),
        )
        return (*below, If(self.mirrors, column.around(row.around(self._store(row, column)))))


def _live(axis: Range, condition: Expr, others: dict[Var, Span], context: PlanContext) -> Span:
    whole, facts = Span(axis.start, axis.stop), context.facts
    return LiveRanges(axis.var, whole, others, facts.is_symbolic, facts).where(condition)
