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
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

from opkiln.backends.cpu.schedule.windows import runs_along_axis
from opkiln.ir.algebra import Polynomial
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
    plus,
    product,
)
from opkiln.ir.expressions import BATCH_INDEX, FALSE, ONE, TRUE, ZERO, Expr, Load, Range, Reducer, Select, Var
from opkiln.ir.names import spelling
from opkiln.ir.statements import Define
from opkiln.ir.traverse import free_vars, loads, replace_all, substitute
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
class Band:
    """A task's rows, from `first` up to `stop` and at most `rows`, at one place of the shared axes."""

    first: Expr
    stop: Expr
    rows: Expr


@dataclass(frozen=True)
class ProductShape:
    """`count` is how many such products each position of the outer axes of `...` has.

    `library` names the micro-kernels, after their template in `kernel/`.
    """

    dtype: DType
    rows: Expr
    columns: Expr
    depth: Expr
    count: Expr
    tiling: Tiling
    library: str
    is_banded: bool

    @property
    def terms_in_task(self) -> Expr:
        area = (self.rows, self.columns) if self.is_banded else self.tiling.sizes[:2]
        return product([*area, plus(self.depth, 16)])


@dataclass(frozen=True, kw_only=True)
class ProductStage(Stage):
    products: tuple[ProductShape, ...]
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


class Tiler:
    library = "product"

    def __init__(self, define: Define, found: Product, context: PlanContext, number: int = 0) -> None:
        self.define, self.found, self.context, self.fresh = define, found, context, context.fresh
        self.dtype, self.tiling = found.reduction.dtype, Tiling(number)
        context.facts = context.facts.with_symbols(*self.tiling.sizes)
        self.tile_rows, self.tile_columns, stride, self.panel_size = self.tiling.sizes
        self.tile = context.new_private("tile", self.dtype, (self.tile_rows, stride))
        self.private = [self.tile.name]

    def nest(self, band: Band | None = None) -> tuple[Block, ProductShape]:
        found = self.found
        grid = [] if band else [(axis.var, length_of(axis)) for axis in found.shared]
        setup: list[Step] = []
        windows, sizes = [], []
        for name, side, tile_size in (
            ("row", found.rows, self.tile_rows),
            ("column", found.columns, self.tile_columns),
        ):
            first: Expr = ZERO
            size = end = size_of(side.axes)
            if band and side is found.rows:
                first, end, size = band.first, band.stop, band.rows
            if found.groups and side.axes[0].var == found.groups.axis:
                size = self.context.derive(
                    "group_size", Select(less(0, found.groups.size), found.groups.size, maximum(end, 1))
                )
                grid.insert(len(found.shared), (found.groups.var, ceil_divide(end, size)))
                first = product([found.groups.var, size])
                end = minimum(plus(first, size), end)
            number, start, count = (
                self.fresh.var(hint) for hint in (f"{name}_tile", f"first_{name}", f"{name}s")
            )
            grid.append((number, ceil_divide(size, tile_size)))
            setup.append(Declare(start, plus(first, product([number, tile_size]))))
            setup.append(Declare(count, minimum(tile_size, minus(end, start))))
            windows.append(Window(side.axes, start, count))
            sizes.append(size)

        rows, columns = windows
        work = (*self._multiply(rows, columns), *self._repair(rows, columns), *self._finish(rows, columns))
        body: Block = (*setup, If(all_of([less(0, rows.count), less(0, columns.count)]), work))
        private = tuple(self.private)
        for var, extent in reversed(grid):
            body, private = (Loop(var, ZERO, extent, body, private=private, is_known_independent=True),), ()
        products = integer(_PLENTY) if band else product(extent for _, extent in grid[:-2])
        depth = size_of(found.reduction.ranges)
        return body, ProductShape(
            self.dtype, sizes[0], sizes[1], depth, products, self.tiling, self.library, band is not None
        )

    def _multiply(self, rows: Window, columns: Window) -> Block:
        """Fills the tile, a slice of the summed axes at a time."""
        panels = self.context.new_private("panels", self.dtype, (self.panel_size,)).name
        self.private.append(panels)
        summed = self.found.reduction.ranges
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
        total = size_of(summed)
        at_once = all_of(in_place)
        step = (
            maximum(total, 1) if at_once == TRUE else Select(at_once, maximum(total, 1), integer(SLICE_DEPTH))
        )
        step = integer(SLICE_DEPTH) if at_once == FALSE else step
        multiply = Multiply(
            self.tiling.name, self.tile.name, panels, rows.count, columns.count, depth, less(0, first)
        )
        body = (Declare(depth, minimum(step, minus(total, first))), *steps, multiply)
        # An empty sum still takes one turn, which clears the tile.
        return (Loop(first, ZERO, maximum(total, 1), body, step=step),)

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
        return is_linear and is_plain and all(isinstance(atom, Var) for atom in Polynomial.of(index).atoms)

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
        element = Load(self.tile.name, (row.position, column.position), self.dtype)
        lowering = self._lowering(row, column)
        exact = lowering.expr(self.found.reduction)
        again = If(call("isnan", element), (*lowering.steps, Store(self.tile.name, element.indices, exact)))
        i, j = self.fresh.var("row"), self.fresh.var("column")
        test = Accumulate(has_nan, call("isnan", Load(self.tile.name, (i, j), self.dtype)))
        return (
            Begin(has_nan, Reducer.ANY, FALSE),
            *nested([(i, ZERO, rows.count), (j, ZERO, columns.count)], (test,)),
            If(has_nan, row.around(column.around((again,))), is_rare=True),
        )

    def _finish(self, rows: Window, columns: Window) -> Block:
        row, column = self._walk(rows), self._walk(columns)
        total = self.fresh.var("total", self.dtype)
        lowering = self._lowering(row, column)
        lowering.steps.append(
            Declare(total, Load(self.tile.name, (row.position, column.position), self.dtype))
        )
        value = replace_all(self.define.value, self.found.reduction, total)
        lowering.store(self.define.target, self.define.indices, value)
        return column.in_rows(row.around(column.in_run(tuple(lowering.steps))))

    def _lowering(self, *walks: _Walk) -> Lowering:
        found = self.found
        facts = self.context.facts.within(
            *found.shared, *found.rows.axes, *found.columns.axes, *found.reduction.ranges
        )
        values = {var: value for walk in walks for var, value in walk.values.items()}
        batch = values.pop(BATCH_INDEX, BATCH_INDEX)
        hint = spelling(self.define.target)
        return Lowering(self.context.tensors, facts, self.fresh, hint, batch, ChainMap(values))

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
