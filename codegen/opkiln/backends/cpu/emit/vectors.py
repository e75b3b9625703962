"""Expressions as vector C, inside one vector loop. A bool is a mask, as wide as the loop's widest value."""

from collections.abc import Set
from dataclasses import dataclass

from opkiln.backends.cpu.schedule.lanes import ACROSS_LANES, Access, Lanes, Pattern
from opkiln.emit.printer import (
    HALF_NAMES,
    OPERATORS,
    Binding,
    C,
    ScalarPrinter,
    function_call,
    infix,
    prefix,
    stored_type,
    ternary,
)
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import constant
from opkiln.ir.expressions import (
    COMPARISONS,
    FLOAT_TESTS,
    TRANSCENDENTAL,
    Apply,
    Cast,
    Expr,
    Load,
    Select,
    Var,
)
from opkiln.loops.steps import Step, Store
from opkiln.spec.dtypes import DType

_MATH_LIBRARY = TRANSCENDENTAL | {"pow", "floordiv", "mod", "fmod"}
_HORIZONTAL = {"reduce_add": "reduce_sum", "reduce_mul": "reduce_prod"}
_SIZE_LETTERS = {8: "b", 16: "w", 32: "d", 64: "q"}


@dataclass(frozen=True)
class Mask:
    """The lanes that are at work: the `and` of these variables, or without any, those before the loop's end.

    `is_full_inside` says that on the loop's fast path that is all of them.
    """

    names: tuple[str, ...] = ()
    is_full_inside: bool = True


class VectorPrinter(ScalarPrinter):
    """Also prints the uniform expressions of the loop, as scalars. `headers` collects what the C needs.

    The loop's fast path tests the stride of the `any_stride` buffers at each load, and so allows a broadcast.
    """

    def __init__(self, outer: ScalarPrinter, lanes: Lanes, vector_bytes: int, headers: set[str]) -> None:
        super().__init__(outer.names, outer.buffers)
        assert lanes.loop.vector
        self.lanes, self.plan, self.headers = lanes, lanes.loop.vector, headers
        self.width = self.plan.lanes
        self.mask = Mask()
        self.any_stride: Set[str] = frozenset()
        self._mask_bits = 8 * vector_bytes // self.width
        self._in_one_lane = False

    def type(self, dtype: DType) -> str:
        return self._named(f"i{self._mask_bits}" if dtype is DType.BOOL else stored_type(dtype))

    def is_wide(self, dtype: DType) -> bool:
        return dtype.bits > self._mask_bits

    def active(self) -> C:
        if not self.mask.names:
            return function_call("OK_LIVE", self.type(DType.BOOL))
        return C(" & ".join(self.mask.names), Binding.LOOSE if self.mask.names[1:] else Binding.ATOM)

    def any(self, mask: C) -> C:
        return function_call(f"{self.type(DType.BOOL)}_any", mask)

    def in_lane(self, expr: Expr) -> C:
        """The value in the lane whose number is in the C variable `lane`."""
        self._in_one_lane = True
        text = self.scalar(expr)
        self._in_one_lane = False
        return text

    def variable(self, var: Var) -> C:
        if self._in_one_lane and var == self.lanes.loop.var:
            return C(f"{self.names[var]} + lane", Binding.SUM)
        if self._in_one_lane and var in self.lanes.varying:
            element = C(f"{self.names[var]}[lane]")
            return infix(element, OPERATORS["ne"], C("0")) if var.dtype is DType.BOOL else element
        return super().variable(var)

    def scalar(self, expr: Expr) -> C:
        if not (isinstance(expr, Apply) and expr.function in ACROSS_LANES):
            return super().scalar(expr)
        operand = self.vector(expr.operands[0])
        if expr.dtype is DType.BOOL:
            return (
                self.any(operand)
                if expr.function == "reduce_or"
                else prefix("!", self.any(prefix("~", operand)))
            )
        return function_call(
            f"{self.type(expr.dtype)}_{_HORIZONTAL.get(expr.function, expr.function)}", operand
        )

    def vector(self, expr: Expr) -> C:
        if not self.lanes.varies(expr):
            uniform = self.scalar(expr)
            lane = prefix("-", prefix("(int)", uniform)) if expr.dtype is DType.BOOL else uniform
            if self.is_wide(expr.dtype):
                return infix(C(f"({self.type(expr.dtype)}){{0}}"), OPERATORS["add"], lane)
            return function_call(f"{self.type(expr.dtype)}_splat", lane)
        if (step := self.lanes.step_of(expr)) is not None:
            return self._ramp(expr, step, DType.INT64)
        match expr:
            case Var():
                return C(self.names[expr])
            case Load():
                return self._load(expr)
            case Cast(value, dtype) if self.lanes.narrows_index(expr):
                return self._ramp(value, self.lanes.step_of(value) or Polynomial(), dtype)
            case Cast(Cast(value, narrow), DType.INT32) if (
                value.dtype is DType.FLOAT32 and narrow.is_integer and narrow.bits < 32
            ):
                return function_call(
                    f"{self.type(value.dtype)}_to_wide_{stored_type(narrow)}", self.vector(value)
                )
            case Select(Apply("lt" | "gt" as test, (value, bound)), then, otherwise) if (
                (then, otherwise) == (bound, value) and value.dtype.is_float and not self.is_wide(value.dtype)
            ):
                clamp = f"{self.type(value.dtype)}_{'at_least' if test == 'lt' else 'at_most'}"
                return function_call(clamp, self.vector(value), self.vector(bound))
            case Cast(value, dtype):
                return self._convert(self.vector(value), value.dtype, dtype)
            case Select(condition, then, otherwise) if self.lanes.varies(condition):
                return self.select(
                    self.vector(condition), self.vector(then), self.vector(otherwise), expr.dtype
                )
            case Select(condition, then, otherwise):
                return ternary(self.scalar(condition), self.vector(then), self.vector(otherwise))
            case Apply() if self.lanes.compares_indices(expr):
                return self._compare_indices(expr)
            case Apply():
                return self._apply_in_lanes(expr)
        raise TypeError(f"{expr} should have been lowered")

    def select(self, mask: C, then: C, otherwise: C, dtype: DType) -> C:
        if self.is_wide(dtype):
            wide = prefix(f"({self.type(dtype)})", self._mask_for(mask, dtype))
            return function_call("SIMD_SELECT_WIDE", wide, then, otherwise)
        return function_call(f"{self.type(dtype)}_select", self._mask_for(mask, dtype), then, otherwise)

    def blend(self, new: C, old: C, dtype: DType) -> C:
        """`new` in the lanes that are at work."""
        if not self.mask.names and self._bits(dtype) == self._mask_bits:
            return function_call("OK_KEEP", self.type(dtype), self.type(DType.BOOL), new, old)
        if self.mask.is_full_inside:
            return function_call("OK_BLEND", self.type(dtype), self._mask_for(self.active(), dtype), new, old)
        return self.select(self.active(), new, old, dtype)

    def store(self, buffer: str, indices: tuple[Expr, ...], value: Expr, streams: str | None) -> C:
        dtype, stored = value.dtype, self.vector(value)
        if dtype is DType.BOOL:
            dtype, stored = DType.UINT8, self._convert(stored, DType.BOOL, DType.UINT8)
        access, vector = self.lanes.access(buffer, indices), self.type(dtype)
        if self.is_wide(dtype) and access.pattern is Pattern.CONTIGUOUS and not self.mask.names:
            return function_call("OK_STORE_WIDE", vector, *self._place(buffer, indices, access), stored)
        if self.is_wide(dtype) or access.pattern is Pattern.SCATTERED:
            return function_call(
                "OK_SCATTER", vector, self.active(), self._lane_element(buffer, indices), stored
            )
        if streams:
            return function_call("OK_STREAM", vector, *self._place(buffer, indices, access), streams, stored)
        return self._move("STORE", dtype, buffer, indices, access, stored)

    def can_store_pair(self, first: Step) -> bool:
        assert isinstance(first, Store)
        is_whole = not self.mask.names and first.value.dtype.is_float and not self.is_wide(first.value.dtype)
        access = self.lanes.access(first.buffer, first.indices)
        return is_whole and access.steps_by_pairs(self.buffers[first.buffer])

    def store_pair(self, first: Step, second: Step) -> C:
        assert isinstance(first, Store) and isinstance(second, Store)
        buffer, indices = first.buffer, first.indices
        place = self._place(buffer, indices, self.lanes.access(buffer, indices))
        gap = self.scalar(self.buffers[buffer].stride(len(indices) - 1))
        values = (self.vector(first.value), self.vector(second.value))
        return function_call("OK_STORE_PAIRS", self.type(first.value.dtype), *place, gap, *values)

    def _load(self, load: Load) -> C:
        dtype = DType.UINT8 if load.dtype is DType.BOOL else load.dtype
        access = self.lanes.access(load.tensor, load.indices)
        if access.pattern is Pattern.SCATTERED:
            element = self._lane_element(load.tensor, load.indices)
            value = function_call("OK_GATHER", self.type(dtype), self.active(), element)
        else:
            value = self._move("LOAD", dtype, load.tensor, load.indices, access)
        return self._convert(value, dtype, load.dtype)

    def _move(
        self, verb: str, dtype: DType, buffer: str, indices: tuple[Expr, ...], access: Access, *value: C
    ) -> C:
        vector, is_contiguous = self.type(dtype), access.pattern is Pattern.CONTIGUOUS
        is_contiguous &= buffer not in self.any_stride
        place = self._place(buffer, indices, access)
        if not self.mask.names:
            return function_call(
                f"OK_{verb}" if is_contiguous else f"OK_{verb}_STRIDED", vector, *place, *value
            )
        mask = self._mask_for(self.active(), dtype)
        if is_contiguous:
            suffix = "EDGE" if self.mask.is_full_inside else "WHERE"
            return function_call(f"OK_{verb}_{suffix}", vector, *place, mask, *value)
        if self.mask.is_full_inside:
            return function_call(f"OK_{verb}_STRIDED_EDGE", vector, *place, mask, *value)
        return function_call(f"{vector}_{verb.lower()}_where", *place, mask, *value)

    def _place(self, buffer: str, indices: tuple[Expr, ...], access: Access) -> tuple[C, ...]:
        """A row, a position in it and its stride; or, across rows, an address and the lanes' distance."""
        strides = [self.buffers[buffer].stride(axis) for axis in range(len(indices))]
        if access.pattern is Pattern.CONTIGUOUS and buffer not in self.any_stride:
            return self.address(buffer, indices[:-1]), self.scalar(indices[-1]), self.scalar(strides[-1])
        distance = sum(
            (step * stride for step, stride in zip(access.steps, strides, strict=True)), Polynomial()
        )
        return self.address(buffer, indices), self.scalar(distance.expr)

    def _lane_element(self, buffer: str, indices: tuple[Expr, ...]) -> C:
        self._in_one_lane = True
        element = self.element(buffer, indices)
        self._in_one_lane = False
        return element

    def _ramp(self, first: Expr, step: Polynomial, dtype: DType) -> C:
        vector = self.type(dtype)
        offsets = function_call(f"{vector}_iota")
        if step.constant != 1:
            offsets = infix(
                offsets,
                OPERATORS["mul"],
                function_call(f"{vector}_splat", self.scalar(Cast(step.expr, dtype))),
            )
        return infix(
            function_call(f"{vector}_splat", self.scalar(Cast(first, dtype))), OPERATORS["add"], offsets
        )

    def _compare_indices(self, comparison: Apply) -> C:
        left, right = (
            (self.scalar(side), self.scalar((self.lanes.step_of(side) or Polynomial()).expr))
            for side in comparison.operands
        )
        macro = "OK_COMPARE" if comparison in self.plan.modest else "OK_COMPARE_ANY"
        return function_call(macro, self.type(DType.BOOL), *left, OPERATORS[comparison.function][0], *right)

    def _apply_in_lanes(self, expr: Apply) -> C:
        function, dtype = expr.function, expr.operands[0].dtype
        operands = [self.vector(operand) for operand in expr.operands]
        if function in ("neg", "not"):
            return prefix("-" if function == "neg" else "~", operands[0])
        if function in OPERATORS:
            result = infix(operands[0], OPERATORS[function], operands[1])
        else:
            vector = self.type(dtype)
            if function in _MATH_LIBRARY and expr.dtype.is_float:
                self.headers.add(f"simd/{vector}_math.h")
            result = function_call(f"{vector}_{function}", *operands)
        if function in COMPARISONS:
            # Compilers disagree about the exact type of a comparison.
            result = prefix(f"({self._named(f'i{self._bits(dtype)}')})", result)
        is_test = function in COMPARISONS or function in FLOAT_TESTS
        return self._resize(result, "i", self._bits(dtype), self._mask_bits) if is_test else result

    def _convert(self, value: C, source: DType, target: DType) -> C:
        if source is target:
            return value
        if source.is_half:
            widened = function_call(f"{self.type(DType.FLOAT32)}_from_{HALF_NAMES[source]}", value)
            return self._convert(widened, DType.FLOAT32, target)
        if target.is_half and not source.is_float:
            return self._convert(self._convert(value, source, DType.FLOAT32), DType.FLOAT32, target)
        if target is DType.BOOL:
            test = infix(value, OPERATORS["ne"], self.vector(constant(0, source)))
            return self._resize(
                prefix(f"({self._named(f'i{source.bits}')})", test), "i", source.bits, self._mask_bits
            )
        if source is DType.BOOL and target.is_float:
            return function_call(
                f"{self.type(target)}_keep", self._mask_for(value, target), self.vector(constant(1, target))
            )
        if source is DType.BOOL:
            return prefix(f"({self.type(target)})", prefix("-", self._mask_for(value, target)))
        if source.is_float and (target.is_half or target.is_integer):
            return function_call(
                f"{self.type(source)}_to_{HALF_NAMES.get(target, stored_type(target))}", value
            )
        kind = stored_type(source)[0]
        if target.is_integer:
            resized = self._resize(value, kind, source.bits, target.bits)
            return resized if kind == stored_type(target)[0] else prefix(f"({self.type(target)})", resized)
        if source.bits < 32:
            value = self._convert(value, source, DType.INT32)
        return function_call("SIMD_CONVERT", value, self.type(target))

    def _mask_for(self, mask: C, dtype: DType) -> C:
        return self._resize(mask, "i", self._mask_bits, self._bits(dtype))

    def _resize(self, value: C, kind: str, bits: int, wanted: int) -> C:
        """Where no instruction does it, one doubling or halving at a time: GCC takes a leap lane by lane."""
        if bits < wanted <= self._mask_bits and wanted * self.width >= 256 and bits * self.width >= 64:
            how = f"{'sx' if kind == 'i' else 'zx'}{_SIZE_LETTERS[bits]}{_SIZE_LETTERS[wanted]}"
            return function_call("SIMD_WIDEN", how, value, f"{kind}{wanted}x{self.width}")
        while bits != wanted:
            bits = bits * 2 if bits < wanted else bits // 2
            value = function_call("SIMD_CONVERT", value, f"{kind}{bits}x{self.width}")
        return value

    def _bits(self, dtype: DType) -> int:
        return self._mask_bits if dtype is DType.BOOL else dtype.bits

    def _named(self, element: str) -> str:
        vector = f"{element}x{self.width}"
        if int(element[1:]) <= self._mask_bits:
            self.headers.add(f"simd/{vector}.h")
        return vector
