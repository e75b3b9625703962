"""Layers whose weights are small integers times scales: they stay 4 or 8 bits wide, however they are spelt.

    y[t, n] = sum(x[t, k] * ((nibble(packed, n, k) - 8) * scale[n, k // 32]) for k in range(K))
becomes
    y[t, n] = sum(x[t, 32 * g + 8 * w + i] * ((nibble(codes[n, g, w], i) - zeros[n, g]) * scales[n, g]) ...)

with the three constants in panels. The integers are worked out at build time, and so decide the width.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import product

import numpy

from opkiln.backends.cpu.schedule.panels import dequantised, is_addressable
from opkiln.graph.planning.constants import evaluated, lengths
from opkiln.graph.planning.packing import in_panels, packed_constant
from opkiln.graph.planning.region import Region, Statement, live_statements
from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import has_checks
from opkiln.ir.construct import call, constant, integer, whole_axis
from opkiln.ir.expressions import ONE, ZERO, Expr, Load, Range, Reduce, Reducer, Var
from opkiln.ir.program import Tensor
from opkiln.ir.statements import Define
from opkiln.ir.traverse import (
    free_vars,
    loads,
    reductions,
    replace_all,
    tensors_read,
    unconditional,
)
from opkiln.passes.contractions import RESIDENT_BYTES, factors, multiplied, uses_chain_rule
from opkiln.passes.inline import define_over
from opkiln.passes.operands import storable
from opkiln.passes.simplify import copy_of
from opkiln.spec.dtypes import DType

# Of the terms that share a scale: whole words, and within a block of the sum.
_GROUP_SIZES = range(256, 15, -8)


def store_data(region: Region) -> None:
    """Where constant weights multiply an expression, that gets a tensor, which the micro-kernels can read."""

    def stored(define: Define) -> Iterator[Define]:
        for total, data, weights in list(_products(define, region)):
            if isinstance(data, Load) or total.filters or not (found := storable(data, region.context)):
                continue
            made = define_over("data", list(found.axes.values()), found.value, define.source, region.context)
            region.nodes[made.target] = region.nodes[define.target]
            term = call("mul", Load(made.target, tuple(found.axes), data.dtype), _product(weights))
            define = replace(define, value=replace_all(define.value, total, replace(total, value=term)))
            yield made
        yield define

    region.statements = [
        new for old in region.statements for new in (stored(old) if isinstance(old, Define) else [old])
    ]


def pack_quantised(region: Region) -> None:
    def packed(statement: Statement) -> Statement:
        if isinstance(statement, Define):
            for total, data, weights in list(_products(statement, region)):
                if isinstance(data, Load) and (new := _packed(statement, total, data, weights, region)):
                    statement = replace(statement, value=replace_all(statement.value, total, new))
        return statement

    region.statements = live_statements(list(map(packed, region.statements)), region.kept)


def _product(parts: Sequence[Expr]) -> Expr:
    return multiplied(parts) if parts else constant(1, DType.FLOAT32)


def _products(define: Define, region: Region) -> Iterator[tuple[Reduce, Expr, list[Expr]]]:
    """Each sum of data times many constants that depend on the last index, with the factors of the latter."""
    if not define.indices or define.target in tensors_read(define):
        return
    for total in unconditional(define.value):
        if not (isinstance(total, Reduce) and total.reducer is Reducer.SUM and total.dtype is DType.FLOAT32):
            continue
        own = {define.indices[-1], *(span.var for span in total.ranges)}
        weights = [part for part in factors(total.value) if define.indices[-1] in free_vars(part)]
        data = [part for part in factors(total.value) if part not in weights]
        arrays = [region.constants.get(read.tensor) for part in weights for read in loads(part)]
        if (
            not data
            or any(array is None for array in arrays)
            or has_checks(total)
            or any(reductions(total.value))
        ):
            continue
        is_large = sum(array.nbytes for array in arrays if array is not None) > RESIDENT_BYTES
        if is_large and free_vars(_product(weights)) <= own and not uses_chain_rule(total):
            yield total, _product(data), weights


def _packed(define: Define, total: Reduce, data: Load, weights: list[Expr], region: Region) -> Reduce | None:
    column = whole_axis(define.indices[-1], region.tensors[define.target].shape[-1])
    is_whole = all((span.start, span.step) == (ZERO, ONE) for span in total.ranges)
    if total.filters or not is_whole or not lengths((column.stop, *(span.stop for span in total.ranges))):
        return None
    if not any(read.dtype.is_integer for part in weights for read in loads(part)):
        return None
    if not (data.indices and is_addressable(data, total.ranges, region.context)):
        return None
    ranges = sorted(total.ranges, key=partial(_place, data))
    scale = _product([part for part in weights if ranges[-1].var not in free_vars(part)])
    run = _run(data, ranges, free_vars(scale))
    length = math.prod(_length(span) for span in run)
    if not (size := next((size for size in _GROUP_SIZES if length % size == 0), 0)) or not run:
        return None

    outer = ranges[: len(ranges) - len(run)]
    levels = _product([part for part in weights if ranges[-1].var in free_vars(part)])
    values = _values(levels, [column, *ranges], define, region)
    scales = _values(scale, [column, *outer], define, region)[..., None].repeat(length // size, axis=-1)
    values = values.reshape(*scales.shape, size)
    if not (numpy.isfinite(scales).all() and (found := _codes(values))):
        return None
    bits, words, zeros = found
    arrays = {
        "codes": (DType.UINT32, words),
        "zeros": (DType.UINT8, zeros),
        "scales": (DType.FLOAT32, scales),
    }
    names = [
        packed_constant(
            hint, dtype, in_panels(numpy.moveaxis(array, 0, -1), 0) if array.ndim else array, region
        )
        for hint, (dtype, array) in arrays.items()
    ]
    counts = {"group": length // size, "word": size * bits // 32, "place": 32 // bits}
    inner = [
        whole_axis(region.context.fresh.var(hint), integer(count))
        for hint, count in counts.items()
        if count > 1
    ]
    position = reduce(lambda flat, span: flat * span.stop + span.var, inner, Polynomial())
    moved: dict[Var, Expr] = {span.var: ZERO for span in run} | {run[-1].var: position.expr}
    summed = (*outer, *inner)
    weight = dequantised(names, column.var, [span.var for span in summed], bits, has_zeros=zeros.ndim > 0)
    region.note(
        define.target,
        f"the weights stay {bits} bits wide, with a scale for each {size}, and are unpacked in registers",
    )
    return Reduce(Reducer.SUM, summed, call("mul", copy_of(data, moved, region.context.fresh), weight))


def _codes(values: numpy.ndarray) -> tuple[int, numpy.ndarray, numpy.ndarray] | None:
    """The fewest bits that hold them, the words, and one zero point, or else one for each group."""
    lows, highs = numpy.minimum(values.min(axis=-1), 0), values.max(axis=-1)
    for bits, least in product((4, 8), (numpy.asarray(lows.min()), lows)):
        if (highs - least).max() < 2**bits and least.min() > -256:
            codes = (exact := values - least[..., None]).astype(numpy.uint8)
            packed = codes[..., ::2] | codes[..., 1::2] << 4 if bits == 4 else codes
            is_whole = numpy.array_equal(codes, exact) and not (least % 1).any()
            return (bits, packed.view("<u4"), numpy.asarray(-least, numpy.uint8)) if is_whole else None
    return None


def _length(span: Range) -> int:
    return Polynomial.of(span.stop).offset


def _steps(data: Load, span: Range) -> list[int | None]:
    """How far each subscript moves with the index."""
    return [
        parts and parts[0].constant
        for parts in (Polynomial.of(at).linear_in(span.var) for at in data.indices)
    ]


def _place(data: Load, span: Range) -> tuple[int, int]:
    """Sorts the ranges as the data lies."""
    return max(((axis, -abs(step)) for axis, step in enumerate(_steps(data, span)) if step), default=(-1, 0))


def _run(data: Load, ranges: Sequence[Range], apart: set[Var]) -> list[Range]:
    """The last ranges, as far as together they take even steps through the data."""
    unit, run, length = _steps(data, ranges[-1]), list[Range](), 1
    for span in reversed(ranges):
        if (
            span.var in apart
            or None in unit
            or _steps(data, span) != [step and step * length for step in unit]
        ):
            break
        run, length = [span, *run], length * _length(span)
    return run


def _values(value: Expr, axes: Sequence[Range], define: Define, region: Region) -> numpy.ndarray:
    target = Tensor(define.target, DType.FLOAT32, tuple(axis.stop for axis in axes))
    array: numpy.ndarray = evaluated(
        replace(define, indices=tuple(axis.var for axis in axes), value=value), target, region
    )
    return array
