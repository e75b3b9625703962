"""The typing rules of operators, from values to values."""

from collections.abc import Callable, Sequence
from functools import reduce

from opkiln.ir.expressions import BITWISE, FALSE, SHIFTS, TRUE, ZERO, Apply, Const, Expr, Select
from opkiln.ir.frontend.conversion import convert, fits
from opkiln.ir.frontend.mistakes import Mistake
from opkiln.ir.frontend.promotion import Kind, Value, as_float, as_number, common, operand
from opkiln.spec.dtypes import DType

# Calls its second argument with a form of the first that may appear several times in the result.
Share = Callable[[Value, Callable[[Value], Value]], Value]

_ON_BOOLS = {"add": "or", "mul": "and", "max": "or", "min": "and"}
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le", "eq": "eq", "ne": "ne"}


def apply(function: str, values: Sequence[Value], kind: Kind) -> Value:
    return Value(Apply(function, tuple(operand(value, kind.dtype) for value in values)), kind.weak)


def binary(function: str, left: Value, right: Value, float_type: DType) -> Value:
    kind = common((left, right), float_type)
    if function == "div":
        kind = as_float(kind, float_type)
    elif function in BITWISE | SHIFTS:
        _refuse_floats(kind)
        kind = as_number(kind) if function in SHIFTS else kind
    elif kind.dtype == DType.BOOL and function in _ON_BOOLS and (not kind.weak or function in ("min", "max")):
        function = _ON_BOOLS[function]
    elif kind == Kind(DType.BOOL, weak=False) and function == "sub":
        raise Mistake("bools cannot be subtracted", "use `^`, or cast them with `int32(...)`")
    else:
        kind = as_number(kind)
    return apply(function, (left, right), kind)


def power(base: Value, exponent: Value, float_type: DType, *, negated: bool) -> Value:
    """`negated` says that the exponent is written with a minus sign."""
    kind = as_number(common((base, exponent), float_type))
    negative = isinstance(exponent.expr, Const) and exponent.expr.value < 0
    if kind.weak and (negated or negative):
        kind = as_float(kind, float_type)
    elif negative and kind.dtype.is_integer:
        raise Mistake(
            f"{kind.dtype} cannot be raised to a negative power", "write the exponent as a float: `-1.0`"
        )
    return apply("pow", (base, exponent), kind)


def negative(value: Value, float_type: DType) -> Value:
    kind = common((value,), float_type)
    if kind == Kind(DType.BOOL, weak=False):
        raise Mistake("a bool cannot be negated with `-`", "use `not`, or cast it with `int32(...)`")
    return apply("neg", (value,), as_number(kind))


def inverted(value: Value, float_type: DType) -> Value:
    kind = common((value,), float_type)
    _refuse_floats(kind)
    return apply("not", (value,), kind)


def compare(function: str, left: Value, right: Value, float_type: DType, share: Share) -> Value:
    if left.dtype.is_integer and right.dtype.is_integer and left.weak != right.weak:
        if left.weak:
            return _compare_exactly(_MIRRORED[function], right, left, share)
        return _compare_exactly(function, left, right, share)
    kind = common((left, right), float_type)
    return apply(function, (left, right), kind if function in ("eq", "ne") else as_number(kind))


def truth(value: Value) -> Value:
    return Value(convert(value.expr, DType.BOOL), value.weak)


def select(condition: Value, then: Value, otherwise: Value, float_type: DType) -> Value:
    dtype, weak = common((then, otherwise), float_type)
    return Value(Select(truth(condition).expr, operand(then, dtype), operand(otherwise, dtype)), weak)


def all_of(values: Sequence[Value]) -> Value:
    return _connect(values, lambda rest, first: Select(first, rest, FALSE)) if values else Value(TRUE, True)


def any_of(values: Sequence[Value]) -> Value:
    return _connect(values, lambda rest, first: Select(first, TRUE, rest)) if values else Value(FALSE, True)


def _connect(values: Sequence[Value], join: Callable[[Expr, Expr], Expr]) -> Value:
    conditions = [truth(value).expr for value in reversed(values)]
    return Value(reduce(join, conditions), all(value.weak for value in values))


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
