"""The range test that decides, tile by tile, whether Winograd's method is as good as the direct form.

The transforms mix a whole tile of the data, so each output takes on rounding errors in proportion to the
greatest value in the tile, even one outside its window. The test compares the pixels' peaks:

    high[n, i, j] = max(abs(x[n, i, j, c]) * greatest[c] for c in range(C))
    low[n, i, j] = min(high[n, i, j], sum(abs(x[n, i, j, c]) * least[c] for c in range(C)))

`high` bounds the error that a pixel causes in any filter, and `low` the error that it excuses in all of them.
They differ where some filters ignore a large channel, which must not hide those filters' outliers.
"""

from collections.abc import Iterable, Sequence
from itertools import chain

import numpy

from opkiln.graph.planning.layers import Layer
from opkiln.graph.planning.straight_line import StraightLine
from opkiln.graph.planning.toom_cook import TAPS, Transforms
from opkiln.ir.construct import all_of, call, constant, whole_axis
from opkiln.ir.expressions import Cast, Expr, Load, Reduce, Reducer, Select
from opkiln.ir.program import Tensor
from opkiln.spec.dtypes import DType

_LEAST_PART = 2.0**-8  # of the total of a tile's peaks, that each window and most pixels must have
_LEAST_SHARE = 2.0**-20
# How far a peak may be above the sum of a filter's terms. In ResNet-18, 99% of pixels are within 9.
_ALLOWANCE = 8
_LEAST_COMMON_SHARE = 0.5  # summed over the channels; ResNet-18 has 1 to 17

Grid = Sequence[Sequence[Expr]]


def peaks_of(layer: Layer, pixel: Sequence[Expr], shares: Sequence[Tensor], code: StraightLine) -> list[Expr]:
    """`high` and `low`. `shares` hold the arrays of `channel_weights`. The data has its channels last."""

    def reduced(reducer: Reducer, weights: Tensor) -> Expr:
        channel = code.fresh.var("c")
        size = call("abs", Load(layer.data.tensor, (*pixel, channel), DType.FLOAT32))
        term = call("mul", size, Load(weights.name, (channel,), DType.FLOAT32))
        return code.named(Reduce(reducer, (whole_axis(channel, weights.shape[0]),), term))

    high, common = map(reduced, (Reducer.MAX, Reducer.SUM), shares)
    return [high, call("min", high, common)]


def usually_passes(taps: numpy.ndarray) -> bool:
    """Not where nearly every channel is ignored by some filter, as in a block-diagonal layer."""
    return bool(_shares(taps).min(axis=1).sum() >= _LEAST_COMMON_SHARE)


def channel_weights(taps: numpy.ndarray, matrices: Transforms) -> tuple[numpy.ndarray, numpy.ndarray]:
    """`greatest` and `least`. They follow each channel's share in the filters, so its units do not matter.

    They are so large that a peak is 0 only where the data is, and overflows before the transforms or sums do.
    `taps` are the weights as `[row, column, channel, filter]`.
    """
    data, weights, output = (
        numpy.abs(matrix).sum(axis=1).max() ** 2
        for matrix in (matrices.data, matrices.weights, matrices.output)
    )
    gain = data * max(weights * _magnitudes(taps).sum(axis=0).max() * output, 1)
    shares = _shares(taps) / _LEAST_SHARE
    with numpy.errstate(over="ignore"):  # then every tile fails the test
        return (
            numpy.asarray(gain * numpy.maximum(shares.max(axis=1), 1), numpy.float32),
            numpy.asarray(gain * shares.min(axis=1) * _ALLOWANCE, numpy.float32),
        )


def _magnitudes(taps: numpy.ndarray) -> numpy.ndarray:
    return numpy.asarray(numpy.abs(taps).max(axis=(0, 1)), numpy.float64)


def _shares(taps: numpy.ndarray) -> numpy.ndarray:
    """`[channel, filter]`: as a part of the filter's greatest weight. Filters of zeros have no error."""
    sizes = _magnitudes(taps)
    greatest = sizes.max(axis=0)
    is_live = numpy.isfinite(greatest) & (greatest > 0)
    return sizes[:, is_live] / greatest[is_live] if is_live.any() else numpy.zeros_like(sizes)


def range_test(highs: Grid, lows: Grid, code: StraightLine) -> Expr:
    """The tile's *status*: -1 if it fails, and else a bit for each window that holds more than zeros.

    Zeros, as padding or from a ReLU, add no error, so only the other pixels and windows count.
    """
    zero = constant(0, DType.FLOAT32)

    def total(values: Iterable[Expr]) -> Expr:
        """As a tree, for a short chain of dependencies."""
        level = list(values)
        while len(level) > 1:
            level = [*level[2:], code.named(call("add", *level[:2]))]
        return level[0]

    def window_totals(peaks: Grid) -> list[Expr]:
        for _ in range(2):
            rows = ([total(row[n : n + TAPS]) for n in range(len(row) - TAPS + 1)] for row in peaks)
            peaks = list(zip(*rows, strict=True))
        return list(chain(*peaks))

    def count_above(peaks: Grid, floor: Expr) -> Expr:
        return total(Cast(call("gt", peak, floor), DType.INT32) for peak in chain(*peaks))

    windows, whole = window_totals(highs), total(chain(*highs))
    floor = code.named(call("mul", whole, constant(_LEAST_PART, DType.FLOAT32)))
    large = count_above(lows, floor)
    bits = total(
        call("shl", Cast(call("gt", each, zero), DType.INT32), constant(n, DType.INT32))
        for n, each in enumerate(windows)
    )
    tests = [
        call("isfinite", whole),
        *(
            call("or", call("ge", low, floor), call("eq", high, zero))
            for high, low in zip(windows, window_totals(lows), strict=True)
        ),
        # Outliers can lie in every window, and yet count for nothing in some, where their weights are 0.
        call("ne", large, constant(1, DType.INT32)),
        call("ge", call("add", large, large), count_above(highs, zero)),
    ]
    return Select(all_of(tests), bits, constant(-1, DType.INT32))


def has_passed(status: Expr) -> Expr:
    return call("ge", status, constant(0, DType.INT32))


def unless_all_zero(status: Expr, window: int, value: Expr) -> Expr:
    """A window of zeros gives exactly 0, and not the rounding errors of the rest of its tile."""
    bit = call("and", status, constant(1 << window, DType.INT32))
    return Select(call("ne", bit, constant(0, DType.INT32)), value, constant(0, value.dtype))
