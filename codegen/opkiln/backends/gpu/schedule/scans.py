"""Recurrences that are running sums, maxima or minima along their last axis, as parallel prefix scans.

    y[r, t] = x[r, t] + (y[r, t - 1] if t > 0 else 0)
becomes
    team for r in range(R):
        y[r, :] = inclusive_scan(add, x[r, :])
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

from opkiln.backends.gpu.schedule.launches import has_too_few_teams, team_bits
from opkiln.backends.gpu.schedule.model import Launch, Scan, Space
from opkiln.backends.gpu.schedule.split import cut
from opkiln.backends.gpu.schedule.stages import as_pieces, axis_of, for_device, pieces_of
from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import has_checks
from opkiln.ir.construct import COMBINERS, call, identity, less, minus, negation, operands_of, whole_axis
from opkiln.ir.expressions import TRUE, ZERO, Apply, Expr, Load, Range, Reduce, Reducer, Select, Var
from opkiln.ir.facts import slacks
from opkiln.ir.statements import Define, Source
from opkiln.ir.traverse import loads, reductions, transform
from opkiln.loops.context import PlanContext
from opkiln.loops.lower import Lowering
from opkiln.loops.stage import Origin, Stage
from opkiln.loops.steps import Assign, Store
from opkiln.passes.simplify import copy_of
from opkiln.passes.split import piece_of

_REDUCERS = {"add": Reducer.SUM, "max": Reducer.MAX, "min": Reducer.MIN}
_WIDTH = 4


@dataclass(frozen=True)
class Prefix:
    """`target[indices]` is `before`, combined with each `term` so far along `along`, at each of `rows`."""

    target: str
    indices: tuple[Var, ...]
    reducer: Reducer
    term: Expr
    before: Expr
    rows: tuple[Range, ...]
    along: Range
    longest: Expr
    source: Source


@dataclass(frozen=True, kw_only=True)
class ScanStage(Stage):
    prefix: Prefix
    carry: Var
    terms: str


def find_prefix(define: Define, context: PlanContext) -> Prefix | None:
    def reads_target(expr: Expr) -> bool:
        return any(load.tensor == define.target for load in loads(expr))

    if not define.indices or not reads_target(define.value):
        return None
    if has_checks(define.value) or any(reductions(define.value)):
        return None
    *rows, along = map(whole_axis, define.indices, context.tensors[define.target].shape)
    first, later = (_resolved(define.value, along.var, is_first) for is_first in (True, False))
    if not isinstance(later, Apply) or later.function not in _REDUCERS:
        return None
    previous = Load(define.target, (*define.indices[:-1], minus(along.var, 1)), later.dtype)
    operands = list(operands_of(later.function, later))
    others = [operand for operand in operands if operand != previous]
    if len(others) != len(operands) - 1 or any(map(reads_target, (first, *others))):
        return None
    reducer = _REDUCERS[later.function]
    nothing = identity(reducer, later.dtype)
    term = reduce(lambda a, b: call(later.function, a, b), others)
    if [operand for operand in operands_of(later.function, first) if operand != nothing] != others:
        term = Select(less(0, along.var), term, first)
    return Prefix(
        define.target, define.indices, reducer, term, nothing, tuple(rows), along, along.stop, define.source
    )


def split_prefix(prefix: Prefix, context: PlanContext) -> Iterator[Define | Prefix]:
    """The total of each part, a scan of those, and a scan of each part that starts from the ones before."""
    shape, outer = context.tensors[prefix.target].shape[:-1], prefix.indices[:-1]
    parts, span = cut(prefix.along.stop, (), shape, True, context)
    dtype, part = prefix.term.dtype, context.fresh.var("part")
    totals, running = (context.new_tensor(hint, dtype, (*shape, parts)) for hint in ("totals", "running"))
    piece, each = piece_of(prefix.along, part, span), whole_axis(part, parts)

    total = copy_of(Reduce(prefix.reducer, (piece,), prefix.term), {}, context.fresh)
    yield Define(totals.name, (*outer, part), total, prefix.source)
    term = Load(totals.name, (*outer, part), dtype)
    yield replace(prefix, target=running.name, indices=(*outer, part), term=term, along=each, longest=parts)
    before = Select(less(0, part), Load(running.name, (*outer, minus(part, 1)), dtype), prefix.before)
    yield replace(prefix, before=before, rows=(*prefix.rows, each), along=piece, longest=span)


def scan_stage(prefix: Prefix, context: PlanContext) -> ScanStage:
    dtype = prefix.term.dtype
    carry, terms = context.fresh.var("carry", dtype), context.new_private("terms", dtype, (prefix.longest,))
    facts = context.facts.within(*prefix.rows, prefix.along)
    opening, gather = (Lowering(context.tensors, facts, context.fresh) for _ in range(2))
    before, term = opening.expr(prefix.before), gather.expr(prefix.term)
    own = (prefix.along.var,)
    block = as_pieces(
        (*opening.steps, Assign(carry, before)),
        (*gather.steps, Store(terms.name, own, term)),
        (Store(prefix.target, prefix.indices, Load(terms.name, own, dtype)),),
    )
    sources = (Origin(prefix.target, prefix.source.text, prefix.source.location),)
    return ScanStage(
        for_device(block, context), sources, is_fixed=True, prefix=prefix, carry=carry, terms=terms.name
    )


def scan_launch(stage: ScanStage, context: PlanContext) -> Launch:
    prefix = stage.prefix
    *rows, along = (axis_of(s.var, s.start, s.stop, context) for s in (*prefix.rows, prefix.along))
    grid = Space(tuple(rows))
    chunks = Space((replace(along, extent=prefix.longest),), _WIDTH).chunks
    form = Scan(
        Space((along,), _WIDTH),
        chunks,
        team_bits(grid.chunks, chunks, 1, TRUE, context),
        COMBINERS[prefix.reducer],
        identity(prefix.reducer, prefix.term.dtype),
        stage.carry,
        stage.terms,
        *pieces_of(stage.block),
    )
    return Launch(
        grid, form, stage.block, stage.sources, too_few_tasks=has_too_few_teams(grid.chunks, chunks)
    )


def _resolved(value: Expr, along: Var, is_first: bool) -> Expr:
    """`value` at the start of a row, or anywhere else."""

    def means_later(condition: Expr) -> bool:
        return condition == call("ne", along, ZERO) or slacks(condition) == (Polynomial.of(along) - 1,)

    def choose(node: Expr) -> Expr:
        if isinstance(node, Select) and means_later(node.condition):
            return node.otherwise if is_first else node.then
        if isinstance(node, Select) and means_later(negation(node.condition)):
            return node.then if is_first else node.otherwise
        return node

    return transform(value, choose)
