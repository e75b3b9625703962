"""Bounds inference: the rows of a producer that some rows of its consumer require.

    y[i] = sum(t[min(2 * i + p, H - 1)] for p in range(3))
requires, for its rows `first` to `last`,
    t[2 * first] to t[2 * last + 2]
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction

from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import (
    all_of,
    ceil_divide,
    floor_divide,
    integer,
    less,
    maximum,
    minimum,
    minus,
    plus,
    product,
)
from opkiln.ir.expressions import ONE, TRUE, ZERO, Apply, Const, Expr, Load, Range, Reduce, Select, Var
from opkiln.ir.facts import ATTR_LIMIT
from opkiln.ir.program import DerivedSize
from opkiln.ir.traverse import children, free_vars, substitute
from opkiln.passes.context import Context
from opkiln.spec.dtypes import DType


@dataclass(frozen=True)
class Rows:
    """For each row `r` of a consumer, those from `floor(scale * r) + low` to `floor(scale * r) + high`."""

    scale: Fraction = Fraction(1)
    low: Expr = ZERO
    high: Expr = ZERO

    def start(self, first: Expr) -> Expr:
        return plus(self._scaled(first), self.low)

    def stop(self, last: Expr) -> Expr:
        return plus(self._scaled(last), plus(self.high, 1))

    def count(self, rows: Expr) -> Expr:
        """The most that so many rows of the consumer require."""
        steps = ceil_divide(product([minus(rows, 1), self.scale.numerator]), self.scale.denominator)
        return plus(plus(steps, self.halo), 1)

    @property
    def halo(self) -> Expr:
        return minus(self.high, self.low)

    def then(self, read: Rows) -> Rows:
        """What these rows require in turn."""
        scaled = self.times(read.scale.numerator).over(read.scale.denominator)
        return Rows(scaled.scale, plus(scaled.low, read.low), plus(scaled.high, read.high))

    def joined(self, other: Rows) -> Rows | None:
        if self.scale != other.scale:
            return None
        return Rows(self.scale, minimum(self.low, other.low), maximum(self.high, other.high))

    def times(self, factor: int) -> Rows:
        rounding = factor - 1 if self.scale.denominator > 1 else 0
        low, high = minus(product([self.low, factor]), rounding), product([self.high, factor])
        return Rows(self.scale * factor, *((low, high) if factor > 0 else (high, low)))

    def over(self, divisor: int) -> Rows:
        return Rows(self.scale / divisor, floor_divide(self.low, divisor), ceil_divide(self.high, divisor))

    def _scaled(self, row: Expr) -> Expr:
        return floor_divide(product([row, self.scale.numerator]), self.scale.denominator)


SAME_ROWS = Rows()


def reads_in(expr: Expr, around: tuple[Range, ...] = ()) -> Iterator[tuple[Load, tuple[Range, ...]]]:
    """Each load, with the ranges of the reductions around it."""
    if isinstance(expr, Load):
        yield expr, around
    inner = around + expr.ranges if isinstance(expr, Reduce) else around
    for child in children(expr):
        yield from reads_in(child, inner)


def rows_read(
    index: Expr, size: Expr, row: Range, around: tuple[Range, ...], context: Context
) -> Rows | None:
    """The values of a subscript on an axis of this `size`, if they move forward with the index of `row`."""
    used = free_vars(index).union(*(free_vars(end) for span in around for end in (span.start, span.stop)))
    found = _Bounds(row, {span.var: span for span in around}, context).of(index) if row.var in used else None
    if not found or found.scale <= 0:
        return None
    attrs = sorted(used & context.facts.attrs - context.program.limited_attrs, key=lambda attr: attr.name)
    # With a huge attr, the bounds would wrap around.
    is_exact = all_of(
        test for a in attrs for test in (less(-ATTR_LIMIT, a), less(a, ATTR_LIMIT)) if a.dtype is DType.INT64
    )
    if is_exact == TRUE:
        return found
    first = minus(0, Rows(found.scale).start(row.stop))
    return Rows(found.scale, Select(is_exact, found.low, first), Select(is_exact, found.high, size))


@dataclass(frozen=True)
class _Bounds:
    row: Range
    ranges: Mapping[Var, Range]
    context: Context

    def of(self, index: Expr) -> Rows | None:
        total = Rows(Fraction(0))
        for atoms, factor in Polynomial.of(index).terms:
            if self._is_fixed(term := product([factor, *atoms])):
                part = Rows(Fraction(0), *[self._in_given_sizes(term)] * 2)
            elif len(atoms) == 1 and abs(factor) < 2**16 and (found := self._of_atom(atoms[0])):
                part = found.times(factor)
            else:
                return None
            if part.scale < 0 or (part.scale and total.scale):
                return None
            total = Rows(total.scale + part.scale, plus(total.low, part.low), plus(total.high, part.high))
        return total

    def _of_atom(self, atom: Expr) -> Rows | None:
        match atom:
            case Var() if atom == self.row.var:
                return Rows()
            case Var() if (span := self.ranges.get(atom)) and span.step == ONE:
                pair = self._alike(span.start, minus(span.stop, 1))
                return pair and Rows(pair[0].scale, pair[0].low, pair[1].high)
            case Apply("floordiv", (dividend, Const(int(divisor)))) if 0 < divisor < 2**16:
                return (found := self.of(dividend)) and found.over(divisor)
            case Apply("min" | "max" as function, operands):
                moving, limit = sorted(operands, key=self._is_fixed)
                if not (pair := self._alike(moving, limit)) or not (both := pair[0].joined(pair[1])):
                    return None
                low, high = (both.low, pair[0].high) if function == "min" else (pair[0].low, both.high)
                return Rows(both.scale, low, high)
            case Select(_, then, otherwise):
                return (pair := self._alike(then, otherwise)) and pair[0].joined(pair[1])
        return None

    def _alike(self, a: Expr, b: Expr) -> tuple[Rows, Rows] | None:
        """Both at one scale. Seen from the moving rows, a fixed position goes backward."""
        first, second = self.of(a), self.of(b)
        if not (first and second):
            return None
        scale = max(first.scale, second.scale)
        way = Rows(scale).start(minus(self._in_given_sizes(self.row.stop), 1))
        first, second = (r if r.scale else Rows(scale, minus(r.low, way), r.high) for r in (first, second))
        return (first, second) if first.scale == second.scale else None

    def _is_fixed(self, expr: Expr) -> bool:
        """And so small that no bound can wrap around."""
        facts, value = self.context.facts, Polynomial.of(expr)
        return facts.is_symbolic(expr) and facts.is_exact(value * 2**8) and abs(value.offset) < ATTR_LIMIT

    def _in_given_sizes(self, expr: Expr) -> Expr:
        for size in reversed(self.context.program.signature.bindings):
            if isinstance(size, DerivedSize) and not size.at_most:
                expr = substitute(expr, {Var(size.name): size.value})
        return integer(expr)
