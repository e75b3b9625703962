"""The typing rules of operators, from values to values."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from opkiln.frontend.complex.rules import check_operation
from opkiln.frontend.mistakes import Mistake
from opkiln.frontend.promotion import Kind, Typing, Value, as_number, converted, operand
from opkiln.ir.conversion import convert, fits
from opkiln.ir.expressions import BITWISE, FALSE, SHIFTS, TRUE, ZERO, Apply, Const, Expr, Select
from opkiln.spec.dtypes import DType

# Calls its second argument with a form of the first that may appear several times in the result.
Share = Callable[[Value, Callable[[Value], Value]], Value]

ON_BOOLS = {"add": "or", "mul": "and", "max": "or", "min": "and"}
_SAME_ON_FLOATS = frozenset({"add", "sub", "mul", "neg", "abs", "min", "max", "pow"})
_MAX_WHOLE_POWER = 4
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def apply(function: str, values: Sequence[Value], kind: Kind) -> Value:
    expr = Apply(function, tuple(operand(value, kind.dtype) for value in values))
    if expr.dtype is DType.BOOL:
        return Value(expr, kind.weak)
    reals = _reals(values, kind) if function in _SAME_ON_FLOATS else ()
    return Value(expr, kind.weak, kind.origin, Apply(function, reals) if reals else None)


def binary(function: str, left: Value, right: Value, typing: Typing) -> Value:
    kind = typing.common((left, right), needs_float=function == "div")
    check_operation(function, kind.dtype)
    if function in BITWISE | SHIFTS:
        _refuse_floats(kind)
        kind = as_number(kind) if function in SHIFTS else kind
    elif kind.dtype == DType.BOOL and function in ON_BOOLS and not kind.weak:
        function = ON_BOOLS[function]
    elif kind == Kind(DType.BOOL, weak=False) and function == "sub":
        raise Mistake("bools cannot be subtracted", "use `^`, or cast them with `int32(...)`")
    else:
        kind = as_number(kind)
    return apply(function, (left, right), kind)


def power(base: Value, exponent: Value, typing: Typing, *, negated: bool) -> Value:
    """`negated` says that the exponent is written with a minus sign."""
    kind = as_number(typing.common((base, exponent)))
    negative = isinstance(exponent.expr, Const) and exponent.expr.value < 0
    if kind.weak and (negated or negative):
        kind = typing.common((base, exponent), needs_float=True)
    elif negative and kind.dtype.is_integer:
        raise Mistake(
            f"{kind.dtype} cannot be raised to a negative power", "write the exponent as a float: `-1.0`"
        )
    result = apply("pow", (base, exponent), kind)
    if kind.dtype.part.is_float or not _may_leave_integers(kind, exponent, typing):
        return result
    return replace(result, real=Apply("pow", tuple(converted(v, DType.FLOAT64) for v in (base, exponent))))


def _may_leave_integers(kind: Kind, exponent: Value, typing: Typing) -> bool:
    """By a negative exponent or, between weak values, by overflow. A strong power wraps."""
    low, high = typing.intervals(exponent.expr)
    return low < 0 or (kind.weak and high > _MAX_WHOLE_POWER)


def negative(value: Value, typing: Typing) -> Value:
    kind = typing.common((value,))
    if kind == Kind(DType.BOOL, weak=False):
        raise Mistake("a bool cannot be negated with `-`", "use `not`, or cast it with `int32(...)`")
    return apply("neg", (value,), as_number(kind))


def inverted(value: Value, typing: Typing) -> Value:
    kind = typing.common((value,))
    check_operation("not", kind.dtype)
    _refuse_floats(kind)
    return apply("not", (value,), kind)


def compare(function: str, left: Value, right: Value, typing: Typing, share: Share) -> Value:
    if left.dtype.is_integer and right.dtype.is_integer and left.weak != right.weak:
        if left.weak:
            return _compare_exactly(_MIRRORED[function], right, left, share)
        return _compare_exactly(function, left, right, share)
    kind = typing.common((left, right))
    check_operation(function, kind.dtype)
    if kind.dtype is DType.UINT32 and DType.INT32 in (left.dtype, right.dtype):
        kind = Kind(DType.INT64, weak=False)  # A difference of two uint8 may be negative.
    return apply(function, (left, right), kind if function in ("eq", "ne") else as_number(kind))


def truth(value: Value) -> Value:
    return Value(convert(value.expr, DType.BOOL), value.weak)


def select(condition: Value, then: Value, otherwise: Value, typing: Typing) -> Value:
    kind, test = typing.common((then, otherwise)), truth(condition).expr
    expr = Select(test, operand(then, kind.dtype), operand(otherwise, kind.dtype))
    reals = _reals((then, otherwise), kind)
    return Value(expr, kind.weak, kind.origin, Select(test, *reals) if reals else None)


def all_of(values: Sequence[Value]) -> Value:
    return _connect(values, lambda rest, first: Select(first, rest, FALSE)) if values else Value(TRUE, True)


def any_of(values: Sequence[Value]) -> Value:
    return _connect(values, lambda rest, first: Select(first, TRUE, rest)) if values else Value(FALSE, True)


def _connect(values: Sequence[Value], join: Callable[[Expr, Expr], Expr]) -> Value:
    conditions = [truth(value).expr for value in reversed(values)]
    return Value(reduce(join, conditions), all(value.weak for value in values))


def _reals(values: Sequence[Value], kind: Kind) -> tuple[Expr, ...]:
    is_needed = kind.dtype.is_integer and any(value.real for value in values)
    return tuple(converted(value, DType.FLOAT64) for value in values) if is_needed else ()


def _refuse_floats(kind: Kind) -> None:
    if kind.dtype.is_float:
        raise Mistake(
            f"bitwise operators take integers and bools, not {kind.dtype}",
            "cast with `int32(...)`; a power is `**`, and conditions join with `and` and `or`",
        )


def _compare_exactly(function: str, strong: Value, weak: Value, share: Share) -> Value:
    """A weak integer is never wrapped to be compared, so `uint8(200) < 300` is true."""
    if isinstance(weak.expr, Const) and fits(weak.expr.value, strong.dtype):
        return apply(function, (strong, weak), strong.kind)
    if DType.UINT64 not in (strong.dtype, weak.dtype):
        return apply(function, (strong, weak), Kind(DType.INT64, weak=False))

    # No type holds both, but then the weak side is below or above every value of the strong one.
    below = Const(function in ("gt", "ge", "ne"), DType.BOOL)
    above = Const(function in ("lt", "le", "ne"), DType.BOOL)
    if isinstance(weak.expr, Const):
        return Value(below if weak.expr.value < 0 else above)

    def by_sign(bound: Value) -> Value:
        unsigned = Apply(function, (strong.expr, convert(bound.expr, DType.UINT64)))
        return Value(Select(Apply("lt", (bound.expr, ZERO)), below, unsigned))

    return share(weak, by_sign)
