"""Recurrences along their last axis as parallel prefix scans: running sums and extremes, and linear ones.

    y[r, t] = x[r, t] + (a[r, t] * y[r, t - 1] if t > 0 else 0)
becomes
    team for r in range(R):
        y[r, :] = inclusive_scan(compose, (a[r, :], x[r, :]))
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

from opkiln.backends.gpu.schedule.launches import has_too_few_teams, team_bits
from opkiln.backends.gpu.schedule.model import Launch, Linear, Scan, Space
from opkiln.backends.gpu.schedule.split import cut
from opkiln.backends.gpu.schedule.stages import FormStage, assigning, space_of
from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import has_checks
from opkiln.ir.construct import (
    COMBINERS,
    call,
    constant,
    identity,
    less,
    minus,
    negation,
    operands_of,
    whole_axis,
)
from opkiln.ir.expressions import TRUE, ZERO, Apply, Expr, Let, Load, Range, Reduce, Reducer, Select, Var
from opkiln.ir.facts import slacks
from opkiln.ir.statements import Define, Source
from opkiln.ir.traverse import loads, reductions, replace_all, substitute, transform
from opkiln.loops.context import PlanContext
from opkiln.loops.lower import Lowering
from opkiln.loops.stage import Origin
from opkiln.loops.steps import If, Loop, Store
from opkiln.passes.simplify import copy_of
from opkiln.passes.split import piece_of
from opkiln.spec.dtypes import DType

_REDUCERS = {"add": Reducer.SUM, "max": Reducer.MAX, "min": Reducer.MIN}
_WIDTH = 4


@dataclass(frozen=True)
class Prefix:
    """`target[indices]` is `before`, combined with each `term` so far along `along`, at each of `rows`.

    In a linear one, a `factor` multiplies what comes before each term, and `written` is the recurrence.
    """

    target: str
    indices: tuple[Var, ...]
    reducer: Reducer
    term: Expr
    before: Expr
    rows: tuple[Range, ...]
    along: Range
    longest: Expr
    source: Source
    factor: Expr | None = None
    written: Expr | None = None

    @property
    def previous(self) -> Load:
        return Load(self.target, (*self.indices[:-1], minus(self.along.var, 1)), self.term.dtype)


class ScanStage(FormStage[tuple[Space, Scan]]):
    """With its grid."""


def find_prefix(define: Define, context: PlanContext) -> Prefix | None:
    def reads_target(expr: Expr) -> bool:
        return any(load.tensor == define.target for load in loads(expr))

    if not define.indices or not reads_target(define.value):
        return None
    if has_checks(define.value) or any(reductions(define.value)):
        return None
    *rows, along = map(whole_axis, define.indices, context.tensors[define.target].shape)
    first, later = (_resolved(define.value, along.var, is_first) for is_first in (True, False))
    previous = Load(define.target, (*define.indices[:-1], minus(along.var, 1)), later.dtype)
    if reads_target(first) or reads_target(replace_all(later, previous, first)):
        return None

    def prefix(reducer: Reducer, term: Expr, *linear: Expr) -> Prefix:
        nothing, whole = identity(reducer, later.dtype), (tuple(rows), along, along.stop)
        return Prefix(define.target, define.indices, reducer, term, nothing, *whole, define.source, *linear)

    if isinstance(later, Apply) and (reducer := _REDUCERS.get(later.function)):
        operands = list(operands_of(later.function, later))
        others = [operand for operand in operands if operand != previous]
        if len(others) == len(operands) - 1 and not any(map(reads_target, others)):
            term = reduce(lambda a, b: call(later.function, a, b), others)
            is_alike = [
                each for each in operands_of(later.function, first) if each != identity(reducer, later.dtype)
            ] == others
            return prefix(reducer, term if is_alike else Select(less(0, along.var), term, first))
    if later.dtype not in (DType.FLOAT32, DType.FLOAT64) or not (parts := _linear_parts(later, previous)):
        return None
    factor, term = (
        Select(less(0, along.var), *ways)
        for ways in zip(parts, (constant(0, later.dtype), first), strict=True)
    )
    return prefix(Reducer.SUM, term, factor, define.value)


def _linear_parts(value: Expr, previous: Load) -> tuple[Expr, Expr] | None:
    """The factor of `previous` in it, and the rest."""
    zero = constant(0, previous.dtype)
    if previous not in loads(value):
        return zero, value
    match value:
        case Load() if value == previous:
            return constant(1, previous.dtype), zero
        case Let(var, bound, body):
            return _linear_parts(substitute(body, {var: bound}), previous)
        case Apply("mul_add" | "fma", (a, b, c)):
            return _linear_parts(call("add", call("mul", a, b), c), previous)
        case Apply("neg", (operand,)):
            return _linear_parts(call("sub", zero, operand), previous)
        case Apply("mul" | "div" as function, (a, b)) if previous not in loads(b):
            return (own := _linear_parts(a, previous)) and (
                call(function, own[0], b),
                call(function, own[1], b),
            )
        case Apply("mul", (a, b)) if previous not in loads(a):
            return _linear_parts(call("mul", b, a), previous)
        case Apply("add" | "sub" as function, (a, b)):
            left, right = _linear_parts(a, previous), _linear_parts(b, previous)
            return left and right and (call(function, left[0], right[0]), call(function, left[1], right[1]))
        case Select(condition, a, b) if previous not in loads(condition):
            left, right = _linear_parts(a, previous), _linear_parts(b, previous)
            return (
                left
                and right
                and (Select(condition, left[0], right[0]), Select(condition, left[1], right[1]))
            )
    return None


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
    dtype, own, around = prefix.term.dtype, (prefix.along.var,), (*prefix.rows, prefix.along)
    carry, terms = (
        context.fresh.var("carry", dtype),
        context.new_private("terms", dtype, (prefix.longest,)).name,
    )
    gather = Lowering(context.tensors, context.facts.within(*around), context.fresh)
    value = gather.expr(prefix.term)
    gather.steps.append(Store(terms, own, value))
    if linear := _linear(prefix, carry, context):
        assert prefix.factor
        value = gather.expr(prefix.factor)
        gather.steps.append(Store(linear.factors, own, value))
    grid, (along,) = space_of(prefix.rows, context), space_of([prefix.along], context).axes
    chunks = Space((replace(along, extent=prefix.longest),), _WIDTH).chunks
    form = Scan(
        Space((along,), _WIDTH),
        chunks,
        team_bits(grid.chunks, chunks, 1, TRUE, context),
        COMBINERS[prefix.reducer],
        identity(prefix.reducer, dtype),
        carry,
        terms,
        assigning(carry, prefix.before, around, context),
        tuple(gather.steps),
        (Store(prefix.target, prefix.indices, Load(terms, own, dtype)),),
        linear,
    )
    return ScanStage.of(
        (grid, form), (Origin(prefix.target, prefix.source.text, prefix.source.location),), context
    )


def _linear(prefix: Prefix, carry: Var, context: PlanContext) -> Linear | None:
    if not prefix.written:
        return None
    start, kept, stop, at = map(context.fresh.var, ("start", "kept", "stop", prefix.along.var.name))
    value = copy_of(
        replace_all(prefix.written, prefix.previous, carry), {prefix.along.var: at}, context.fresh
    )
    step = assigning(carry, value, (*prefix.rows, replace(prefix.along, var=at)), context)
    store = If(negation(less(at, kept)), (Store(prefix.target, (*prefix.indices[:-1], at), carry),))
    factors = context.new_private("factors", carry.dtype, (prefix.longest,))
    return Linear(factors.name, start, kept, stop, (Loop(at, start, stop, (*step, store)),))


def scan_launch(stage: ScanStage, context: PlanContext) -> Launch:
    grid, form = stage.form(context)
    return Launch(
        grid, form, stage.block, stage.sources, too_few_tasks=has_too_few_teams(grid.chunks, form.chunks)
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
