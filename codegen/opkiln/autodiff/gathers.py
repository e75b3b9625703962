"""From a tape's contributions to statements: a gather where subscripts invert, and else a scatter.

    y[i] = x[i + 1] + table[k[i]]
becomes
    d_x[j] = d_y[j - 1] if 0 <= j - 1 < N else 0
    for i in range(N):
        d_table[k[i]] += d_y[i]
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

from opkiln.autodiff.adjoints import Adjoint, Contribution
from opkiln.autodiff.draft import Draft
from opkiln.autodiff.sharing import worth_keeping
from opkiln.autodiff.subscripts import readers_of, unclamped
from opkiln.autodiff.tape import Scope, Tape, ranges_of
from opkiln.autodiff.tape_to_expr import ExprBuilder
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import all_of, call, constant, less, maximum, whole_axis
from opkiln.ir.expressions import (
    BATCH_INDEX,
    TRUE,
    Apply,
    Expr,
    Let,
    Load,
    Range,
    Reduce,
    Reducer,
    Select,
    Var,
)
from opkiln.ir.facts import Facts
from opkiln.ir.statements import Define, Source, Store
from opkiln.ir.terms import chain_product
from opkiln.ir.traverse import clause_parts, free_vars, loads
from opkiln.spec.limits import MAX_CORE_RANK


def keep_values(
    draft: Draft,
    tape: Tape,
    contributions: Sequence[Contribution],
    source: Source,
    result: tuple[Expr, Load] | None = None,
) -> ExprBuilder:
    """Gives workspaces to the values that are worth it. `result` is one that has a tensor already."""
    kept: dict[Var, Expr] = {}
    if result and isinstance(result[0], Var) and result[0] in tape.entries and not tape.is_read(result[0]):
        kept[result[0]] = result[1]
    axes = {
        var: _axes(var, tape, draft.facts) or ()
        for var in worth_keeping(
            tape, contributions, lambda var: _axes(var, tape, draft.facts) is not None, next(iter(kept), None)
        )
    }
    workspaces = {}
    for var, spans in axes.items():
        sizes = (s.stop if draft.facts.proves(Polynomial.of(s.stop)) else maximum(s.stop, 0) for s in spans)
        workspaces[var] = draft.new_tensor(var.name, var.dtype, sizes).name
        kept[var] = Load(workspaces[var], tuple(span.var for span in spans), var.dtype)

    builder = ExprBuilder(tape, draft.names, kept)
    for var, name in workspaces.items():
        tests = [builder.expr(clause) for clause in tape.entries[var].scope if not isinstance(clause, Range)]
        indices = tuple(span.var for span in axes[var])
        draft.add(Define(name, indices, _only_if(tests, builder.definition(var)), source))
    return builder


def add_contributions(
    draft: Draft, tape: Tape, builder: ExprBuilder, contributions: Sequence[Contribution]
) -> None:
    for contribution in contributions:
        read, adjoint = contribution.place, contribution.adjoint
        assert isinstance(read, Load)
        cases = list(unclamped(read, adjoint.scope, draft.facts))
        terms = [gathered(draft, tape, builder, at, replace(adjoint, scope=scope)) for at, scope in cases]
        for term in filter(None, terms if all(terms) else ()):
            draft.add_term(read.tensor, term)
        if not all(terms):
            _scatter(draft, tape, builder, read, adjoint)


def gathered(draft: Draft, tape: Tape, builder: ExprBuilder, read: Load, adjoint: Adjoint) -> Expr | None:
    """What the adjoint adds to the element at `draft.axes`."""
    axes = draft.axes(read.tensor)
    readers = readers_of(axes, read.indices, adjoint.scope, draft.facts, draft.names, tape.is_plain)
    if readers is None:
        return None
    clauses = tuple(builder.clause(clause, readers.values) for clause in readers.clauses)
    return _sum(clauses, builder.expr(adjoint.value, readers.values), draft.facts.within(*axes), draft)


def _axes(var: Var, tape: Tape, facts: Facts) -> tuple[Range, ...] | None:
    """The ranges over which an entry varies, if they make a tensor."""
    scope = tape.entries[var].scope
    used = tape.variables(var).union(*(tape.variables(test) for test in scope if not isinstance(test, Range)))
    spans = tuple(span for span in ranges_of(scope) if span.var in used)
    is_box = all(span == whole_axis(span.var, span.stop) and facts.is_symbolic(span.stop) for span in spans)
    return spans if is_box and sum(span.var != BATCH_INDEX for span in spans) <= MAX_CORE_RANK else None


def _only_if(tests: Sequence[Expr], value: Expr) -> Expr:
    """Tests that read nothing are made together, and first."""
    on_data = [test for test in tests if any(loads(test))]
    on_indices = [test for test in tests if test not in on_data]
    for test in reversed([all_of(on_indices), *on_data] if on_indices else on_data):
        value = Select(test, value, constant(0, value.dtype))
    return value


def _sum(clauses: Scope, term: Expr, facts: Facts, draft: Draft) -> Expr:
    first = next((n for n, clause in enumerate(clauses) if isinstance(clause, Range)), len(clauses))
    tests = [clause for clause in clauses[:first] if not isinstance(clause, Range)]
    if first == len(clauses):
        return _only_if(tests, term)
    total = Reduce(Reducer.SUM, clauses[first:], term)
    if tests and _needs_filters(total, facts, draft):
        return replace(total, clauses=(*total.ranges, *tests, *total.filters))
    return _only_if(tests, _factored(total, facts.assuming(*tests), draft))


def _needs_filters(total: Reduce, facts: Facts, draft: Draft) -> bool:
    """A product under a test is tiled only if it is safe without it. If not, the test must be a filter."""
    is_box = all(facts.is_symbolic(bound) for span in total.ranges for bound in clause_parts(span))
    inside = facts.within(*total.ranges).assuming(*total.filters)
    return is_box and bool(total.filters) and not inside.makes_safe(total, draft.tensors)


def _factored(total: Reduce, facts: Facts, draft: Draft) -> Expr:
    """Factors that every term shares leave the sum. The rest of a contraction is then a plain product."""
    lets, body = [], total.value
    while isinstance(body, Let):
        lets.append(body)
        body = body.body
    inner = {*(span.var for span in total.ranges), *(let.var for let in lets)}
    factors = list(_factors(body))
    outside = [f for f in factors if not free_vars(f) & inner and facts.makes_safe(f, draft.tensors)]
    inside = [factor for factor in factors if factor not in outside]
    if total.filters or not outside or not inside:
        return total
    body = _product(inside)
    for let in reversed(lets):
        body = replace(let, body=body)
    return _product([replace(total, value=body), *outside])


def _factors(expr: Expr) -> Iterator[Expr]:
    match expr:
        case Apply("mul" | "chain_mul", operands):
            for operand in operands:
                yield from _factors(operand)
        case Apply("neg", (operand,)):
            yield from (*_factors(operand), constant(-1, expr.dtype))
        case _:
            yield expr


def _product(factors: Sequence[Expr]) -> Expr:
    return reduce(chain_product, factors)


def _scatter(draft: Draft, tape: Tape, builder: ExprBuilder, read: Load, adjoint: Adjoint) -> None:
    # Of the ranges that no clause needs, those that are no subscript's become a sum within each update.
    # The one along a row goes innermost, where it is vectorised.
    needed = frozenset({BATCH_INDEX}).union(*map(tape.variables, adjoint.scope))
    spans = (span for span in ranges_of(adjoint.scope) if span.var not in needed)
    loose = [
        span
        for span in spans
        if draft.facts.is_symbolic(span.stop) and span == whole_axis(span.var, span.stop)
    ]
    summed = [span for span in loose if span.var not in tape.variables(read)]
    along = [span for span in loose if read.indices[-1:] == (span.var,)]
    # Where a sum has no terms, the element is not read at all, and its subscripts need not be valid.
    places = (
        less(0, clause.stop) if isinstance(clause, Range) and clause in summed else clause
        for clause in adjoint.scope
    )
    scope = (*(clause for clause in places if clause not in along and clause != TRUE), *along)

    amount = builder.expr(adjoint.value)
    if summed:
        amount = Reduce(Reducer.SUM, tuple(map(builder.clause, summed)), amount)
    target = draft.new_gradient(read.tensor)
    indices = tuple(map(builder.expr, read.indices))
    update = Store(target.name, indices, call("add", Load(target.name, indices, target.dtype), amount))
    draft.add_scatter(read.tensor, target, builder.nested(scope, update))
