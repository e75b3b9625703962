"""Overlaps waiting with working: for memory across the passes over a row, and for results within a map."""

from collections.abc import Mapping
from dataclasses import replace

from opkiln.ir.construct import integer, negation, plus, spelling
from opkiln.ir.expressions import Expr, Var
from opkiln.ir.traverse import free_vars, loads, substitute
from opkiln.schedule import cost
from opkiln.schedule.buffers import Home
from opkiln.schedule.context import Context
from opkiln.schedule.effects import Subscripts, effects
from opkiln.schedule.lanes import Lanes, Pattern
from opkiln.schedule.steps import (
    MAY_STREAM,
    Block,
    Declare,
    If,
    Loop,
    Prefetch,
    Step,
    Store,
    loops_in,
    transform_block,
    walk_block,
)


def prefetch_next_rows(block: Block, context: Context) -> Block:
    """The first pass over a row waits for memory while the others leave it idle. So the longest of those
    asks for the next row as it goes."""

    def visit(step: Step) -> list[Step]:
        return [_with_prefetches(step, context) if isinstance(step, Loop) and not step.vector else step]

    return transform_block(block, visit)


def _with_prefetches(rows: Loop, context: Context) -> Loop:
    passes = [
        step for step in rows.body if isinstance(step, Loop) and step.vector and not loops_in(step.body)
    ]
    later = [other for other in passes[1:] if (other.start, other.stop) == (passes[0].start, passes[0].stop)]
    if not later:
        return rows
    host = max(later, key=lambda loop: sum(map(cost.scalar_cost, walk_block(loop.body))))
    next_row = _prefetches(effects(passes[0].body).loads, passes[0], rows, plus(rows.var, 1), host, context)
    # The last pass is as quick to outrun memory, unless it streams.
    results = _prefetches(effects(later[-1].body).stores, later[-1], rows, rows.var, host, context)
    before_stores = [If(negation(MAY_STREAM), results)] if results and host is not later[-1] else []
    fetching = replace(host, body=(*next_row, *before_stores, *host.body))
    return replace(rows, body=tuple(fetching if step is host else step for step in rows.body))


def _prefetches(
    accesses: Mapping[str, list[Subscripts]], user: Loop, rows: Loop, row: Expr, host: Loop, context: Context
) -> Block:
    lanes, changing = Lanes(user), effects([rows]).written - {rows.var, user.var}
    prefetches = []
    for name, (indices, *_) in accesses.items():
        used = {var for index in indices for var in free_vars(index)}
        is_row = (
            lanes.access(name, indices).pattern is Pattern.CONTIGUOUS
            and rows.var in used
            and not used & changing
        )
        is_plain = not any(load for index in indices for load in loads(index))
        if is_row and is_plain and context.buffers[name].home is not Home.PRIVATE:
            place = {rows.var: row, user.var: host.var}
            prefetches.append(Prefetch(name, tuple(integer(substitute(index, place)) for index in indices)))
    return tuple(prefetches)


def delay_stores(block: Block, context: Context) -> Block:
    """With all copies' results computed before any is stored, the compiler can interleave their arithmetic."""

    def named(step: Step) -> list[Step]:
        if not isinstance(step, Store) or isinstance(step.value, Var):
            return [step]
        result = context.fresh.var(f"{spelling(step.buffer)}_lanes", step.value.dtype)
        return [Declare(result, step.value), replace(step, value=result)]

    def visit(step: Step) -> list[Step]:
        if not (isinstance(step, Loop) and step.vector and step.copies > 1 and cost.is_long_chain(step)):
            return [step]
        return [replace(step, body=tuple(new for old in step.body for new in named(old)))]

    return transform_block(block, visit)
