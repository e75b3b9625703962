"""Tiling of contractions. Each task makes one tile of the result.

    y[i, j] = relu(sum(a[i, k] * b[k, j] for k in range(K)))
becomes
    for each tile of i and j:
        for each slice of k:
            point at the two operands, or compute them into blocks
            tile += left @ right, with the package's micro-kernels
        for i, j in the tile: y[i, j] = relu(tile[i, j])
"""

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from opkiln.backends.cpu.choose.windows import runs_along_axis
from opkiln.backends.cpu.schedule.libraries import Library
from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import has_checks
from opkiln.ir.construct import (
    all_of,
    call,
    ceil_divide,
    equal,
    floor_divide,
    integer,
    less,
    maximum,
    minimum,
    minus,
    negation,
    plus,
    product,
)
from opkiln.ir.expressions import BATCH_INDEX, FALSE, ONE, TRUE, ZERO, Expr, Load, Range, Reducer, Select, Var
from opkiln.ir.names import spelling
from opkiln.ir.statements import Define
from opkiln.ir.traverse import children, free_vars, loads, replace_all, substitute, walk
from opkiln.loops.context import PlanContext
from opkiln.loops.lower import Lowering
from opkiln.loops.stage import Stage
from opkiln.loops.steps import (
    BATCH_RUN,
    Accumulate,
    Assign,
    Begin,
    Block,
    Declare,
    If,
    Loop,
    Multiply,
    Operand,
    Step,
    Store,
    nested,
)
from opkiln.passes.contractions import Product, Side
from opkiln.passes.live_ranges import Span
from opkiln.spec.dtypes import DType

SLICE_DEPTH = 256  # terms in a computed block; a multiple of what the micro-kernels take at once
_PLENTY = 1 << 20  # of products: then the library cuts none up for the sake of threads


@dataclass(frozen=True)
class Tiling:
    """The sizes that the run-time library picks for the products of a nest, by their `number`."""

    number: int = 0

    @property
    def name(self) -> str:
        return f"ok_product{self.number + 1}" if self.number else "product"

    @property
    def sizes(self) -> tuple[Var, ...]:
        fields = ("tile_rows", "tile_columns", "tile_stride", "panel_size")
        return tuple(Var(f"{field}.{self.number}") for field in fields)


@dataclass(frozen=True)
class ProductShape:
    """`count` is how many such products each position of the outer axes of `...` has.

    One that `is_part` of a larger product is a single task's.
    """

    dtype: DType
    rows: Expr
    columns: Expr
    depth: Expr
    count: Expr
    tiling: Tiling
    library: Library
    is_part: bool
    most: tuple[int, int]  # rows and columns of a tile, or 0
    repeats: Expr = ONE  # in a task

    @property
    def terms_in_task(self) -> Expr:
        area = (self.rows, self.columns) if self.is_part else self.tiling.sizes[:2]
        return product([*area, plus(self.depth, 16), self.repeats])


@dataclass(frozen=True, kw_only=True)
class TiledStage(Stage):
    """Where it `is_wasteful`, the next plan is the faster."""

    products: tuple[ProductShape, ...] = ()
    is_wasteful: Expr = FALSE
    is_fixed: bool = True


@dataclass(frozen=True)
class Window:
    """`count` positions of several axes, in row-major order, from `first` on."""

    axes: tuple[Range, ...]
    first: Expr
    count: Expr


@dataclass(frozen=True)
class _Walk:
    """Loops over a window: `rows` over all its axes but the last, if it has several, and `run` along that."""

    rows: Loop | None
    run: Loop
    values: dict[Expr, Expr]
    position: Expr
    setup: Block = ()

    def in_rows(self, body: Block) -> Block:
        return (*self.setup, replace(self.rows, body=(*body, *self.rows.body))) if self.rows else body

    def in_run(self, body: Block) -> Block:
        return (replace(self.run, body=body),)

    def around(self, body: Block) -> Block:
        return self.in_rows(self.in_run(body))


def length_of(axis: Range) -> Expr:
    if axis.var == BATCH_INDEX:
        return BATCH_RUN
    return (
        axis.stop
        if axis.start == ZERO and isinstance(axis.stop, Var)
        else maximum(minus(axis.stop, axis.start), 0)
    )


def size_of(axes: Sequence[Range]) -> Expr:
    return product(map(length_of, axes))


def _flattened(axes: Sequence[Range], spans: Mapping[Var, Span]) -> Span:
    """The positions in row-major order, where the first axis may have a span."""
    if not (span := spans.get(axes[0].var)):
        return Span(ZERO, size_of(axes))
    return Span(*(product([minus(end, axes[0].start), size_of(axes[1:])]) for end in span))


class Tiler:
    writes_directly = False  # into its target, whose rows are dense and padded as a tile's are
    most_rows = most_columns = 0  # of a tile, unless the library is to choose

    def __init__(self, define: Define, found: Product, context: PlanContext, number: int = 0) -> None:
        self.define, self.found, self.context, self.fresh = define, found, context, context.fresh
        self.dtype, self.tiling = found.reduction.dtype, Tiling(number)
        context.facts = context.facts.with_symbols(*self.tiling.sizes)
        self.tile_rows, self.tile_columns, stride, self.panel_size = self.tiling.sizes
        self.tile = context.new_private("tile", self.dtype, (self.tile_rows, stride))
        self.private = [self.tile.name]
        self.result = Operand("result", self.tile.name, (ZERO, ZERO), stride, ZERO)
        self.spans: Mapping[Var, Span] = {}
        self.library = Library.of("product", found)

    def nest(self) -> tuple[Block, ProductShape]:
        return self._nest([(axis.var, length_of(axis)) for axis in self.found.shared], {}, {})

    def part(
        self, fixed: Sequence[Var], spans: Mapping[Var, Span], most: Mapping[Var, Expr]
    ) -> tuple[Block, ProductShape]:
        """At one place of the `fixed` indices, and for `spans` of others, with at `most` so many places."""
        found = self.found
        rows, columns = (
            replace(side, axes=tuple(axis for axis in side.axes if axis.var not in fixed))
            for side in (found.rows, found.columns)
        )
        shared = tuple(a for a in (*found.shared, *found.rows.axes, *found.columns.axes) if a.var in fixed)
        self.found = replace(found, shared=shared, rows=rows, columns=columns)
        return self._nest([], spans, most)

    def _nest(
        self, grid: list[tuple[Var, Expr]], spans: Mapping[Var, Span], most: Mapping[Var, Expr]
    ) -> tuple[Block, ProductShape]:
        found = self.found
        setup: list[Step] = []
        windows, sizes = [], []
        for name, side, tile_size in (
            ("row", found.rows, self.tile_rows),
            ("column", found.columns, self.tile_columns),
        ):
            first, end = _flattened(side.axes, spans)
            size = product([most.get(side.axes[0].var, length_of(side.axes[0])), size_of(side.axes[1:])])
            length = minus(end, first)
            if found.groups and side.axes[0].var == found.groups.axis:
                size = length = self.context.derive(
                    "group_size", Select(less(0, found.groups.size), found.groups.size, maximum(end, 1))
                )
                grid.insert(len(found.shared), (found.groups.var, ceil_divide(end, size)))
                first = product([found.groups.var, size])
                end = minimum(plus(first, size), end)
            number, start, count = (
                self.fresh.var(hint) for hint in (f"{name}_tile", f"first_{name}", f"{name}s")
            )
            grid.append((number, ceil_divide(length, tile_size)))
            setup.append(Declare(start, plus(first, product([number, tile_size]))))
            setup.append(Declare(count, minimum(tile_size, minus(end, start))))
            windows.append(Window(side.axes, start, count))
            sizes.append(size)

        rows, columns = windows
        terms = _flattened(found.terms, spans)
        self.spans = {var: span for var, span in spans.items() if var == found.terms[0].var}
        work = self._work(rows, columns, terms)
        body: Block = (*setup, If(all_of([less(0, rows.count), less(0, columns.count)]), work))
        private = tuple(self.private)
        for var, extent in reversed(grid):
            body, private = (Loop(var, ZERO, extent, body, private=private, is_known_independent=True),), ()
        products = integer(_PLENTY) if most else product(extent for _, extent in grid[:-2])
        depth = product([most.get(found.terms[0].var, length_of(found.terms[0])), size_of(found.terms[1:])])
        limits = (
            self.context.decide("product-rows", self.define.target, (0, 48, 96, 144, 264), self.most_rows),
            self.context.decide(
                "product-columns", self.define.target, (0, 32, 64, 96, 192), self.most_columns
            ),
        )
        return body, ProductShape(
            self.dtype, sizes[0], sizes[1], depth, products, self.tiling, self.library, bool(most), limits
        )

    def _work(self, rows: Window, columns: Window, terms: Span) -> Block:
        if self.writes_directly:
            target, (row,), (column,) = self.context.buffers[self.define.target], rows.axes, columns.axes
            corner = {row.var: rows.first, column.var: columns.first}
            indices = tuple(corner.get(index, index) for index in self.define.indices)
            stride = target.stride(self.define.indices.index(row.var))
            self.result, self.private = Operand("result", target.name, indices, stride, ZERO), []
        tile = (*self._multiply(rows, columns, terms), *self._repair(rows, columns))
        if (is_used := self._is_used(self.define.value)) != TRUE:
            tile = (If(is_used, tile),)
        return tile if self.writes_directly else (*tile, *self._finish(rows, columns, rows.first))

    def _is_used(self, value: Expr) -> Expr:
        """What attrs and sizes must be for the value to use the product."""
        holders = [n for n, part in enumerate(children(value)) if self.found.reduction in walk(part)]
        if len(holders) != 1:
            return TRUE
        inner = self._is_used(children(value)[holders[0]])
        if isinstance(value, Select) and holders[0] and self.context.facts.is_symbolic(value.condition):
            return all_of([value.condition if holders[0] == 1 else negation(value.condition), inner])
        return inner

    def _multiply(self, rows: Window, columns: Window, live: Span) -> Block:
        """Fills the tile, a slice of the summed axes at a time."""
        panels = self.context.new_private("panels", self.dtype, (self.panel_size,)).name
        self.private.append(panels)
        summed = self.found.terms
        first, depth = self.fresh.var("first_term"), self.fresh.var("terms")
        terms = Window(summed, first, depth)
        sides = (
            ("left", self.found.rows, rows, self.tile_rows),
            ("right", self.found.columns, columns, self.tile_columns),
        )
        steps: list[Step] = []
        in_place = []
        for name, side, window, tile_size in sides:
            is_strided, direct = self._direct(name, side, window, terms)
            in_place.append(is_strided)
            computed = () if is_strided == TRUE else self._computed(name, side, window, terms, tile_size)
            steps += [If(is_strided, direct, computed)] if direct and computed else direct + computed
        total = minus(live.stop, live.start)
        at_once = all_of(in_place)
        step = (
            maximum(total, 1) if at_once == TRUE else Select(at_once, maximum(total, 1), integer(SLICE_DEPTH))
        )
        step = integer(SLICE_DEPTH) if at_once == FALSE else step
        multiply = Multiply(
            self.library.name,
            self.tiling.name,
            self.result.buffer,
            panels,
            rows.count,
            columns.count,
            depth,
            less(live.start, first),
        )
        body = (Declare(depth, minimum(step, minus(live.stop, first))), *steps, self.result, multiply)
        # An empty sum still takes one turn, which clears the tile.
        return (Loop(first, live.start, plus(live.start, maximum(total, 1)), body, step=step),)

    def _direct(self, name: str, side: Side, window: Window, terms: Window) -> tuple[Expr, Block]:
        """An operand that can be read where it is, if the condition on its strides holds."""
        load = side.value
        if not isinstance(load, Load) or not all(
            self._is_affine(index, window, terms) for index in load.indices
        ):
            return FALSE, ()
        conditions, strides = [], []
        corner: dict[Var, Expr] = {}
        for axes, first in ((window.axes, window.first), (terms.axes, terms.first)):
            steps = [self._stride(load, axis.var) for axis in axes]
            for (_, outer), (axis, inner) in pairwise(zip(axes, steps, strict=True)):
                conditions.append(equal(outer, product([inner, length_of(axis)])))
            strides.append(steps[-1])
            corner |= {axis.var: axis.start for axis in axes} | {axes[-1].var: plus(axes[-1].start, first)}
        if FALSE in conditions:
            return FALSE, ()
        indices = tuple(Polynomial.of(substitute(index, corner)).expr for index in load.indices)
        return all_of(conditions), (Operand(name, load.tensor, indices, *strides),)

    def _is_affine(self, index: Expr, *windows: Window) -> bool:
        varying = {axis.var for window in windows for axis in window.axes}
        parts = [Polynomial.of(index).linear_in(var) for var in varying]
        is_linear = all(part and self.context.facts.is_symbolic(part[0].expr) for part in parts)
        # Anywhere but as a subscript of its own, the batch index counts from the start of all of `...`.
        is_plain = index == BATCH_INDEX or BATCH_INDEX not in free_vars(index)
        # Such as `h // 3`, where heads share their keys.
        others = (atom for atom in Polynomial.of(index).atoms if not isinstance(atom, Var))
        are_fixed = not any(
            free_vars(atom) & varying or any(loads(atom)) or has_checks(atom) for atom in others
        )
        return is_linear and is_plain and are_fixed

    def _stride(self, load: Load, var: Var) -> Expr:
        total = Polynomial()
        for axis, index in enumerate(load.indices):
            parts = Polynomial.of(index).linear_in(var)
            assert parts
            total += parts[0] * self.context.buffers[load.tensor].stride(axis)
        return total.expr

    def _computed(self, name: str, side: Side, window: Window, terms: Window, tile_size: Expr) -> Block:
        own, summed = self._walk(window), self._walk(terms)
        own_axis, summed_axis = window.axes[-1], terms.axes[-1]
        rows = [
            load for load in loads(side.value) if load.indices and own_axis.var in free_vars(load.indices[-1])
        ]
        is_window = any(self._slides(load, summed_axis, own_axis) for load in rows)
        runs_along_own = bool(rows) and not is_window
        if is_window or summed.rows:
            self.context.short_loops.add((own if is_window else summed).run.var)  # such as a filter's width
        # Rows are padded, so that walking down a column does not stay in one cache set.
        shape = (
            (integer(SLICE_DEPTH), plus(tile_size, 16))
            if runs_along_own
            else (tile_size, plus(SLICE_DEPTH, 16))
        )
        block = self.context.new_private(f"{name}_block", self.dtype, shape)
        self.private.append(block.name)
        lowering = self._lowering(own, summed)
        value = lowering.expr(side.value)
        position = (summed.position, own.position) if runs_along_own else (own.position, summed.position)
        body = (*lowering.steps, Store(block.name, position, value))
        strides: tuple[Expr, Expr]
        if runs_along_own:
            loops, strides = own.in_rows(summed.around(own.in_run(body))), (ONE, shape[1])
        else:
            loops, strides = own.around(summed.around(body)), (shape[1], ONE)
        return (If(less(0, terms.count), loops), Operand(name, block.name, (ZERO, ZERO), *strides))

    def _slides(self, load: Load, long: Range, window: Range) -> bool:
        size = self.context.tensors[load.tensor].shape[-1]
        is_added = long.var in free_vars(load.indices[-1])
        return is_added and runs_along_axis(long.stop, window.stop, size, self.context)

    def _repair(self, rows: Window, columns: Window) -> Block:
        """Zero times infinity is NaN in the micro-kernels, so an element that is NaN is summed again."""
        if not self.found.needs_repair:
            return ()
        has_nan = self.fresh.var("has_nan", DType.BOOL)
        row, column = self._walk(rows), self._walk(columns)
        element = self._result_at(row.position, column.position)
        lowering = self._lowering(row, column)
        exact = lowering.expr(self.found.reduction)
        again = If(call("isnan", element), (*lowering.steps, Store(element.tensor, element.indices, exact)))
        i, j = self.fresh.var("row"), self.fresh.var("column")
        test = Accumulate(has_nan, call("isnan", self._result_at(i, j)))
        return (
            Begin(has_nan, Reducer.ANY, FALSE),
            *nested([(i, ZERO, rows.count), (j, ZERO, columns.count)], (test,)),
            If(has_nan, row.around(column.around((again,))), is_rare=True),
        )

    def _result_at(self, row: Expr, column: Expr) -> Load:
        *outer, first_row, first_column = self.result.indices
        return Load(
            self.result.buffer, (*outer, plus(first_row, row), plus(first_column, column)), self.dtype
        )

    def _finish(self, rows: Window, columns: Window, first: Expr) -> Block:
        """The tile holds the rows from `first` on. The others do not use it."""
        row, column = self._walk(rows), self._walk(columns)
        if first != rows.first:
            row = replace(row, position=maximum(minus(row.run.var, first), 0))
        # The innermost loop runs along the result's rows.
        outer, inner = (column, row) if rows.axes[-1].var == self.define.indices[-1] else (row, column)
        return inner.in_rows(outer.around(inner.in_run(self._store(row, column))))

    def _store(self, row: _Walk, column: _Walk) -> Block:
        total, lowering = self.fresh.var("total", self.dtype), self._lowering(row, column)
        lowering.steps.append(
            Declare(total, Load(self.tile.name, (row.position, column.position), self.dtype))
        )
        value = replace_all(self.define.value, self.found.reduction, total)
        lowering.store(self.define.target, self.define.indices, value)
        return tuple(lowering.steps)

    def _lowering(self, *walks: _Walk) -> Lowering:
        found = self.found
        facts = self.context.facts.within(*found.shared, *found.rows.axes, *found.columns.axes, *found.terms)
        values = {var: value for walk in walks for var, value in walk.values.items()}
        batch = values.pop(BATCH_INDEX, BATCH_INDEX)
        hint = spelling(self.define.target)
        return Lowering(
            self.context.tensors, facts, self.fresh, hint, batch, ChainMap(values), spans=self.spans
        )

    def _walk(self, window: Window) -> _Walk:
        *outer, last = window.axes
        end = plus(window.first, window.count)
        counter = self.fresh.var(last.var.name)
        values: dict[Expr, Expr] = {last.var: plus(last.start, counter)}
        if not outer:
            return _Walk(None, Loop(counter, window.first, end, ()), values, minus(counter, window.first))
        line, length = self.fresh.var("line"), length_of(last)
        first_line, skipped = floor_divide(window.first, length), product([line, length])
        # The outer indices count up like an odometer, since a division would cost as much as a short run.
        setup: list[Step] = []
        advance: Block = ()
        for position, axis in enumerate(outer):
            digit = self.fresh.var(axis.var.name)
            values[axis.var] = plus(axis.start, digit)
            start = floor_divide(first_line, size_of(outer[position + 1 :]))
            setup.append(Declare(digit, call("mod", start, length_of(axis)) if position else start))
            carry = (
                (If(call("eq", digit, length_of(axis)), (Assign(digit, ZERO), *advance)),) if position else ()
            )
            advance = (Assign(digit, plus(digit, 1)), *carry)
        lines = Loop(line, first_line, ceil_divide(end, length), advance)
        run = Loop(
            counter, maximum(minus(window.first, skipped), 0), minimum(minus(end, skipped), length), ()
        )
        return _Walk(lines, run, values, minus(plus(skipped, counter), window.first), tuple(setup))
