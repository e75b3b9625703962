"""Expressions as device code. Whatever sizes and attrs decide is left to the host, and passed as a word."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from opkiln.backends.gpu.emit.dense import Dense
from opkiln.backends.gpu.emit.names import PortableIdentifiers
from opkiln.backends.gpu.schedule.model import BATCH, BATCH_PLANE, BATCH_RUN, Plan, is_folded
from opkiln.emit.printer import (
    OPERATORS,
    Binding,
    C,
    ScalarPrinter,
    function_call,
    infix,
    prefix,
    value_type,
)
from opkiln.ir.construct import call
from opkiln.ir.expressions import Apply, Cast, Const, Expr, Load, Var
from opkiln.ir.names import spelling
from opkiln.ir.program import Program
from opkiln.ir.traverse import children, walk
from opkiln.loops.buffers import Buffer
from opkiln.spec.dtypes import DType

Element = tuple[str, tuple[Expr, ...]]

_WRAPPING = frozenset({"add", "sub", "mul", "neg"})
_SMALL = 2**31


def jumps(buffer: Buffer) -> list[Var]:
    return [Var(f"{buffer.name}_{level}_jump.0") for level in ("run", "plane")]


def to_word(value: C, dtype: DType) -> C:
    if dtype.is_float and not dtype.is_half:
        return function_call(f"{value_type(dtype)}_to_word", value)
    return prefix("(u64)", value)


def from_word(word: C, dtype: DType) -> C:
    if dtype.is_float and not dtype.is_half:
        return function_call(f"{value_type(dtype)}_from_word", word)
    return prefix(f"({value_type(dtype)})", word)


class DevicePrinter(ScalarPrinter):
    """Collects the `parameters` and the `pointers` that the function turns out to need.

    `counters` are variables that count real elements, so that arithmetic on them cannot overflow.
    `held` spells the element of each buffer in registers, and `staged` that of a chunk already loaded.
    """

    names: PortableIdentifiers

    def __init__(self, program: Program, plan: Plan) -> None:
        super().__init__(PortableIdentifiers(), plan.buffers)
        self.parameters: dict[Expr, str] = {}
        self.pointers: dict[str, str] = {}
        self.counters = {BATCH, *map(Var, program.signature.sizes)}
        self.held: dict[str, str] = {}
        self.staged: dict[Element, str] = {}
        self.dense = Dense()
        ports = (buffer for buffer in plan.buffers.values() if buffer.is_strided)
        self._symbols = plan.symbols.union(*((*port.port_strides, *jumps(port)) for port in ports))
        self._is_exact = False

    def scalar(self, expr: Expr) -> C:
        if isinstance(expr, Const):
            return self._constant(expr)
        if self.is_on_host(expr) and (expr in self.parameters or not self._is_plain_sum(expr)):
            return self.parameter(expr, _name_for(expr))
        return super().scalar(expr)

    def exact(self, expr: Expr) -> C:
        """Of index arithmetic that is known not to overflow."""
        with self._exactly(True):
            return self.scalar(expr)

    def applied(self, function: str, dtype: DType, *operands: str) -> C:
        """To values that a template names."""
        variables = [Var(f"operand.{place}", dtype) for place, _ in enumerate(operands)]
        for var, text in zip(variables, operands, strict=True):
            self.names[var] = text
        return self.scalar(call(function, *variables))

    def named(self, expr: Expr, hint: str) -> C:
        """As `exact`, with a name for the parameter if it becomes one."""
        return self.parameter(expr, hint) if self.is_on_host(expr) and children(expr) else self.exact(expr)

    def parameter(self, expr: Expr, hint: str) -> C:
        if expr not in self.parameters:
            self.parameters[expr] = self.names.function_wide(hint)
        return C(self.parameters[expr])

    def is_on_host(self, expr: Expr) -> bool:
        return all(
            node in self._symbols if isinstance(node, Var) else not isinstance(node, Load)
            for node in walk(expr)
        )

    def pointer(self, buffer: str) -> str:
        if buffer not in self.pointers:
            self.pointers[buffer] = self.names[buffer] = self.names.function_wide(buffer)
        return self.pointers[buffer]

    def element(self, buffer: str, indices: tuple[Expr, ...]) -> C:
        if text := self.held.get(buffer) or self.staged.get((buffer, indices)):
            return C(text)
        self.pointer(buffer)
        return super().element(buffer, indices)

    def address(self, buffer: str, indices: tuple[Expr, ...]) -> C:
        self.pointer(buffer)
        return super().address(buffer, indices)

    def _offset(self, buffer: str, indices: tuple[Expr, ...]) -> C | None:
        with self._exactly(True):
            offset = super()._offset(buffer, indices)
            if offset and is_folded(self.buffers[buffer]):
                for length, jump in zip((BATCH_RUN, BATCH_PLANE), jumps(self.buffers[buffer]), strict=True):
                    crossed = call("mul", call("quotient", indices[0], length), jump)
                    offset = infix(offset, OPERATORS["add"], self.scalar(crossed))
        return offset

    def _apply(self, expr: Apply) -> C:
        function, first = expr.function, expr.operands[0]
        if function == "exchange":
            word = to_word(self.scalar(first), first.dtype)
            exchange = f"ok_exchange{max(first.dtype.bits, 32)}"
            return from_word(
                function_call(exchange, word, self.scalar(expr.operands[1]), "ok_shared"), first.dtype
            )
        if function in ("quotient", "floordiv", "mod") and first.dtype is DType.INT64:
            return self._division(expr)
        if function in _WRAPPING and first.dtype.is_integer and not self._cannot_overflow(expr):
            # Neither dialect lets signed integers wrap.
            return function_call(f"{value_type(first.dtype)}_{function}", *map(self.scalar, expr.operands))
        with self._exactly(self._is_exact and function in _WRAPPING):
            return super()._apply(expr)

    def _division(self, expr: Apply) -> C:
        """A GPU has no divider for integers, so the host turns a divisor that it knows into a multiplier."""
        dividend, divisor = expr.operands
        is_natural = expr.function == "quotient"
        with self._exactly(is_natural):
            if isinstance(divisor, Const) and is_natural:
                unsigned = prefix("(u64)", self.scalar(dividend))
                return prefix("(i64)", infix(unsigned, OPERATORS["div"], self.scalar(divisor)))
            if isinstance(divisor, Const) or not self.is_on_host(divisor):
                return super()._apply(expr)
            name = self.parameters.get(divisor) or _name_for(divisor)
            magic = [self.parameter(call(part, divisor), f"{name}_{part}") for part in ("magic", "shift")]
            if is_natural:
                return function_call("ok_quotient", self.scalar(dividend), *magic)
            return function_call(f"ok_{expr.function}", self.scalar(dividend), self.scalar(divisor), *magic)

    def _cannot_overflow(self, expr: Expr) -> bool:
        return expr.dtype is DType.INT64 and (self._is_exact or self._counts(expr))

    def _counts(self, expr: Expr) -> bool:
        if isinstance(expr, Apply) and expr.function in _WRAPPING:
            return all(map(self._counts, expr.operands))
        return abs(expr.value) <= _SMALL if isinstance(expr, Const) else expr in self.counters

    def _is_plain_sum(self, expr: Expr) -> bool:
        """Such as `D - 1`, which reads better than a parameter would."""
        return isinstance(expr, Apply) and expr.dtype is DType.INT64 and self._counts(expr)

    def _constant(self, constant: Const) -> C:
        if constant.dtype.is_half or not math.isnan(constant.value):
            return super().scalar(constant)
        return C(f"({value_type(constant.dtype)})f32_from_bits(0x7fc00000)", Binding.UNARY)

    @contextmanager
    def _exactly(self, is_exact: bool) -> Iterator[None]:
        before, self._is_exact = self._is_exact, is_exact
        yield
        self._is_exact = before


def _name_for(expr: Expr) -> str:
    match expr:
        case Var(name):
            return spelling(name) if name.count(".") < 2 else name.replace(".", "_").rpartition("_")[0]
        case Cast(Var(name), dtype):
            return f"{spelling(name)}_{value_type(dtype)}"
    return "fixed"
