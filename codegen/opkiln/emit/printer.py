"""Expressions as scalar C."""

import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum

from opkiln.emit.names import Identifiers
from opkiln.ir.algebra import Polynomial
from opkiln.ir.expressions import ONE, ZERO, Apply, Cast, Const, Expr, Load, Select, Var
from opkiln.loops.buffers import Buffer
from opkiln.spec.dtypes import DType


class Binding(IntEnum):
    """How tightly a piece of C holds together. Everything that compilers warn about mixing is `LOOSE`."""

    LOOSE = 0
    AND = 1
    COMPARISON = 2
    SUM = 3
    PRODUCT = 4
    UNARY = 5
    ATOM = 6


@dataclass(frozen=True)
class C:
    text: str
    binding: Binding = Binding.ATOM

    def __str__(self) -> str:
        return self.text

    @property
    def operand(self) -> str:
        """Fit to stand beside a comparison."""
        return self.at_least(Binding.SUM)

    def at_least(self, binding: int) -> str:
        return self.text if self.binding >= binding else f"({self.text})"


OPERATORS = {
    "add": ("+", Binding.SUM),
    "sub": ("-", Binding.SUM),
    "mul": ("*", Binding.PRODUCT),
    "div": ("/", Binding.PRODUCT),
    "and": ("&", Binding.LOOSE),
    "or": ("|", Binding.LOOSE),
    "xor": ("^", Binding.LOOSE),
    "lt": ("<", Binding.COMPARISON),
    "le": ("<=", Binding.COMPARISON),
    "gt": (">", Binding.COMPARISON),
    "ge": (">=", Binding.COMPARISON),
    "eq": ("==", Binding.COMPARISON),
    "ne": ("!=", Binding.COMPARISON),
}
_BOOL_OPERATORS = {"and": ("&&", Binding.AND), "or": ("||", Binding.LOOSE), "xor": ("!=", Binding.COMPARISON)}
_CAN_OVERFLOW = frozenset({"add", "sub", "mul", "neg", "pow", "shl"})
HALF_NAMES = {DType.FLOAT16: "f16", DType.BFLOAT16: "bf16"}


def stored_type(dtype: DType) -> str:
    """The C type of an element in memory. 16-bit floats are their bits."""
    kind = (
        "u" if dtype.is_half or dtype.is_unsigned or dtype is DType.BOOL else "f" if dtype.is_float else "i"
    )
    return f"{kind}{dtype.bits}"


def value_type(dtype: DType) -> str:
    return "bool" if dtype is DType.BOOL else stored_type(dtype)


def function_call(name: str, *arguments: object) -> C:
    return C(f"{name}({', '.join(map(str, arguments))})")


def prefix(operator: str, operand: C) -> C:
    is_double_sign = operator == "-" and operand.text.startswith("-")
    return C(operator + operand.at_least(Binding.ATOM if is_double_sign else Binding.UNARY), Binding.UNARY)


def infix(left: C, operator: tuple[str, Binding], right: C) -> C:
    symbol, binding = operator
    if symbol in ("&", "|", "^"):
        return C(f"{left.at_least(Binding.UNARY)} {symbol} {right.at_least(Binding.UNARY)}", binding)
    tighter = max(binding + 1, Binding.COMPARISON)
    chains = binding in (Binding.SUM, Binding.PRODUCT, Binding.AND)
    return C(f"{left.at_least(binding if chains else tighter)} {symbol} {right.at_least(tighter)}", binding)


def ternary(condition: C, then: C, otherwise: C) -> C:
    parts = (part.at_least(Binding.AND) for part in (condition, then, otherwise))
    return C("{} ? {} : {}".format(*parts), Binding.LOOSE)


def literal(constant: Const) -> C:
    value, dtype = constant.value, constant.dtype
    if dtype is DType.BOOL:
        return C("true" if value else "false")
    if dtype.is_half:
        packed = struct.pack("<e", value) if dtype is DType.FLOAT16 else struct.pack("<f", value)[2:]
        return C(f"0x{int.from_bytes(packed, 'little'):04x}")
    if not dtype.is_float and value == dtype.lowest != 0 and dtype.bits >= 32:
        return C(f"INT{dtype.bits}_MIN")
    is_negative = math.copysign(1, value) < 0 and not math.isnan(value)
    suffix = "u" if dtype.is_unsigned and dtype.bits >= 32 else ""
    size = _float_size(abs(value), dtype) if dtype.is_float else f"{abs(value)}{suffix}"
    return C(f"-{size}", Binding.UNARY) if is_negative else C(size)


def _float_size(value: float, dtype: DType) -> str:
    suffix = "f" if dtype is DType.FLOAT32 else ""
    if not math.isfinite(value):
        return f"__builtin_inf{suffix}()" if math.isinf(value) else f'__builtin_nan{suffix}("")'
    if dtype is DType.FLOAT32:
        shortest = (float(f"{value:.{digits}g}") for digits in range(1, 10))
        value = next(
            (
                near
                for near in shortest
                if near <= 3.4028235e38 and struct.pack("f", near) == struct.pack("f", value)
            ),
            value,
        )
    return f"{value!r}{suffix}"


class ScalarPrinter:
    """With `overflow`, the address of a flag, int64 arithmetic sets that flag when it wraps."""

    def __init__(
        self, names: Identifiers, buffers: Mapping[str, Buffer], overflow: str | None = None
    ) -> None:
        self.names, self.buffers, self._overflow = names, buffers, overflow

    def scalar(self, expr: Expr) -> C:
        match expr:
            case Const():
                return literal(expr)
            case Var():
                return self.variable(expr)
            case Load(buffer, indices, dtype):
                element = self.element(buffer, indices)
                return infix(element, OPERATORS["ne"], C("0")) if dtype is DType.BOOL else element
            case Cast(value, dtype):
                return self._cast(self.scalar(value), value.dtype, dtype)
            case Select(condition, then, otherwise):
                return ternary(self.scalar(condition), self._typed(then), self.scalar(otherwise))
            case Apply():
                return self._apply(expr)
        raise TypeError(f"{expr} should have been lowered")

    def variable(self, var: Var) -> C:
        return C(self.names[var])

    def element(self, buffer: str, indices: tuple[Expr, ...]) -> C:
        return C(f"{self.names[buffer]}[{self._offset(buffer, indices) or 0}]")

    def address(self, buffer: str, indices: tuple[Expr, ...]) -> C:
        """Of the first element that has these leading subscripts."""
        start, offset = C(self.names[buffer]), self._offset(buffer, indices)
        return C(f"{start} + {offset.at_least(Binding.SUM)}", Binding.SUM) if offset else start

    def _offset(self, buffer: str, indices: tuple[Expr, ...]) -> C | None:
        total = None
        for axis, index in enumerate(indices):
            if index == ZERO:
                continue
            stride = self.buffers[buffer].stride(axis)
            is_product = ONE not in (index, stride) and not (
                isinstance(index, Const) and isinstance(stride, Const)
            )
            term = self.scalar(
                Apply("mul", (index, stride)) if is_product else (Polynomial.of(index) * stride).expr
            )
            total = term if total is None else infix(total, OPERATORS["add"], term)
        return total

    def _typed(self, expr: Expr) -> C:
        """A literal is an `int` in C, which is too narrow where nothing else widens it."""
        is_narrow_literal = isinstance(expr, Const) and expr.dtype.is_integer and expr.dtype.bits == 64
        return (
            prefix(f"({value_type(expr.dtype)})", self.scalar(expr))
            if is_narrow_literal
            else self.scalar(expr)
        )

    def _cast(self, value: C, source: DType, target: DType) -> C:
        if source is target:
            return value
        if source.is_half:
            return self._cast(function_call(f"f32_from_{HALF_NAMES[source]}", value), DType.FLOAT32, target)
        if target is DType.BOOL:
            return infix(value, OPERATORS["ne"], C("0"))
        if target.is_half and not source.is_float:
            return self._cast(self._cast(value, source, DType.FLOAT32), DType.FLOAT32, target)
        if target.is_half or (source.is_float and target.is_integer):
            return function_call(
                f"{value_type(source)}_to_{HALF_NAMES.get(target, value_type(target))}", value
            )
        return prefix(f"({value_type(target)})", value)

    def _apply(self, expr: Apply) -> C:
        function, dtype = expr.function, expr.operands[0].dtype
        if function == "lt" and expr.operands[0] == Const(-1, DType.INT64):
            return infix(C("0"), OPERATORS["le"], self.scalar(expr.operands[1]))
        operands = [self.scalar(operand) for operand in expr.operands]
        if self._overflow and dtype is DType.INT64 and function in _CAN_OVERFLOW:
            return function_call(f"i64_checked_{function}", *operands, self._overflow)
        if dtype is DType.BOOL and function == "not":
            return prefix("!", operands[0])
        if dtype is DType.BOOL:
            left, right = (
                C(operand.at_least(Binding.ATOM)) if operand.text[0] == "!" else operand
                for operand in operands
            )
            return infix(left, _BOOL_OPERATORS.get(function) or OPERATORS[function], right)
        if function not in OPERATORS and function not in ("neg", "not"):
            return function_call(
                f"{value_type(expr.dtype if function == 'random' else dtype)}_{function}", *operands
            )
        if all(isinstance(operand, Const) for operand in expr.operands):
            operands[0] = self._typed(expr.operands[0])
        if len(operands) == 1:
            result = prefix("-" if function == "neg" else "~", operands[0])
        else:
            result = infix(operands[0], OPERATORS[function], operands[1])
        # C widens small integers before it computes, so they wrap only when narrowed again.
        return (
            prefix(f"({value_type(dtype)})", result) if expr.dtype.is_integer and dtype.bits < 32 else result
        )


def scalar_c(expr: Expr, names: Mapping[Var, str], overflow: str | None = None) -> str:
    """An expression of sizes and attrs alone."""
    table = Identifiers()
    for var, name in names.items():
        table[var] = name
    return ScalarPrinter(table, {}, overflow).scalar(expr).text
