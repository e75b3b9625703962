"""Mask normalisation: a triangular range in a contraction becomes a filter on the whole axis.

    y[i, d] = sum(w[i, j] * v[j, d] for j in range(i + 1))
becomes
    y[i, d] = sum(w[i, j] * v[j, d] for j in range(S) if j < i + 1)

Tiles need rectangles. Even with half of its terms masked, a tiled product is the faster.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import all_of, less, whole_axis
from opkiln.ir.expressions import ONE, Expr, Range, Reduce
from opkiln.ir.facts import Facts
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import loads, reductions, replace_all
from opkiln.passes.context import Context
from opkiln.passes.contractions import find_product


def normalise_masks(statements: Sequence[Define | Loop], context: Context) -> Iterator[Define | Loop]:
    for statement in statements:
        yield _with_rectangles(statement, context) if isinstance(statement, Define) else statement


def _with_rectangles(define: Define, context: Context) -> Define:
    for reduction in reductions(define.value):
        facts = context.facts.within(*map(whole_axis, define.indices, context.tensors[define.target].shape))
        rectangle = _rectangle(reduction, facts, context)
        changed = replace(define, value=replace_all(define.value, reduction, rectangle))
        if (
            rectangle != reduction
            and (found := find_product(changed, context))
            and found.reduction == rectangle
        ):
            define = changed
    return define


def _rectangle(reduction: Reduce, facts: Facts, context: Context) -> Reduce:
    clauses: list[Range | Expr] = []
    for clause in reduction.clauses:
        whole = enclosing_axis(clause, reduction, facts, context) if isinstance(clause, Range) else None
        if isinstance(clause, Range) and whole:
            index = Polynomial.of(clause.var)
            claims = (index - clause.start, -index + clause.stop - 1)
            clauses += (whole, all_of(less(-1, c) for c in claims if not facts.within(whole).proves(c)))
        else:
            clauses.append(clause)
    return replace(reduction, clauses=tuple(clauses))


def enclosing_axis(span: Range, reduction: Reduce, facts: Facts, context: Context) -> Range | None:
    """The axis that a range stays within, if an end of it moves with an index."""
    ends = (span.start, span.stop)
    if span.step != ONE or all(map(facts.is_symbolic, ends)) or not all(map(facts.is_static, ends)):
        return None
    for load in loads(reduction.value):
        for index, size in zip(load.indices, context.tensors[load.tensor].shape, strict=True):
            is_inside = facts.proves(Polynomial.of(span.start)) and facts.proves(
                Polynomial.of(size) - span.stop
            )
            if index == span.var and is_inside:
                return whole_axis(span.var, size)
    return None
