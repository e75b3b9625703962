"""Index simplification: drops the tests and divisions that ranges decide, and splits ranges to that end.

    y[i] = sum(x[i + k // 5, k % 5] for k in range(25))
becomes
    y[i] = sum(x[i + k, k2] for k in range(5) for k2 in range(5))
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import plus, product, whole_axis
from opkiln.ir.expressions import ONE, ZERO, Apply, Expr, Range, Reduce
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import map_statement, reductions, statement_expressions, substitute, transform, walk
from opkiln.passes.context import Context
from opkiln.passes.folding import fold_indices
from opkiln.passes.simplify import simplify

# Rewrites a part of a reduction whose range is being split in two.
OnSplit = Callable[[Range, tuple[Range, Range], Expr], Expr]

_MAX_SPLITS = 6


def simplify_indices(statements: Sequence[Define | Loop], context: Context) -> Iterator[Define | Loop]:
    return (with_simple_indices(statement, context) for statement in statements)


def with_simple_indices(
    statement: Define | Loop, context: Context, on_split: OnSplit = lambda old, new, expr: expr
) -> Define | Loop:
    def split_ranges(expr: Expr) -> Expr:
        return transform(expr, lambda node: _split_range(node, context, on_split))

    for _ in range(_MAX_SPLITS):
        folded = fold_indices(statement, context.tensors, context.facts)
        statement = statement if folded == statement else simplify(folded, context.fresh)
        has_ranges = any(any(reductions(expr)) for expr in statement_expressions(statement))
        if not has_ranges or (split := map_statement(statement, split_ranges)) == statement:
            break
        statement = split
    return statement


def _split_range(reduction: Expr, context: Context, on_split: OnSplit) -> Expr:
    if not isinstance(reduction, Reduce) or reduction.reducer.finds_index:
        return reduction
    for node in walk(reduction.value):
        if not (isinstance(node, Apply) and node.function in ("floordiv", "mod")):
            continue
        dividend, size = node.operands
        for position, span in enumerate(reduction.clauses):
            if not isinstance(span, Range) or (span.var, span.start, span.step) != (dividend, ZERO, ONE):
                continue
            count, rest = divmod(Polynomial.of(span.stop), divisor := Polynomial.of(size))
            is_length = context.facts.is_symbolic(size) and not divisor.variables & context.facts.attrs
            if rest.terms or divisor.constant in (0, 1) or not (is_length and context.facts.proves(divisor)):
                continue
            outer, inner = (context.fresh.var(span.var.name) for _ in range(2))
            spans = (whole_axis(outer, count.expr), whole_axis(inner, size))
            clauses = (*reduction.clauses[:position], *spans, *reduction.clauses[position + 1 :])
            split = transform(replace(reduction, clauses=clauses), partial(on_split, span, spans))
            return substitute(split, {span.var: plus(product([outer, size]), inner)})
    return reduction
