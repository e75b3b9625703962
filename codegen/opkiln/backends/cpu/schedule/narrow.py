"""Integer narrowing: does arithmetic in the fewest bits that give the same result, for more lanes.

    y[i] = uint8((int32(a[i]) + int32(b[i])) // 2)
becomes
    y[i] = uint8((uint16(a[i]) + uint16(b[i])) // 2)

Intervals show that a value fits. Where only the low bits are kept, wrapping arithmetic needs no proof.
Subscripts and arithmetic on indices stay int64, since the vectoriser reads their strides.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce

from opkiln.ir.construct import all_of, constant, less
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import COMPARISONS, Apply, Cast, Const, Expr, Load, Reducer, Select, Var
from opkiln.ir.intervals import Interval, Intervals
from opkiln.ir.traverse import children, free_vars, loads, map_children
from opkiln.loops.effects import effects
from opkiln.loops.steps import (
    Accumulate,
    Assign,
    Begin,
    Block,
    Declare,
    If,
    Loop,
    Step,
    Store,
    blocks,
    known_length,
    map_blocks,
    own_expressions,
    own_loads,
    walk_block,
)
from opkiln.spec.dtypes import DType

_WRAPPING = frozenset({"add", "sub", "mul", "neg", "and", "or", "xor", "not"})
_ORDERED = frozenset({"min", "max", "abs", "sign", "floordiv", "mod", "fmod", "shl", "shr", "pow"})
_BY_WIDTH = sorted((dtype for dtype in DType if dtype.is_integer), key=lambda d: (d.bits, not d.is_unsigned))
# Largest first: times a byte, 2**22 fits int32; plus a byte, 2**14 fits int16.
_ATTR_RANGES = (
    Interval.of(DType.INT32),
    Interval(-(2**22), 2**22),
    *map(Interval.of, (DType.INT16, DType.UINT16)),
    Interval(-(2**14), 2**14),
    *map(Interval.of, (DType.INT8, DType.UINT8)),
)


@dataclass(frozen=True)
class Specialised:
    """A narrower form of a block, which is right where `condition` holds."""

    condition: Expr
    block: Block


def narrow_integers(block: Block, known: Mapping[Var, Interval] | None = None) -> Block:
    """Narrower than the widest value that is left would only add conversions."""
    narrowest = _Narrower.run(block, known or {}, floor=1)
    floor = min(_widest(narrowest), 4)
    return narrowest if floor == 1 or narrowest == block else _Narrower.run(block, known or {}, floor)


def for_small_attrs(block: Block, attrs: frozenset[Var]) -> Specialised | None:
    """Attrs have 64 bits, but those that meet small integers are mostly small too."""
    values = [value for step in walk_block(block) for value in _computed(step)]
    used = {var for value in values for var in free_vars(value) & attrs if var.dtype.is_integer}
    if not used or not any(map(_has_integer_data, values)):
        return None
    best, width = None, _widest(block)
    for span in _ATTR_RANGES:
        narrowed = narrow_integers(block, dict.fromkeys(used, span))
        if _widest(narrowed) < width:
            ordered = sorted(used, key=lambda var: var.name)
            tests = (test for var in ordered for test in (less(span.low - 1, var), less(var, span.high + 1)))
            best, width = Specialised(all_of(tests), narrowed), _widest(narrowed)
    return best


def _computed(step: Step) -> tuple[Expr, ...]:
    if isinstance(step, Declare | Assign | Store | Accumulate):
        return (step.value,)
    return (step.condition,) if isinstance(step, If) else ()


def _positions(step: Step) -> Iterator[Expr]:
    """Subscripts, the bounds of loops, and what checks test."""
    yield from (expr for expr in own_expressions(step) if not any(expr is value for value in _computed(step)))
    yield from own_loads(step)


def _terms(block: Block, total: Var, count: int | None) -> Iterator[tuple[int | None, Expr]]:
    """Each with the most times that it is added, if that is known."""
    for step in block:
        if isinstance(step, Accumulate) and step.var == total:
            yield count, step.value
        length = known_length(step) if isinstance(step, Loop) else 1
        for inner in blocks(step):
            yield from _terms(
                inner, total, None if count is None or length is None else count * max(length, 0)
            )


def _has_integer_data(expr: Expr) -> bool:
    return any(not load.dtype.is_float for load in loads(expr))


def _widest(block: Block) -> int:
    """The bytes of the widest value that comes from a tensor."""
    data: set[Var] = set()

    def widths(expr: Expr) -> Iterator[int]:
        inner = [] if isinstance(expr, Load) else [n for child in children(expr) for n in widths(child)]
        if inner or isinstance(expr, Load) or (isinstance(expr, Var) and expr in data):
            yield max([expr.dtype.bytes, *inner])

    widest = 1
    for step in walk_block(block):
        for width in (width for value in _computed(step) for width in widths(value)):
            widest = max(widest, width)
            data.update([step.var] if isinstance(step, Declare | Assign | Accumulate) else ())
    return widest


@dataclass
class _Narrower:
    """Nothing is computed in fewer than `floor` bytes. `data` are the variables that come from tensors."""

    intervals: Intervals
    floor: int
    changing: frozenset[Var]
    positions: frozenset[Var]
    data: set[Var]
    narrowed: dict[Expr, Var] = field(default_factory=dict)

    @staticmethod
    def run(block: Block, known: Mapping[Var, Interval], floor: int) -> Block:
        inside = effects(block)
        changing = frozenset(inside.assigned | inside.accumulated)
        positions = frozenset(
            var for step in walk_block(block) for e in _positions(step) for var in free_vars(e)
        )
        return _Narrower(Intervals(dict(known)), floor, changing, positions, set(changing)).block(block)

    def block(self, block: Block) -> Block:
        return tuple(map_blocks(self._step(step, block), self.block) for step in block)

    def _short_sum(self, begin: Begin, block: Block) -> Begin:
        """A known number of small terms has a small total."""
        low = high = 0
        for count, term in _terms(block, begin.var, 1):
            if count is None:
                return begin
            span = self.intervals(term)
            low, high = low + count * min(span.low, 0), high + count * max(span.high, 0)
        if not Interval(low, high).is_within(Interval.of(DType.INT32)):
            return begin
        self.intervals.known[begin.var] = Interval(low, high)
        self.narrowed[begin.var] = total = replace(begin.var, dtype=self._holding(begin.var))
        return replace(begin, var=total, term=constant(0, total.dtype))

    def _step(self, step: Step, block: Block) -> Step:
        if isinstance(step, Begin) and step.reducer is Reducer.SUM and step.var.dtype.is_integer:
            return step if step.var in self.positions else self._short_sum(step, block)
        if isinstance(step, Accumulate) and (total := self.narrowed.get(step.var)):
            return Accumulate(total, self._wrapped(step.value, total.dtype))
        if isinstance(step, Declare) and step.var not in self.changing:
            self.intervals.define(step.var, step.value)
            if self._is_data(step.value):
                self.data.add(step.var)
                if step.var.dtype.is_integer and step.var not in self.positions:
                    dtype = self._holding(step.value)
                    value = self._wrapped(step.value, dtype)
                    self.narrowed[step.var] = replace(step.var, dtype=dtype)
                    return Declare(self.narrowed[step.var], value)
        if isinstance(step, Declare | Assign | Store | Accumulate):
            return replace(step, value=self._same(step.value))
        return replace(step, condition=self._same(step.condition)) if isinstance(step, If) else step

    def _is_data(self, expr: Expr) -> bool:
        return any(loads(expr)) or not self.data.isdisjoint(free_vars(expr))

    def _holding(self, *exprs: Expr) -> DType:
        """The narrowest dtype for all the values of `exprs`, which share a dtype."""
        own, span = exprs[0].dtype, reduce(Interval.join, map(self.intervals, exprs))
        narrower = (dtype for dtype in _BY_WIDTH if self.floor <= dtype.bytes < own.bytes)
        # Few instruction sets convert uint32 to a float.
        usable = (dtype for dtype in narrower if dtype is not DType.UINT32)
        return next((dtype for dtype in usable if span.is_within(Interval.of(dtype))), own)

    def _same(self, expr: Expr) -> Expr:
        """With its value and its dtype."""
        if isinstance(expr, Load) or not self._is_data(expr):
            return expr
        match expr:
            case Apply(function, operands) if function in COMPARISONS and operands[0].dtype.is_integer:
                dtype = self._holding(*operands)
                return expr.with_operands(tuple(self._wrapped(operand, dtype) for operand in operands))
            case Cast(value, dtype) if value.dtype.is_integer and not dtype.is_integer:
                return Cast(self._wrapped(value, self._holding(value)), dtype)
        return self._wrapped(expr, expr.dtype) if expr.dtype.is_integer else map_children(expr, self._same)

    def _wrapped(self, expr: Expr, dtype: DType) -> Expr:
        """An integer `expr`, cast to `dtype`."""
        if not self._is_data(expr):
            return convert(expr, dtype)
        if isinstance(expr, Var | Load):
            return convert(self.narrowed.get(expr, expr), dtype)
        work = self._holding(expr)
        if dtype.bytes < work.bytes or (dtype.bytes == work.bytes and work is not expr.dtype):
            work = dtype if dtype.bytes >= self.floor else self._at_floor(work)
        return convert(self._in(expr, work), dtype)

    def _at_floor(self, otherwise: DType) -> DType:
        return DType(f"int{8 * self.floor}") if self.floor < otherwise.bytes else otherwise

    def _in(self, expr: Expr, work: DType) -> Expr:
        """`work` holds the value, or all the bits of it that are kept."""
        match expr:
            case Apply(function, operands) if function in _WRAPPING:
                return Apply(function, tuple(self._wrapped(operand, work) for operand in operands))
            case Apply("shl", (value, Const(count) as by)) if 0 <= count < work.bits:
                return Apply("shl", (self._wrapped(value, work), convert(by, work)))
            case Apply(function, operands) if function in _ORDERED:
                exact = self._holding(expr, *operands)
                return Apply(function, tuple(self._wrapped(operand, exact) for operand in operands))
            case Select(condition, then, otherwise):
                return Select(
                    self._same(condition), self._wrapped(then, work), self._wrapped(otherwise, work)
                )
            case Cast(value, dtype) if value.dtype.is_integer:
                keeps_value = self.intervals(value).is_within(Interval.of(dtype))
                return self._wrapped(value, work if keeps_value or work.bits <= dtype.bits else dtype)
            case Cast(value) if value.dtype is DType.BOOL:
                return Cast(self._same(value), work)
        return map_children(expr, self._same)
