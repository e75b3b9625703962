"""Short ways to write the expressions that passes need."""

from collections.abc import Iterable, Iterator
from functools import reduce

from opkiln.ir.algebra import Polynomial
from opkiln.ir.expressions import FALSE, ONE, TRUE, ZERO, Apply, Const, Expr, Range, Reducer, Var
from opkiln.ir.traverse import transform
from opkiln.spec.dtypes import DType

Integer = Expr | Polynomial | int

_OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}

# The primitive that joins two partial results.
COMBINERS = {
    Reducer.SUM: "add",
    Reducer.PROD: "mul",
    Reducer.MAX: "max",
    Reducer.MIN: "min",
    Reducer.ANY: "or",
    Reducer.ALL: "and",
    Reducer.ARGMAX: "max",
    Reducer.ARGMIN: "min",
}


def constant(value: bool | int | float, dtype: DType) -> Const:
    return Const(
        float(value) if dtype.part.is_float else bool(value) if dtype is DType.BOOL else int(value), dtype
    )


def identity(reducer: Reducer, dtype: DType) -> Const:
    starts = {"add": 0, "or": 0, "mul": 1, "and": 1, "max": dtype.lowest, "min": dtype.highest}
    return constant(starts[COMBINERS[reducer]], dtype)


def call(function: str, *operands: Expr) -> Apply:
    return Apply(function, operands)


def integer(value: Integer) -> Expr:
    return Polynomial.of(value).expr


def canonical(expr: Expr) -> Expr:
    """With all its integer arithmetic in one form, also that inside a quotient or a subscript."""
    return transform(expr, lambda node: integer(node) if node.dtype is DType.INT64 else node)


def plus(a: Integer, b: Integer) -> Expr:
    return (Polynomial.of(a) + b).expr


def minus(a: Integer, b: Integer) -> Expr:
    return (Polynomial.of(a) - b).expr


def product(factors: Iterable[Integer]) -> Expr:
    return reduce(Polynomial.__mul__, factors, Polynomial.of(1)).expr


def minimum(a: Integer, b: Integer) -> Expr:
    gap = (Polynomial.of(a) - b).constant
    return call("min", integer(a), integer(b)) if gap is None else integer(a if gap < 0 else b)


def maximum(a: Integer, b: Integer) -> Expr:
    gap = (Polynomial.of(a) - b).constant
    return call("max", integer(a), integer(b)) if gap is None else integer(b if gap < 0 else a)


def floor_divide(a: Integer, b: Integer) -> Expr:
    dividend, divisor = Polynomial.of(a).constant, Polynomial.of(b).constant
    if dividend is not None and divisor:
        return integer(dividend // divisor)
    return integer(a) if divisor == 1 else call("floordiv", integer(a), integer(b))


def ceil_divide(a: Integer, b: Integer) -> Expr:
    """For a positive `b`."""
    return plus(floor_divide(minus(a, 1), b), 1)


def less(a: Integer, b: Integer) -> Expr:
    gap = (Polynomial.of(b) - a).constant
    return call("lt", integer(a), integer(b)) if gap is None else Const(gap > 0, DType.BOOL)


def equal(a: Integer, b: Integer) -> Expr:
    gap = (Polynomial.of(b) - a).constant
    return call("eq", integer(a), integer(b)) if gap is None else Const(gap == 0, DType.BOOL)


def negation(condition: Expr) -> Expr:
    match condition:
        case Const(value):
            return Const(not value, DType.BOOL)
        case Apply("not", (operand,)):
            return operand
        case Apply(function, (a, b)) if function in _OPPOSITES and not a.dtype.is_float:
            return call(_OPPOSITES[function], a, b)
        case Apply("or", (a, b)):
            return call("and", negation(a), negation(b))
    return call("not", condition)


def all_of(conditions: Iterable[Expr]) -> Expr:
    kept = [condition for condition in dict.fromkeys(conditions) if condition != TRUE]
    if FALSE in kept:
        return FALSE
    return reduce(lambda a, b: call("and", a, b), kept) if kept else TRUE


def any_of(conditions: Iterable[Expr]) -> Expr:
    kept = [condition for condition in dict.fromkeys(conditions) if condition != FALSE]
    if TRUE in kept:
        return TRUE
    return reduce(lambda a, b: call("or", a, b), kept) if kept else FALSE


def conjuncts(condition: Expr) -> Iterator[Expr]:
    return operands_of("and", condition)


def operands_of(function: str, expr: Expr) -> Iterator[Expr]:
    """The leaves of a tree of one associative function."""
    if isinstance(expr, Apply) and expr.function == function:
        for operand in expr.operands:
            yield from operands_of(function, operand)
    else:
        yield expr


def whole_axis(var: Var, size: Expr) -> Range:
    return Range(var, ZERO, size, ONE)
