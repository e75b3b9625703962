"""Sums over narrow weights that come in short runs, such as 4-bit codes with a scale for each 32.

    y[n] = sum(nibble(w[n, 16 * g + j], r) * scale[n, g] * x[32 * g + 2 * j + r] for g, j, r)
becomes, with 8 lanes,
    ordered[g, r, j] = x[32 * g + 2 * j + r]
    y[n] = sum(sum(scale[n, g] * sum(nibble(w[n, 16 * g + 8 * v + lane], r) * ordered[g, r, 8 * v + lane]
                                     for v, r) for g) for lane)

Each lane then keeps its own sum to the end of the row, and the weights are read once, as they lie.
"""

from collections.abc import Iterator
from dataclasses import replace

from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import has_checks
from opkiln.ir.construct import call, integer, plus, product, whole_axis
from opkiln.ir.expressions import TINY_TRIP, Apply, Cast, Expr, Load, Range, Reduce, Reducer
from opkiln.ir.statements import Define
from opkiln.ir.traverse import (
    clause_parts,
    free_vars,
    loads,
    reductions,
    replace_all,
    tensors_read,
    transform,
    unconditional,
)
from opkiln.passes.bounds import is_safe
from opkiln.passes.context import Context
from opkiln.passes.contractions import factors, multiplied, reads_panels, uses_chain_rule
from opkiln.passes.inline import define_over
from opkiln.passes.simplify import copy_of
from opkiln.spec.dtypes import DType

_LONGEST_RUN = 256  # terms that repay a sum across the lanes


def is_narrow(value: Expr) -> bool:
    return any(read.dtype.bytes < 4 for read in loads(value))


def deinterleave(define: Define, context: Context, runs_last: bool = True) -> Iterator[Define]:
    """Where several terms come from each byte, the other operand is stored in the order of the bytes.

    Without `runs_last`, the sum still takes the terms of each byte together.
    """
    axes = list(map(whole_axis, define.indices, context.tensors[define.target].shape))
    for total in _narrow_sums(define, context):
        *outer, run, part = (None, *total.ranges)
        is_shared = any(_steps_along(read, run) and part.var not in free_vars(read) for read in _bytes(total))
        if not (run and is_shared and 0 < _length(part) <= TINY_TRIP):
            continue
        ranges, value = (*filter(None, outer), part, run), _widened(total.value)
        facts = context.facts.within(*axes, *ranges)
        for read in dict.fromkeys(loads(value)):
            used = [axis for axis in (*axes, *ranges) if axis.var in free_vars(read)]
            is_reused = any(axis not in used for axis in axes) and all(
                axis == whole_axis(axis.var, axis.stop) and context.facts.is_symbolic(axis.stop)
                for axis in used
            )
            if part in used and run in used and is_reused and is_safe(read, facts, context.tensors):
                yield (made := define_over("ordered", used, read, define.source, context))
                value = replace_all(value, read, Load(made.target, tuple(a.var for a in used), read.dtype))
        define = replace(
            define,
            value=replace_all(
                define.value, total, Reduce(Reducer.SUM, ranges if runs_last else total.ranges, value)
            ),
        )
    yield define


def sum_by_lanes(define: Define, lanes: int, context: Context) -> Define:
    for total in _narrow_sums(define, context):
        *outer, run = total.ranges
        length, along = _length(run), [read for read in loads(total) if run.var in free_vars(read)]
        if not (outer and 0 < length <= _LONGEST_RUN and length % lanes == 0):
            continue
        if not (any(map(is_narrow, along)) and all(_steps_along(read, run) for read in along)):
            continue
        lane, vector = (
            whole_axis(context.fresh.var(hint), integer(count))
            for hint, count in (("lane", lanes), ("v", length // lanes))
        )
        scales = [part for part in factors(total.value) if run.var not in free_vars(part)]
        rest = [part for part in factors(total.value) if run.var in free_vars(part)]
        used = {var for part in scales for var in free_vars(part)}
        groups = [span for span in outer if span.var in used or not 0 < _length(span) <= TINY_TRIP]
        term = _widened(multiplied(rest))
        term = copy_of(term, {run.var: plus(product([vector.var, lanes]), lane.var)}, context.fresh)
        term = Reduce(Reducer.SUM, (vector, *(span for span in outer if span not in groups)), term)
        term = multiplied([*scales, term])
        term = Reduce(Reducer.SUM, tuple(groups), term) if groups else term
        define = replace(define, value=replace_all(define.value, total, Reduce(Reducer.SUM, (lane,), term)))
    return define


def _narrow_sums(define: Define, context: Context) -> list[Reduce]:
    """Of floats, whose ranges can go in any order."""
    if define.target in tensors_read(define):
        return []
    totals = (node for node in unconditional(define.value) if isinstance(node, Reduce))
    return [
        total
        for total in dict.fromkeys(totals)
        if total.reducer is Reducer.SUM and total.dtype is DType.FLOAT32 and is_narrow(total)
        if not (
            total.filters or has_checks(total) or any(reductions(total.value)) or reads_panels(total, context)
        )
        if all(
            free_vars(end).isdisjoint(s.var for s in total.ranges)
            for span in total.ranges
            for end in clause_parts(span)
        )
        if free_vars(total) <= context.facts.symbols | set(define.indices)
        if not uses_chain_rule(total)
    ]


def _bytes(total: Reduce) -> Iterator[Load]:
    return (read for read in loads(total) if read.dtype.bytes == 1)


def _length(span: Range) -> int:
    is_whole = span == whole_axis(span.var, span.stop)
    return (is_whole and Polynomial.of(span.stop).constant) or 0


def _steps_along(read: Load, span: Range | None) -> bool:
    """Whether the index takes it from each element to the next."""
    if not (span and read.indices) or any(span.var in free_vars(at) for at in read.indices[:-1]):
        return False
    parts = Polynomial.of(read.indices[-1]).linear_in(span.var)
    return parts is not None and parts[0].constant == 1


def _widened(value: Expr) -> Expr:
    """Bits are picked from a byte after it is widened, so that all its parts share that step."""

    def widen(node: Expr) -> Expr:
        match node:
            case Cast(Apply("and" | "shr" as function, operands), DType.INT32 | DType.FLOAT32):
                if node.value.dtype is DType.UINT8:
                    wide = call(function, *(widen(Cast(operand, DType.INT32)) for operand in operands))
                    return wide if node.dtype is DType.INT32 else Cast(wide, node.dtype)
        return node

    return transform(value, widen)
