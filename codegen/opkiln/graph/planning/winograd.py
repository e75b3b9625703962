"""Rewrites a 3x3 convolution by Winograd's method, where a model of its cost says that this wins.

Tiles of the data are transformed, each point of a tile is a dense layer over the channels, and the results
are transformed back, with the rest of the statement applied to them. A tile that fails the test of
`tile_range.py` gets the direct form in place of that last transform.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import product as pairs

import numpy

from opkiln.graph.planning.layers import Layer
from opkiln.graph.planning.region import Region, Statement
from opkiln.graph.planning.straight_line import StraightLine
from opkiln.graph.planning.tile_range import (
    channel_weights,
    has_passed,
    peaks_of,
    range_test,
    unless_all_zero,
    usually_passes,
)
from opkiln.graph.planning.toom_cook import TAPS, transforms
from opkiln.graph.planning.windows import Window, find_windows, padded_read
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import (
    all_of,
    call,
    ceil_divide,
    constant,
    integer,
    less,
    maximum,
    minimum,
    minus,
    plus,
    product,
    whole_axis,
)
from opkiln.ir.expressions import ONE, Expr, Load, Range, Reduce, Reducer, Var
from opkiln.ir.statements import Carried, Define, For, If, Loop, Step, Store
from opkiln.ir.traverse import reductions, replace_all, substitute
from opkiln.passes.folding import fold_indices
from opkiln.passes.simplify import copy_of
from opkiln.spec.dtypes import DType

_GUESSED_LENGTH = 56  # of an axis whose length is known only at run time
# In the time of one multiply-add:
_WEIGHT_COST = 12  # to fetch a weight from memory
_TRANSFORM_COST = 20  # to transform, store and reload one point of one channel


def use_winograd(layer: Layer, region: Region) -> list[Statement] | None:
    windows, define, data = find_windows(layer, region), layer.define, layer.data
    extents = {span.var: span.stop for span in layer.reduction.ranges}
    if (
        not windows
        or len(windows) != 2
        or len(extents) != 3
        or layer.shared
        or data.dtype is not DType.FLOAT32
    ):
        return None
    if any((w.stride, w.dilation, extents[w.tap]) != (1, 1, integer(TAPS)) for w in windows):
        return None
    channel = next(var for var in layer.summed if var not in {w.tap for w in windows})
    is_channels_last = data.indices[-1] == channel and define.indices[-1] == layer.column
    if (
        not is_channels_last
        or len(list(reductions(define.value))) > 1
        or region.tensors[define.target].batched
    ):
        return None
    outputs = _best_tile(layer, windows, region)
    taps = layer.array(region, (*(w.tap for w in windows), channel, layer.column))
    if not outputs or not usually_passes(taps):
        return None
    method = f"Winograd's F({outputs}x{outputs}, 3x3)"
    region.note(define.target, f"{method}: other rounding; a tile with an outlier takes the direct form")
    return _Rewrite(layer, windows, channel, taps, outputs, region).statements()


def _best_tile(layer: Layer, windows: list[Window], region: Region) -> int | None:
    """How many outputs a tile has along each axis. The batch counts as 1, unless it is known."""
    shape = dict(zip(layer.define.indices, region.tensors[layer.define.target].shape, strict=True))
    lengths = [Polynomial.of(shape.pop(w.position)).constant or _GUESSED_LENGTH for w in windows]
    columns = Polynomial.of(shape.pop(layer.column)).offset
    images = math.prod(Polynomial.of(size).constant or 1 for size in shape.values())
    channels: int = region.constants[layer.weights.tensor].size // (TAPS**2 * columns)

    def cost(outputs: int | None) -> float:
        points = (outputs + TAPS - 1) ** 2 if outputs else TAPS**2
        tiles = images * math.prod(math.ceil(length / (outputs or 1)) for length in lengths)
        moving = tiles * (channels + columns) * _TRANSFORM_COST if outputs else 0
        return points * (channels * columns * max(tiles + _WEIGHT_COST / 4, _WEIGHT_COST) + moving)

    return min((None, 2, 4), key=cost)


class _Block(StraightLine):
    def combination(self, factors: Iterable[float], values: Sequence[Expr]) -> Expr:
        terms = sorted(
            ((f, v) for f, v in zip(factors, values, strict=True) if f), key=lambda term: term[0] != 1
        )
        (first, total), *rest = terms
        total = total if first == 1 else call("mul", constant(first, total.dtype), total)
        for factor, value in rest:
            if abs(factor) == 1:
                total = call("add" if factor > 0 else "sub", total, value)
            else:
                total = call("fma", constant(factor, value.dtype), value, total)
        return self.named(total)

    def butterfly(self, a: Expr, b: Expr) -> tuple[Expr, Expr]:
        return self.named(call("add", a, b)), self.named(call("sub", a, b))

    def to_points(self, matrix: numpy.ndarray, values: Sequence[Expr]) -> list[Expr]:
        """The rows for p and -p differ only in the sign of every other term."""
        points = [self.combination(matrix[0], values)]
        for above, below in zip(matrix[1:-1:2], matrix[2:-1:2], strict=True):
            points += self.butterfly(
                *(self.combination(half / 2, values) for half in (above + below, above - below))
            )
        return [*points, self.combination(matrix[-1], values)]

    def from_points(self, matrix: numpy.ndarray, values: Sequence[Expr]) -> list[Expr]:
        """Even powers take the sum of the values at p and -p, and odd ones their difference."""
        joined = [self.butterfly(a, b) for a, b in zip(values[1:-1:2], values[2:-1:2], strict=True)]
        return [
            self.combination(
                [row[0], *row[1:-1:2], row[-1]], [values[0], *(pair[n % 2] for pair in joined), values[-1]]
            )
            for n, row in enumerate(matrix)
        ]


def _along_both_axes(
    transform: Callable[[Sequence[Expr]], list[Expr]], rows: Iterable[list[Expr]]
) -> Iterable[list[Expr]]:
    """The columns of the result, each as soon as it is made."""
    return map(transform, zip(*map(transform, rows), strict=True))


class _Rewrite:
    def __init__(
        self,
        layer: Layer,
        windows: list[Window],
        channel: Var,
        taps: numpy.ndarray,
        outputs: int,
        region: Region,
    ) -> None:
        self.layer, self.windows, self.channel = layer, windows, channel
        self.taps, self.outputs, self.region = taps, outputs, region
        self.fresh, self.matrices, self.side = region.context.fresh, transforms(outputs), outputs + TAPS - 1
        define = layer.define
        self.extents: dict[Var, Expr] = dict(
            zip(define.indices, region.tensors[define.target].shape, strict=True)
        )
        self.channels = next(span.stop for span in layer.reduction.ranges if span.var == channel)
        pixels = region.tensors[layer.data.tensor].shape[:-1]
        self.peaks = [
            region.new_tensor(hint, DType.FLOAT32, pixels, define.target) for hint in ("high", "low")
        ]
        positions = {window.position for window in windows}
        self.tiles = {
            index: ceil_divide(size, outputs) if index in positions else size
            for index, size in self.extents.items()
            if index != layer.column
        }
        self.statuses = region.new_tensor("statuses", DType.INT32, self.tiles.values(), define.target)
        self.points, self.sums = (
            region.new_tensor(
                hint, DType.FLOAT32, (*self.tiles.values(), integer(self.side**2), last), define.target
            )
            for hint, last in (("points", self.channels), ("sums", self.extents[layer.column]))
        )

    def statements(self) -> list[Statement]:
        made = (self._find_peaks(), self._transform_data(), self._multiply(), self._transform_back())
        return [fold_indices(statement, self.region.tensors, self.region.context.facts) for statement in made]

    def _find_peaks(self) -> Loop:
        """A definition would be fused with the data's producer, and spoil its register tiles."""
        arrays = channel_weights(self.taps, self.matrices)
        shares = [self.region.new_constant("share", DType.FLOAT32, array) for array in arrays]
        names, shape = [tensor.name for tensor in self.peaks], self.peaks[0].shape
        pixel, code = tuple(self.fresh.var("i") for _ in shape), StraightLine(self.fresh)
        values = peaks_of(self.layer, pixel, shares, code)
        code.steps += (Store(name, pixel, value) for name, value in zip(names, values, strict=True))
        return self._loop(names, map(whole_axis, pixel, shape), code.steps)

    def _transform_data(self) -> Loop:
        tile, channel, block = self._tile(), self.fresh.var("c"), _Block(self.fresh)

        def element(*steps: int) -> Expr:
            indices = (*self._pixel(tile, steps), channel)
            return block.named(padded_read(self.layer.data.tensor, indices, self.windows, self.region))

        rows = ([element(a, b) for b in range(self.side)] for a in range(self.side))
        for b, column in enumerate(
            _along_both_axes(lambda row: block.to_points(self.matrices.data, row), rows)
        ):
            for a, value in enumerate(column):
                block.steps.append(
                    Store(self.points.name, (*tile.values(), integer(a * self.side + b), channel), value)
                )
        body = [*self._test(tile), _nest([whole_axis(channel, self.channels)], block.steps)]
        return self._loop([self.points.name, self.statuses.name], self._over(tile), body)

    def _test(self, tile: dict[Var, Var]) -> list[Step]:
        code = StraightLine(self.fresh)

        def peak(tensor: str, *steps: int) -> Expr:
            return code.named(padded_read(tensor, self._pixel(tile, steps), self.windows, self.region))

        side = range(self.side)
        highs, lows = ([[peak(each.name, a, b) for b in side] for a in side] for each in self.peaks)
        status = range_test(highs, lows, code)
        return [*code.steps, Store(self.statuses.name, tuple(tile.values()), status)]

    def _multiply(self) -> Define:
        layer, matrix, taps = self.layer, self.matrices.weights, self.taps
        array = numpy.kron(matrix, matrix) @ taps.reshape(TAPS**2, -1)
        weights = self.region.new_constant(
            "weight", DType.FLOAT32, array.astype(taps.dtype).reshape(-1, *taps.shape[2:])
        )
        tile, (point, channel, column) = (
            self._tile().values(),
            (self.fresh.var(hint) for hint in ("point", "c", "m")),
        )
        term = call(
            "mul",
            Load(self.points.name, (*tile, point, channel), DType.FLOAT32),
            Load(weights.name, (point, channel, column), DType.FLOAT32),
        )
        total = Reduce(Reducer.SUM, (whole_axis(channel, self.channels),), term)
        return Define(self.sums.name, (*tile, point, column), total, layer.define.source)

    def _transform_back(self) -> Loop:
        tile, code = self._tile(), StraightLine(self.fresh)
        status = code.named(Load(self.statuses.name, tuple(tile.values()), DType.INT32))
        choice = If(has_passed(status), (self._from_sums(tile, status),), (self._direct(tile),))
        return self._loop([self.layer.define.target], self._over(tile), [*code.steps, choice])

    def _from_sums(self, tile: dict[Var, Var], status: Expr) -> For:
        column, block = self.fresh.var("m"), _Block(self.fresh)

        def element(a: int, b: int) -> Expr:
            return block.named(
                Load(self.sums.name, (*tile.values(), integer(a * self.side + b), column), DType.FLOAT32)
            )

        rows = ([element(a, b) for b in range(self.side)] for a in range(self.side))
        columns = list(_along_both_axes(lambda row: block.from_points(self.matrices.output, row), rows))
        for a, b in pairs(range(self.outputs), repeat=2):
            place: dict[Var, Expr] = {**tile, self.layer.column: column}
            for w, step in zip(self.windows, (a, b), strict=True):
                place[w.position] = (Polynomial.of(tile[w.position]) * self.outputs + step).expr
            total = unless_all_zero(status, a * self.outputs + b, columns[b][a])
            inside = all_of(less(place[w.position], self.extents[w.position]) for w in self.windows)
            block.steps.append(If(inside, (self._store(place, total),)))
        return _nest([whole_axis(column, self.extents[self.layer.column])], block.steps)

    def _direct(self, tile: dict[Var, Var]) -> For:
        """Its ranges are clamped, which also keeps this rare code from being unrolled."""
        layer, column, outer, taps = self.layer, self.fresh.var("m"), [], []
        place: dict[Var, Expr] = {**tile, layer.column: column}
        for w in self.windows:
            first, position = product([tile[w.position], self.outputs]), self.fresh.var(w.position.name)
            place[w.position] = position
            outer.append(
                Range(position, first, minimum(plus(first, self.outputs), self.extents[w.position]), ONE)
            )
            start, length = plus(w.position, w.offset), self.region.tensors[layer.data.tensor].shape[w.axis]
            taps.append(Range(w.tap, maximum(minus(0, start), 0), minimum(minus(length, start), TAPS), ONE))
        weights = self.region.new_constant("weight", DType.FLOAT32, numpy.ascontiguousarray(self.taps))
        weight = Load(
            weights.name, (*(w.tap for w in self.windows), self.channel, layer.column), DType.FLOAT32
        )
        ranges = (*taps, whole_axis(self.channel, self.channels))
        store = self._store(place, Reduce(Reducer.SUM, ranges, call("mul", layer.data, weight)))
        return _nest([*outer, whole_axis(column, self.extents[layer.column])], [store])

    def _store(self, place: dict[Var, Expr], total: Expr) -> Store:
        """The statement at one element, with `total` for its sum."""
        define = self.layer.define
        value = copy_of(replace_all(define.value, self.layer.reduction, total), place, self.fresh)
        return Store(define.target, tuple(place[index] for index in define.indices), value)

    def _pixel(self, tile: dict[Var, Var], steps: Sequence[int]) -> tuple[Expr, ...]:
        """The data's subscripts, but for the channel, at a place in the tile."""
        indices = [substitute(index, {**tile}) for index in self.layer.data.indices[:-1]]
        for w, step in zip(self.windows, steps, strict=True):
            indices[w.axis] = (Polynomial.of(tile[w.position]) * self.outputs + step + w.offset).expr
        return tuple(indices)

    def _tile(self) -> dict[Var, Var]:
        """A new index for each axis of the result but the columns."""
        return {index: self.fresh.var(index.name) for index in self.tiles}

    def _over(self, tile: dict[Var, Var]) -> list[Range]:
        return [whole_axis(tile[index], size) for index, size in self.tiles.items()]

    def _loop(self, targets: Iterable[str], spans: Iterable[Range], body: Sequence[Step]) -> Loop:
        carried = tuple(Carried(target, None, overwrites=True) for target in targets)
        return Loop(carried, (_nest(spans, body),), self.layer.define.source)


def _nest(spans: Iterable[Range], body: Sequence[Step]) -> For:
    outer, *inner = spans
    return For(outer, (_nest(inner, body),) if inner else tuple(body), is_independent=True)
