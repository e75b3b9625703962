"""The range test that decides, tile by tile, whether Winograd's method is as good as the direct form.

The transforms mix a whole tile of the data, so each output takes on rounding errors in proportion to the
greatest value in the tile, even one outside its window. The test compares the pixels' *peaks*:

    peak[n, i, j] = max(abs(x[n, i, j, c]) * influence[c] for c in range(C))
"""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy

from opkiln.graph.planning.layers import Layer
from opkiln.graph.planning.straight_line import StraightLine
from opkiln.graph.planning.toom_cook import TAPS, Transforms
from opkiln.ir.construct import all_of, call, constant, whole_axis
from opkiln.ir.expressions import Cast, Expr, Load, Reduce, Reducer, Select
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Tensor
from opkiln.spec.dtypes import DType

_LEAST_PART = 2.0**-8  # of the total of a tile's peaks, that each window and most pixels must have
_LEAST_SHARE = 2.0**-20


def peak_of(layer: Layer, pixel: Sequence[Expr], influence: Tensor, fresh: NameSupply) -> Reduce:
    """The data has its channels last."""
    channel = fresh.var("c")
    size = call("abs", Load(layer.data.tensor, (*pixel, channel), DType.FLOAT32))
    term = call("mul", size, Load(influence.name, (channel,), DType.FLOAT32))
    return Reduce(Reducer.MAX, (whole_axis(channel, influence.shape[0]),), term)


def influence_of(taps: numpy.ndarray, matrices: Transforms) -> numpy.ndarray:
    """Follows each channel's greatest share in a filter, so that one in other units hides no outlier.

    It is so large that a peak is 0 only where the data is, and overflows before the transforms or sums do.
    `taps` are the weights as `[row, column, channel, filter]`.
    """
    sizes, limits = numpy.abs(taps).max(axis=(0, 1)).astype(numpy.float64), numpy.finfo(numpy.float32)
    shares = (sizes / numpy.maximum(sizes.max(axis=0), limits.tiny)).max(axis=1)
    data, weights, output = (
        numpy.abs(matrix).sum(axis=1).max() ** 2
        for matrix in (matrices.data, matrices.weights, matrices.output)
    )
    gain = data * max(weights * sizes.sum(axis=0).max() * output, 1)
    with numpy.errstate(over="ignore"):  # then every tile fails the test
        return numpy.asarray(gain * numpy.maximum(shares / _LEAST_SHARE, 1), numpy.float32)


def range_test(peaks: Sequence[Sequence[Expr]], code: StraightLine) -> Expr:
    """The tile's *verdict*: -1 if it fails, and else a bit for each window that holds more than zeros.

    Zeros, as padding or from a ReLU, add no error, so only the other pixels and windows count.
    """
    zero = constant(0, DType.FLOAT32)

    def total(values: Iterable[Expr]) -> Expr:
        """As a tree, for a short chain of dependencies."""
        level = list(values)
        while len(level) > 1:
            level = [*level[2:], code.named(call("add", *level[:2]))]
        return level[0]

    def window_totals(row: Sequence[Expr]) -> list[Expr]:
        return [total(row[start : start + TAPS]) for start in range(len(row) - TAPS + 1)]

    def count_above(floor: Expr) -> Expr:
        return total(Cast(call("gt", peak, floor), DType.INT32) for row in peaks for peak in row)

    windows = list(zip(*map(window_totals, zip(*map(window_totals, peaks), strict=True)), strict=True))
    whole = total(peak for row in peaks for peak in row)
    floor = code.named(call("mul", whole, constant(_LEAST_PART, DType.FLOAT32)))
    large = count_above(floor)
    bits = total(
        call("shl", Cast(call("gt", each, zero), DType.INT32), constant(n, DType.INT32))
        for n, each in enumerate(chain(*windows))
    )
    tests = [
        call("isfinite", whole),
        *(call("or", call("ge", each, floor), call("eq", each, zero)) for each in chain(*windows)),
        # Outliers can lie in every window, and yet count for nothing in some, where their weights are 0.
        call("ne", large, constant(1, DType.INT32)),
        call("ge", call("add", large, large), count_above(zero)),
    ]
    return Select(all_of(tests), bits, constant(-1, DType.INT32))


def has_passed(verdict: Expr) -> Expr:
    return call("ge", verdict, constant(0, DType.INT32))


def unless_all_zero(verdict: Expr, window: int, value: Expr) -> Expr:
    """A window of zeros gives exactly 0, and not the rounding errors of the rest of its tile."""
    bit = call("and", verdict, constant(1 << window, DType.INT32))
    return Select(call("ne", bit, constant(0, DType.INT32)), value, constant(0, value.dtype))
