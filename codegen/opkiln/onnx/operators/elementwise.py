"""Arithmetic, comparisons, logic and casts."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from opkiln.onnx import sizes
from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Array, Tensor, constant, dtype_of
from opkiln.onnx.errors import NotKnown, Unsupported
from opkiln.onnx.library import takes
from opkiln.onnx.names import snake_case
from opkiln.onnx.narrow import NARROW_TYPES, NarrowType, in_bytes, kind_of, narrow, stored_dtype
from opkiln.onnx.operators.axes import chosen
from opkiln.onnx.operators.registry import maps
from opkiln.onnx.sizes import Dim, at_most
from opkiln.spec.dtypes import DType


@dataclass(frozen=True)
class Rule:
    """`formula` reads `x`, or `a` and `b`. The op `library` is called instead for the dtypes that it takes.

    For shape arithmetic, `fold` works on small arrays, and `on_sizes` on elements that may be symbolic.
    """

    formula: str
    library: str | None = None
    fold: Callable[..., Any] | None = None
    on_sizes: Callable[..., Any] | None = None
    is_test: bool = False

    def __call__(self, g: Builder, name: str, *operands: Tensor) -> Tensor:
        dtype = DType.BOOL if self.is_test else operands[-1].dtype
        if (folded := self._folded(operands)) is not None:
            return constant(folded, dtype)
        ports = {1: ["x"], 2: ["a", "b"], 3: ["condition", "a", "b"]}[len(operands)]
        inputs = dict(zip(ports, operands, strict=True))
        if self.library and takes(self.library, operands[-1].dtype):
            return g.library(self.library, None, **inputs)
        return g.map(self.library or name, self.formula, inputs, dtype)

    def _folded(self, operands: tuple[Tensor, ...]) -> Any:
        arrays = [operand.folded for operand in operands if operand.folded is not None]
        is_symbolic = any(operand.is_symbolic for operand in operands)
        function = self.on_sizes if is_symbolic else self.fold
        if function is None or len(arrays) < len(operands):
            return None
        try:
            with np.errstate(all="ignore"):
                return (np.frompyfunc(function, len(arrays), 1) if is_symbolic else function)(*arrays)
        except NotKnown:
            return None


def _less(a: Dim, b: Dim) -> bool:
    if not at_most(a + 1, b) and not at_most(b, a):
        raise NotKnown("each call decides it")
    return at_most(a + 1, b)


def _equal(a: Dim, b: Dim) -> bool:
    return not _less(a, b) and not _less(b, a)


def _natural_quotient(a: Dim, b: Dim) -> Dim:
    if b == 0 or not (at_most(0, a) and at_most(0, b)):
        raise NotKnown("a quotient is rounded by its sign")
    return a // b


def _truncated_quotient(a: Array, b: Array) -> Any:
    return (a - np.fmod(a, b)) // b


_TRUNCATING_DIVIDE = Rule("(a - fmod(a, b)) // b", None, _truncated_quotient, _natural_quotient)
_REMAINDER = Rule("a % b", "remainder", np.mod, operator.mod)
_FUNCTIONS = "Acos Acosh Asin Asinh Atan Atanh Cosh Erf Expm1 Log1p Sin Sinh Cos Tan Round Sign"

RULES = {
    **{name: Rule(f"{name.lower()}(x)") for name in _FUNCTIONS.split()},
    "Abs": Rule("abs(x)", "absolute", np.abs),
    "Neg": Rule("-x", "negative", np.negative, operator.neg),
    "Ceil": Rule("ceil(x)", "ceil", np.ceil),
    "Floor": Rule("floor(x)", "floor", np.floor),
    "Sqrt": Rule("sqrt(x)", "sqrt", np.sqrt),
    "Reciprocal": Rule("1 / x", None, np.reciprocal),
    "Exp": Rule("exp(x)", "exp"),
    "Log": Rule("log(x)", "log"),
    "Tanh": Rule("tanh(x)", "tanh"),
    "Sigmoid": Rule("sigmoid(x)", "sigmoid"),
    "Relu": Rule("max(x, 0)", "relu", lambda x: np.maximum(x, 0), lambda x: sizes.maximum(x, 0)),
    "IsNaN": Rule("isnan(x)", None, np.isnan, is_test=True),
    "Not": Rule("not x", "logical_not", np.logical_not),
    "BitwiseNot": Rule("~x"),
    "Add": Rule("a + b", "add", np.add, operator.add),
    "Sub": Rule("a - b", "subtract", np.subtract, operator.sub),
    "Mul": Rule("a * b", "multiply", np.multiply, operator.mul),
    "Div": Rule("a / b", "divide", np.divide),
    "Max": Rule("max(a, b)", "maximum", np.maximum, sizes.maximum),
    "Min": Rule("min(a, b)", "minimum", np.minimum, sizes.minimum),
    "And": Rule("a and b", "logical_and", np.logical_and),
    "Or": Rule("a or b", "logical_or", np.logical_or),
    "Xor": Rule("a != b", None, np.logical_xor),
    "BitwiseAnd": Rule("a & b"),
    "BitwiseOr": Rule("a | b"),
    "BitwiseXor": Rule("a ^ b"),
    "Equal": Rule("a == b", "equal", np.equal, _equal, True),
    "Less": Rule("a < b", "less", np.less, _less, True),
    "Greater": Rule("a > b", "greater", np.greater, lambda a, b: _less(b, a), True),
    "LessOrEqual": Rule("a <= b", "less_equal", np.less_equal, lambda a, b: not _less(b, a), True),
    "GreaterOrEqual": Rule("a >= b", "greater_equal", np.greater_equal, lambda a, b: not _less(a, b), True),
    "Where": Rule("a if condition else b", "where", np.where, lambda c, a, b: a if c else b),
}


def apply(operator_name: str, g: Builder, *operands: Tensor) -> Tensor:
    name = snake_case(operator_name, "op")
    if operator_name == "Div" and operands[0].dtype.is_integer:
        return _TRUNCATING_DIVIDE(g, "truncating_divide", *operands)
    return RULES[operator_name](g, name, *operands)


def _pairwise(operator_name: str, g: Builder, *operands: Tensor) -> Tensor:
    return reduce(partial(apply, operator_name, g), operands)


# Before opset 7, binary operators broadcast only if attributes say so, and those are refused.
# `Log` is mapped beside the reductions, one of which it may complete.
for _name in RULES.keys() - {"Log"}:
    maps(_name)(partial(_pairwise if _name in ("Max", "Min") else apply, _name))
maps("Sum", widens=True)(partial(_pairwise, "Add"))


@maps("Mean", widens=True)
def mean(g: Builder, *operands: Tensor) -> Tensor:
    total = _pairwise("Add", g, *operands)
    return apply("Div", g, total, constant(len(operands), total.dtype))


@maps("Mod")
def modulo(g: Builder, a: Tensor, b: Tensor, *, fmod: int) -> Tensor:
    return Rule("fmod(a, b)", None, np.fmod)(g, "fmod", a, b) if fmod else _REMAINDER(g, "remainder", a, b)


@maps("Pow")
def power(g: Builder, a: Tensor, b: Tensor) -> Tensor:
    if b.data is not None and b.data.size == 1 and b.rank <= a.rank:
        for exponent, name, formula in ((2, "square", "x * x"), (3, "cube", "x * x * x")):
            if b.data.item() == exponent:
                return Rule(formula, None, partial(lambda n, x: x**n, exponent))(g, name, a)
    if a.dtype is b.dtype and takes("power", a.dtype):
        return g.library("power", a=a, b=b)
    if a.dtype.is_integer and b.dtype.is_integer:
        # A negative power of an integer is a fraction, unless the integer is 1 or -1.
        formula = "int64(a) ** abs(int64(b)) if b >= 0 or abs(a) == 1 else 0"
    else:
        # In float32, an integer exponent from 2 ** 24 on would always be even.
        is_small = (
            b.folded is not None and not b.is_symbolic and (np.abs(b.folded.astype(float)) < 2**24).all()
        )
        is_exact = b.dtype.is_float or b.dtype.bits <= 16 or is_small
        formula = "a ** b" if a.dtype.is_float and is_exact else "float64(a) ** b"
    return g.map("power", formula, {"a": a, "b": b})


@maps("BitShift")
def bit_shift(g: Builder, a: Tensor, b: Tensor, *, direction: str) -> Tensor:
    shift = chosen("direction", direction, {"LEFT": "<<", "RIGHT": ">>"})
    beyond = "-1 if a < 0 else 0" if shift == ">>" and not a.dtype.is_unsigned else "0"
    formula = f"a {shift} b if 0 <= b < {a.dtype.bits} else {beyond}"
    return g.map(f"shift_{direction.lower()}", formula, {"a": a, "b": b})


@maps("IsInf")
def is_infinite(g: Builder, x: Tensor, *, detect_negative: int, detect_positive: int) -> Tensor:
    signs = [-np.inf] * bool(detect_negative) + [np.inf] * bool(detect_positive)
    rule = Rule(
        " or ".join(f"x == {sign}" for sign in signs) or "False",
        None,
        partial(np.isin, test_elements=signs),
        is_test=True,
    )
    return rule(g, "is_inf", x)


@maps("Clip")
def clip(
    g: Builder,
    x: Tensor,
    low: Tensor | None = None,
    high: Tensor | None = None,
    *,
    min: float | None = None,
    max: float | None = None,
) -> Tensor:
    low = low if min is None else constant(min, x.dtype)
    high = high if max is None else constant(max, x.dtype)
    if takes("clip", x.dtype) and x.sources:
        return g.library("clip", x=x, low=low, high=high)
    x = x if low is None else apply("Max", g, x, low)
    return x if high is None else apply("Min", g, x, high)


def _converted(g: Builder, x: Tensor, dtype: DType, kind: NarrowType | None) -> Tensor:
    x = in_bytes(g, x)
    if kind is None:
        return g.cast(x, dtype)
    # ONNX leaves a float that does not fit undefined, and its reference gives 0.
    truncated = f"x if {kind.least - 1} < x < {kind.greatest + 1} else 0"
    formula = truncated if x.dtype.is_float else kind.low_bits("int64(x)")
    return narrow(g.map(f"to_{kind.name}", formula, {"x": x}, dtype), kind)


# `saturate` and `round_mode` concern only 8-bit floats, which are refused.
@maps("Cast", since=6, knows_narrow=True)
def cast(g: Builder, x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "") -> Tensor:
    return _converted(g, x, stored_dtype(to), NARROW_TYPES.get(to))


@maps("CastLike", knows_narrow=True)
def cast_like(g: Builder, x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "") -> Tensor:
    return _converted(g, x, like.dtype, kind_of(like))


@maps("BitCast", knows_narrow=True)
def bit_cast(g: Builder, x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    if kind_of(x) or dtype.bits != x.dtype.bits or dtype.is_float or x.dtype.is_float:
        raise Unsupported(f"reading {x.dtype} as {dtype} is not supported")
    return g.cast(x, dtype)
