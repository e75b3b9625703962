"""Software prefetching: overlaps waiting with working.

    for n: (for d: top = max(top, x[n, d])); (for d: y[n, d] = exp(x[n, d] - top))
becomes
    for n: (for d: top = max(top, x[n, d])); (for d: prefetch(x[n + 1, d]); y[n, d] = exp(x[n, d] - top))
"""

from collections.abc import Mapping
from dataclasses import replace

from opkiln.backends.cpu.choose import cost
from opkiln.backends.cpu.choose.latency import carried_latency
from opkiln.backends.cpu.schedule.lanes import Lanes, Pattern
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import call, integer, minus, negation, plus
from opkiln.ir.expressions import ZERO, Expr, Var
from opkiln.ir.traverse import free_vars, loads, substitute
from opkiln.loops.buffers import Home
from opkiln.loops.context import PlanContext
from opkiln.loops.effects import Subscripts, effects
from opkiln.loops.steps import (
    MAY_STREAM,
    Block,
    Declare,
    If,
    Loop,
    Prefetch,
    Step,
    loops_in,
    transform_block,
    walk_block,
)

_READ_AHEAD_BYTES = 2048


def prefetch_next_rows(block: Block, context: PlanContext) -> Block:
    """The first pass over a row waits for memory while the others leave it idle. So the longest of those
    asks for the next row as it goes."""

    def visit(step: Step) -> list[Step]:
        if not isinstance(step, Loop):
            return [step]
        if step.vector:
            return [_prefetches_across_rows(step, step.vector.lanes)]
        return [(_rolling_prefetches if step.granule and step.private else _with_prefetches)(step, context)]

    return transform_block(block, visit)


def _with_prefetches(rows: Loop, context: PlanContext) -> Loop:
    passes = [s for s in rows.body if isinstance(s, Loop) and s.vector and not loops_in(s.body)]
    if not passes:
        return rows
    first = passes[0]
    later = [other for other in passes[1:] if (other.start, other.stop) == (first.start, first.stop)]
    reading = effects(first.body)
    sources = _rows_of(reading.loads, first, rows, context)
    fetches: list[Step] = []
    if later:
        host = max(later, key=lambda loop: sum(map(cost.scalar_cost, walk_block(loop.body))))
        fetches += dict.fromkeys(
            _moved(row, {rows.var: plus(rows.var, 1), reader.var: host.var})
            for reader in (first, *later[: later.index(host) + 1])
            for row in _rows_of(effects(reader.body).loads, reader, rows, context)
        )
        # The last pass is as quick to outrun memory, unless it streams.
        results = _rows_of(effects(later[-1].body).stores, later[-1], rows, context)
        if results and host is not later[-1]:
            fetches.append(
                If(negation(MAY_STREAM), tuple(_moved(r, {later[-1].var: host.var}) for r in results))
            )
    else:
        # A lone reduction only reads, and does so faster than the hardware's prefetcher follows.
        host = first
        for row in sources if not reading.stores and not cost.is_long_chain(first) else ():
            distance = _READ_AHEAD_BYTES // context.buffers[row.buffer].dtype.bytes
            fetches.append(_moved(row, {first.var: plus(first.var, distance)}))
    fetching = replace(host, body=(*fetches, *host.body))
    return replace(rows, body=tuple(fetching if step is host else step for step in rows.body))


def _prefetches_across_rows(rows: Loop, width: int) -> Loop:
    """A recurrence with a row in each lane reads more streams than the hardware follows. Its steps take
    turns to ask for the rows of the next lanes."""
    lanes = Lanes(rows)

    def visit(step: Step) -> list[Step]:
        if not isinstance(step, Loop) or not carried_latency(step):
            return [step]
        inside = effects(step.body)
        row = plus(plus(rows.var, width * rows.copies), call("and", step.var, integer(width - 1)))
        fetches = (
            _moved(found, {rows.var: row})
            for name in sorted(inside.buffers)
            for found in [Prefetch(name, inside.accesses(name)[-1])]
            if lanes.access(name, found.indices).pattern is Pattern.STRIDED
            and step.var in free_vars(found.indices[-1])
            and not any(inside.changes(at) or any(loads(at)) for at in found.indices)
        )
        return [replace(step, body=(*fetches, *step.body))]

    return replace(rows, body=transform_block(rows.body, visit))


def _rolling_prefetches(rows: Loop, context: PlanContext) -> Loop:
    """The passes that read only rolling buffers take turns to ask for the next step's rows of the inputs."""
    bounds = {step.var for step in rows.body if isinstance(step, Declare)}
    ahead = {rows.var: plus(rows.var, 1)}
    for loop in (loop for loop in loops_in(rows.body) if not loop.vector):
        ahead[loop.var] = loop.stop if loop.stop in bounds else minus(loop.stop, 1)
    unknown = effects(rows.body).written - bounds
    wanted, hosts = list[Prefetch](), list[Loop]()
    for reader in (loop for loop in loops_in(rows.body) if loop.vector):
        lanes = Lanes(reader)
        found = [
            _moved(Prefetch(name, (*at[:-1], ZERO)), ahead)
            for name, places in effects(reader.body).loads.items()
            for at in places
            if context.buffers[name].home is not Home.PRIVATE
            and lanes.access(name, at).pattern is Pattern.CONTIGUOUS
        ]
        hosts += [] if found else [reader]
        wanted += (f for f in found if not any(free_vars(at) & unknown or any(loads(at)) for at in f.indices))
    # Of the rows of a window, only the last is new.
    wanted = [f for f in dict.fromkeys(wanted) if not any(_is_before(f, g) for g in wanted)]
    hosts.sort(key=lambda loop: -sum(map(cost.scalar_cost, walk_block(loop.body))))

    def visit(step: Step) -> list[Step]:
        if not isinstance(step, Loop) or step not in hosts:
            return [step]
        own = (
            replace(f, indices=(*f.indices[:-1], step.var)) for f in wanted[hosts.index(step) :: len(hosts)]
        )
        return [replace(step, body=(*own, *step.body))]

    return replace(rows, body=transform_block(rows.body, visit))


def _is_before(a: Prefetch, b: Prefetch) -> bool:
    """On an axis that moves."""
    gaps = (
        (Polynomial.of(late) - early).constant
        for early, late in zip(a.indices, b.indices, strict=False)
        if free_vars(early)
    )
    return a.buffer == b.buffer and any(gap is not None and gap > 0 for gap in gaps)


def _rows_of(
    accesses: Mapping[str, list[Subscripts]], along: Loop, rows: Loop, context: PlanContext
) -> list[Prefetch]:
    """Where `along` walks a row that is new in each iteration of `rows`."""
    lanes, changing = Lanes(along), effects([rows]).written - {rows.var, along.var}
    found = []
    for name, (indices, *_) in accesses.items():
        used = {var for index in indices for var in free_vars(index)}
        is_new = rows.var in used | free_vars(along.start) and context.buffers[name].home is not Home.PRIVATE
        is_plain = not used & changing and not any(load for index in indices for load in loads(index))
        if is_new and is_plain and lanes.access(name, indices).pattern is Pattern.CONTIGUOUS:
            found.append(Prefetch(name, indices))
    return found


def _moved(prefetch: Prefetch, values: Mapping[Var, Expr]) -> Prefetch:
    return replace(prefetch, indices=tuple(integer(substitute(index, values)) for index in prefetch.indices))
