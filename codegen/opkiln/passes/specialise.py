"""Specialisation: a copy of a program for the short sizes that its hints name.

    y[i] = sum(x[i, c] ** 2 for c in range(C))    with the hint C = 3
becomes, where C == 3,
    y[i] = x[i, 0] ** 2 + x[i, 1] ** 2 + x[i, 2] ** 2

Other calls run the general program, so a wrong hint costs only the time to build.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import all_of, equal, integer
from opkiln.ir.expressions import Apply, Expr, Range, Var
from opkiln.ir.intervals import Interval, Intervals
from opkiln.ir.program import DerivedSize, Program, Requirement, Signature
from opkiln.ir.renaming import Substitution
from opkiln.ir.statements import Define, For, Source
from opkiln.ir.traverse import (
    clause_parts,
    free_vars,
    loads,
    reductions,
    statement_expressions,
    walk,
    walk_steps,
)
from opkiln.passes.context import Context
from opkiln.passes.folding import fold_constants
from opkiln.passes.indices import with_simple_indices
from opkiln.passes.simplify import simplify

SHORT = 16  # a longer loop gains little from a known length


def hinted(expr: Expr, signature: Signature) -> int | None:
    """Its value at the hinted sizes."""
    values = Intervals({Var(name): Interval(n, n) for name, n in signature.hints.items()})
    for size in signature.bindings:
        if isinstance(size, DerivedSize):
            values.define(Var(size.name), size.value)
    low, high = values(expr)
    return low if low == high else None


def specialise(program: Program) -> tuple[Program, Expr] | None:
    """Of a normal program. Beside the copy, the condition under which it means the same."""
    signature, hints = program.signature, program.signature.hints
    wanted = {var for expr in _decisive(program) for var in free_vars(expr)} if hints else set()
    values = {Var(name): integer(n) for name, n in hints.items() if Var(name) in wanted and 0 < n <= SHORT}
    if not values:
        return None
    condition, known = all_of(equal(var, n) for var, n in values.items()), _Known(values)
    fact = Requirement(condition, Source("", signature.location))
    special = replace(
        program,
        signature=replace(signature, requirements=(*signature.requirements, fact)),
        tensors={
            name: replace(t, shape=tuple(map(known.expr, t.shape))) for name, t in program.tensors.items()
        },
        statements=tuple(map(known.statement, program.computed)),
    )
    context = Context.of(special)
    statements = (with_simple_indices(simplify(each, context.fresh), context) for each in special.computed)
    return replace(special, statements=tuple(statements)), condition


def _decisive(program: Program) -> Iterator[Expr]:
    """The lengths of innermost loops, and the strides of subscripts."""

    def is_short(span: Range) -> bool:
        length = hinted((Polynomial.of(span.stop) - span.start).expr, program.signature)
        return length is not None and length <= SHORT

    for statement in program.computed:
        expressions = statement_expressions(statement)
        nests = [reduction.ranges for expr in expressions for reduction in reductions(expr)]
        if isinstance(statement, Define):
            yield from program.tensors[statement.target].shape[1:][-1:]
        else:
            loops = (step for step in walk_steps(statement.body) if isinstance(step, For))
            nests += (
                (loop.range,) for loop in loops if not any(isinstance(s, For) for s in walk_steps(loop.body))
            )
        for span in (span for spans in nests for span in takewhile(is_short, reversed(spans))):
            yield from clause_parts(span)
        for node in (node for expr in expressions for load in loads(expr) for node in walk(load)):
            if isinstance(node, Apply) and node.function in ("mul", "floordiv", "mod"):
                yield from (part for part in node.operands if part in program.limited_attrs)


class _Known(Substitution):
    def expr(self, expr: Expr) -> Expr:
        return fold_constants(super().expr(expr))
