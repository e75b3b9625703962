"""The tests on values that a program's declarations ask for."""

from collections.abc import Iterator

from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import Error, Failure, Guard, verbatim
from opkiln.ir.construct import all_of, less, negation, plus
from opkiln.ir.expressions import (
    BATCH_INDEX,
    COMPARISONS,
    TRUE,
    Apply,
    Cast,
    Expr,
    Load,
    Range,
    Reduce,
    Reducer,
    Select,
    Var,
)
from opkiln.ir.facts import Facts
from opkiln.ir.names import spelling
from opkiln.ir.program import DerivedSize, Program
from opkiln.ir.traverse import unconditional
from opkiln.spec.dtypes import DType


def requirement_guard(condition: Expr, text: str) -> Guard:
    """An outer `all` becomes ranges, so that the message can name the position that failed."""
    ranges: list[Range] = []
    while isinstance(condition, Reduce) and condition.reducer is Reducer.ALL:
        if condition.clauses != condition.ranges + condition.filters:
            break
        ranges += condition.ranges
        filters, condition = condition.filters, condition.value
        for keep in reversed(filters):
            condition = Select(negation(keep), TRUE, condition)
    indices = [span.var for span in ranges if span.var != BATCH_INDEX]
    message = f"requires {verbatim(text)}, which does not hold"
    if indices:
        message += " at " + ", ".join(f"{spelling(index.name)} = {{}}" for index in indices)
    shown = _evidence(condition)
    if shown:
        message += "; got " + " and ".join("{}" for _ in shown)
    return Guard(
        condition, Failure(Error.VALUE, message, (*indices, *shown)), tuple(ranges), (f"requires {text}",)
    )


def _evidence(condition: Expr) -> list[Expr]:
    if isinstance(condition, Apply) and condition.function in COMPARISONS:
        return list(condition.operands)
    reads = dict.fromkeys(node for node in unconditional(condition) if isinstance(node, Load | Reduce))
    return [Cast(read, read.dtype.computed_as) for read in reads if read.dtype is not DType.BOOL]


def workspace_guards(program: Program, facts: Facts) -> Iterator[Guard]:
    for port in program.signature.workspaces:
        sizes = program.tensors[port.name].shape[port.batched :]
        for size, text in zip(sizes, port.shape_text, strict=True):
            if not facts.proves(Polynomial.of(size)):
                message = f"the size {verbatim(text)} of workspace {port.name} must not be negative; got {{}}"
                yield Guard(less(-1, size), Failure(Error.VALUE, message, (size,)))


def counted_sizes(program: Program) -> list[DerivedSize]:
    return [size for size in program.signature.bindings if isinstance(size, DerivedSize) and size.at_most]


def capacity_guard(size: DerivedSize) -> Guard:
    count, capacity = Load(size.name, (), DType.INT64), Var(size.name)
    message = f"{size.name} must be between 0 and {verbatim(size.text)} = {{}}; the body made it {{}}"
    fits = all_of([less(-1, count), less(count, plus(capacity, 1))])
    return Guard(fits, Failure(Error.VALUE, message, (capacity, count)))
