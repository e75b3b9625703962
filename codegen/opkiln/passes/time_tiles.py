"""Time skewing: a band of rows takes several steps while it is in the cache, each a little behind the last.

    for t in range(steps):
        for i in range(1, N - 1): b[i] = a[i - 1] + a[i + 1]
        for i in range(1, N - 1): a[i] = b[i - 1] + b[i + 1]
becomes, where the tensors are large,
    for 8 steps at a time: for end in the ends of the bands: for k in range(8):
        for i in the band that ends at end - 2 * k: b[i] = a[i - 1] + a[i + 1]
        for i in the band that ends at end - 2 * k - 1: a[i] = b[i - 1] + b[i + 1]
"""

from collections.abc import Set
from dataclasses import replace
from functools import reduce

from opkiln.ir import dependence
from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import can_fail
from opkiln.ir.construct import (
    all_of,
    ceil_divide,
    floor_divide,
    less,
    maximum,
    minimum,
    minus,
    plus,
    product,
    whole_axis,
)
from opkiln.ir.coverage import is_scratch
from opkiln.ir.expressions import Expr, Range
from opkiln.ir.facts import Facts
from opkiln.ir.renaming import Copy
from opkiln.ir.statements import Carried, For, If, Loop, Step, Store
from opkiln.ir.traverse import reductions, walk_steps
from opkiln.passes.context import Context

BAND_BYTES = 2 << 20
_FEWEST_BANDS = 8
_STEPS_AT_ONCE = 8
_MOST_REACH = 4


def tile_time(statement: Loop, wanted: Set[str], context: Context) -> Loop:
    """`wanted` are the tensors that are read after the statement."""
    match statement.body:
        case (For(span, body) as loop,) if context.facts.is_counted(span) and not can_fail(statement):
            skew = _skew(loop, context)
        case _:
            return statement
    if not skew:
        return statement
    tensors = [context.tensors[carried.tensor] for carried in statement.carried]
    row_bytes = reduce(plus, (product([tensor.dtype.bytes, *tensor.shape[1:]]) for tensor in tensors))
    band_bytes = context.decide(
        "band-bytes", span.var.name, (256, BAND_BYTES // 2, BAND_BYTES, 4 * BAND_BYTES), BAND_BYTES
    )
    band = maximum(floor_divide(band_bytes, maximum(row_bytes, 1)), 1)
    rows = reduce(maximum, dict.fromkeys(tensor.shape[0] for tensor in tensors))

    # The other form keeps its workspaces to itself, and so need not store them.
    scratch = (tensor for tensor in tensors if tensor.name not in wanted and is_scratch(body, tensor))
    own = {each.name: context.new_tensor(each.name, each.dtype, each.shape).name for each in scratch}
    (copy,) = Copy(tensors=own, fresh=context.fresh).step(loop)
    assert isinstance(copy, For)
    choice = If(
        less(product([band, _FEWEST_BANDS]), rows), (_in_bands(copy, skew, band, rows, context),), (loop,)
    )
    carried = (*statement.carried, *(Carried(name, None, overwrites=True) for name in own.values()))
    return Loop(carried, (choice,), statement.source)


def _skew(loop: For, context: Context) -> int | None:
    """How far each nest must stay behind the one before it, if each touches only rows near its own."""
    written = dependence.writes(loop.body)
    if dependence.has_break(loop.body):
        return None
    skew = 1
    for nest in loop.body:
        row, facts = _row(nest, context), context.facts.within(*_ranges(nest))
        if row is None or written & dependence.exposed_reads([nest]):
            return None
        for element in (each for each in dependence.accesses((nest,)) if each.tensor in written):
            reach = _reach(Polynomial.of(element.indices[0]) - row, facts) if element.indices else None
            if reach is None or (reach and isinstance(element, Store)):
                return None
            skew = max(skew, reach)
    return skew


def _row(nest: Step, context: Context) -> Expr | None:
    """Its outermost index, if that is the row of its first store; or the one row that it sets."""
    store = next((step for step in walk_steps([nest]) if isinstance(step, Store)), None)
    if not (store and store.indices) or isinstance(nest, If):
        return None
    row = store.indices[0]
    if isinstance(nest, For) and row == nest.range.var:
        can_be_cut = dependence.carried_by(nest).isdisjoint(dependence.exposed_reads(nest.body))
        return row if can_be_cut and context.facts.is_counted(nest.range) else None
    return row if context.facts.is_symbolic(row) else None


def _ranges(nest: Step) -> list[Range]:
    """Those whose facts hold throughout the nest: its own, and those of its windows."""
    windows = (
        span for e in dependence.all_expressions([nest]) for each in reductions(e) for span in each.ranges
    )
    inner = [*windows, *(step.range for step in walk_steps([nest]) if isinstance(step, For))]
    fixed = [span for span in inner if ((Polynomial.of(span.stop) - span.start).constant or 0) > 0]
    return [nest.range, *fixed] if isinstance(nest, For) else fixed


def _reach(offset: Polynomial, facts: Facts) -> int | None:
    return next(
        (n for n in range(_MOST_REACH + 1) if facts.proves(offset + n) and facts.proves(-offset + n)), None
    )


def _in_bands(loop: For, skew: int, band: Expr, rows: Expr, context: Context) -> For:
    turn, number, k = (context.fresh.var(hint) for hint in (loop.range.var.name, "band", loop.range.var.name))
    steps, lag = minus(loop.range.stop, loop.range.start), skew * len(loop.body)
    time = plus(plus(loop.range.start, product([turn, _STEPS_AT_ONCE])), k)
    nests: list[Step] = []
    for position, nest in enumerate(Copy({loop.range.var: time}, fresh=context.fresh).steps(loop.body)):
        first = minus(product([number, band]), plus(product([k, lag]), position * skew))
        row, last = _row(nest, context), plus(first, band)
        if isinstance(nest, For) and row == (span := nest.range).var:
            nests.append(
                replace(
                    nest, range=replace(span, start=maximum(span.start, first), stop=minimum(span.stop, last))
                )
            )
        elif row:
            nests.append(If(all_of([less(minus(first, 1), row), less(row, last)]), (nest,)))
    in_turn = For(
        whole_axis(k, minimum(minus(steps, product([turn, _STEPS_AT_ONCE])), _STEPS_AT_ONCE)), tuple(nests)
    )
    bands = For(whole_axis(number, ceil_divide(plus(rows, lag * _STEPS_AT_ONCE), band)), (in_turn,))
    return For(whole_axis(turn, ceil_divide(steps, _STEPS_AT_ONCE)), (bands,), location=loop.location)
