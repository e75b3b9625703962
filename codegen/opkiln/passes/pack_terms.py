"""Integer contractions: narrow operands go two or four to a word, which one instruction multiplies.

    y[i, j] = sum((a[i, k] - zero) * b[k, j] for k in range(K))
becomes, for bytes,
    left[i, p] = a[i, 4 * p : 4 * p + 4]; right[p, j] = b[4 * p : 4 * p + 4, j]
    totals[j] = sum(b[k, j] for k in range(K))
    y[i, j] = sum(quad_dot(left[i, p], right[p, j]) for p in range(ceil(K / 4))) - zero * totals[j]

That is a product of int32 matrices, and is tiled as any other. A sum too long for 32 bits stays as written.
One that is no product, such as a depthwise convolution, is only added up in 32 bits.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from opkiln.ir.algebra import Polynomial
from opkiln.ir.checks import can_fail, has_checks
from opkiln.ir.construct import (
    all_of,
    call,
    ceil_divide,
    conjuncts,
    constant,
    less,
    maximum,
    minus,
    plus,
    product,
    whole_axis,
)
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import (
    BATCH_INDEX,
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Apply,
    Cast,
    Expr,
    Load,
    Range,
    Reduce,
    Reducer,
    Select,
)
from opkiln.ir.facts import slacks
from opkiln.ir.intervals import Interval, Intervals
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import (
    clause_parts,
    free_vars,
    loads,
    reductions,
    replace_all,
    substitute,
    tensors_read,
    transform,
    walk,
)
from opkiln.passes.bounds import is_safe
from opkiln.passes.context import Context
from opkiln.passes.contractions import dot_of, find_product, is_contraction
from opkiln.passes.inline import define_over
from opkiln.passes.operands import Storable, storable
from opkiln.passes.simplify import copy_of
from opkiln.spec.dtypes import DType
from opkiln.target.dots import Dot

_FEWEST_TERMS = 1024  # that a word must be able to hold the sum of
_MAX_NODES = 24  # of a workspace that an operand computes for itself
_NONE = constant(0, DType.INT32)


def pack_terms(
    statements: Sequence[Define | Loop],
    context: Context,
    dots: Sequence[Dot],
    constants: Mapping[str, Any] | None = None,
) -> Iterator[Define | Loop]:
    """The values of `constants` bound them better than their dtypes do."""
    bounds = _Bounds(context, constants or {}, {})
    for statement in statements:
        if not isinstance(statement, Define):
            yield statement
            continue
        totals = [each for each in reductions(statement.value) if each.dtype.is_integer]
        packed = (_packed(statement, total, dots, bounds) for total in totals if not any(map(dot_of, totals)))
        yield from next(filter(None, packed), [statement])
        if statement.value.dtype is DType.INT32 and _is_small_map(statement):
            bounds.maps[statement.target] = statement


def _is_small_map(define: Define) -> bool:
    is_plain = not (
        any(reductions(define.value)) or can_fail(define) or define.target in tensors_read(define)
    )
    return is_plain and len(list(walk(define.value))) <= _MAX_NODES


@dataclass(frozen=True)
class _Operand:
    """`whole` is `narrow` less `zero`, which is the same for every term."""

    whole: Expr
    narrow: Expr
    zero: Expr
    values: range


@dataclass(frozen=True)
class _Bounds:
    """What is known of the integers that the statements so far have made."""

    context: Context
    constants: Mapping[str, Any]
    maps: dict[str, Define]

    def expanded(self, operand: Expr) -> Expr:
        """In terms of the narrow tensors that it comes from, such as bytes and their zero point."""

        def expand(node: Expr) -> Expr:
            if not (isinstance(node, Load) and (define := self.maps.get(node.tensor))):
                return node
            return self.expanded(
                substitute(define.value, dict(zip(define.indices, node.indices, strict=True)))
            )

        return transform(operand, expand)

    def interval(self, value: Expr) -> Interval:
        intervals = Intervals()
        for read in dict.fromkeys(loads(value)):
            if (
                read.dtype.is_integer
                and (array := self.constants.get(read.tensor)) is not None
                and array.size
            ):
                value = replace_all(value, read, var := self.context.fresh.var("constant", read.dtype))
                intervals.known[var] = Interval(int(array.min()), int(array.max()))
        return intervals(value)

    def is_within(self, value: Expr, values: range) -> bool:
        return all(end in values for end in self.interval(value))

    def narrowed(self, whole: Expr, values: range, total: Reduce) -> _Operand | None:
        if self.is_within(whole, values):
            return _Operand(whole, whole, _NONE, values)
        narrow, zero = (
            whole.operands if isinstance(whole, Apply) and whole.function == "sub" else (whole, _NONE)
        )
        if free_vars(zero) & {span.var for span in total.ranges}:
            narrow, zero = whole, _NONE
        low, high = self.interval(narrow)
        if shift := min(low - values[0], 0) or max(high - values[-1], 0):
            narrow, zero = (call("sub", each, constant(shift, DType.INT32)) for each in (narrow, zero))
        return _Operand(whole, narrow, zero, values) if high - low < len(values) else None


def _packed(define: Define, total: Reduce, dots: Sequence[Dot], bounds: _Bounds) -> list[Define] | None:
    term = total.value.value if isinstance(total.value, Cast) else total.value
    if not (isinstance(term, Apply) and term.function == "mul" and term.dtype is DType.INT32):
        return None
    if total.reducer is not Reducer.SUM or len(list(reductions(total))) > 1:
        return None
    if any(span.step != ONE for span in total.ranges):
        return None
    sides = [bounds.expanded(operand) for operand in term.operands]
    first, second = (bounds.interval(side).magnitude for side in sides)
    most = int(DType.INT32.highest) // max(first * second, 1)
    fits = less(product(minus(span.stop, span.start) for span in total.ranges), most)
    if max(first, second) > DType.INT16.highest or most < _FEWEST_TERMS or fits == FALSE:
        return None

    spans = [span for span in total.ranges if _can_pack(span, total, sides, bounds.context)]
    for dot, operands in _options(total, sides, dots, bounds) if spans and is_contraction(total) else ():
        for span in spans:
            if found := _Packing(define, total, dot, span, bounds).statements(operands, fits):
                return found
    if fits != TRUE or total.dtype is term.dtype:
        return None
    narrow = convert(Reduce(Reducer.SUM, total.clauses, term), total.dtype)
    return [replace(define, value=replace_all(define.value, total, narrow))]


def _can_pack(span: Range, total: Reduce, sides: Sequence[Expr], context: Context) -> bool:
    subscripts = (at for side in sides for read in loads(side) for at in read.indices if at != span.var)
    tested = (part for clause in total.clauses if clause != span for part in clause_parts(clause))
    is_whole = span == whole_axis(span.var, span.stop) and context.facts.is_symbolic(span.stop)
    is_alone = not any(span.var in free_vars(other) for other in (*subscripts, *tested))
    return is_whole and is_alone and span.var != BATCH_INDEX and not has_checks(total)


def _options(
    total: Reduce, sides: Sequence[Expr], dots: Sequence[Dot], bounds: _Bounds
) -> list[tuple[Dot, list[_Operand]]]:
    """Best first: with the most terms to a word, and then the fewest zero points."""
    found = []
    for dot in dots:
        for order in (sides, sides[::-1]):
            narrowed = map(partial(bounds.narrowed, total=total), order, dot.ranges)
            if len(operands := list(filter(None, narrowed))) == 2:
                found.append((dot, operands))
    return sorted(found, key=lambda option: (option[0].bits, sum(each.zero != _NONE for each in option[1])))


class _Packing:
    """One attempt, which leaves the context's tensors alone unless it succeeds."""

    def __init__(self, define: Define, total: Reduce, dot: Dot, span: Range, bounds: _Bounds) -> None:
        self.define, self.total, self.dot, self.span, self.bounds = define, total, dot, span, bounds
        self.context = context = replace(bounds.context, tensors=dict(bounds.context.tensors))
        self.axes = tuple(map(whole_axis, define.indices, context.tensors[define.target].shape))
        self.words = whole_axis(context.fresh.like(span.var), ceil_divide(span.stop, dot.terms))
        self.made: list[Define] = []

    def statements(self, operands: Sequence[_Operand], fits: Expr) -> list[Define] | None:
        total, context = self.total, self.context
        stored = [storable(each.narrow, context) for each in operands]
        sides = [each for each in stored if each and each.axes.get(self.span.var) == self.span]
        if len(sides) < 2 or self.words.stop == ONE:
            return None
        clauses, data = total.clauses, 0
        if any(each.zero != _NONE for each in operands):
            # The terms that filters drop must be there to be taken off again, as padding of one operand.
            padded = [
                self._padded(side, own, other)
                for side, own, other in zip(sides, operands, operands[::-1], strict=True)
            ]
            if not any(padded):
                return None
            clauses, data = total.ranges, padded.index(side := next(filter(None, padded)))
            sides[data] = side

        clauses = tuple(self.words if clause == self.span else clause for clause in clauses)
        value: Expr = Reduce(Reducer.SUM, clauses, call(self.dot.name, *map(self._stored, sides)))
        own, other = operands[data], operands[1 - data]
        # (a - p) * (b - q) is a * b - p * b - q * (a - p). The parts may wrap around, since the whole fits.
        for zero, term, over in (
            (own.zero, other.narrow, total.ranges),
            (other.zero, own.whole, total.clauses),
        ):
            if zero != _NONE:
                value = call("sub", value, call("mul", zero, self._summed(Reduce(Reducer.SUM, over, term))))
        value = copy_of(convert(value, total.dtype), {}, context.fresh)
        value = value if fits == TRUE else Select(fits, value, total)
        define = replace(self.define, value=replace_all(self.define.value, total, value))
        if not find_product(define, context):
            return None
        self.bounds.context.tensors |= context.tensors
        return [*self.made, define]

    def _padded(self, side: Storable, own: _Operand, other: _Operand) -> Storable | None:
        """With its zero point wherever the filters keep a window from reading it."""
        total, context = self.total, self.context
        extents = {span.var: span.stop for span in (*self.axes, *total.ranges) if span.start == ZERO}
        inside = context.facts.within(*self.axes, *total.ranges)
        unfiltered = (own.zero, other.narrow, other.zero)
        if not (
            free_vars(total) <= inside.order.keys()
            and all(is_safe(e, inside, context.tensors) for e in unfiltered)
        ):
            return None
        tests = [slacks(part) for keep in total.filters for part in conjuncts(keep)]
        if not tests:
            return side
        untested, axes, value, bounds = (
            {slack for test in tests for slack in test},
            {},
            side.value,
            list[Expr](),
        )
        for at, axis in side.axes.items():
            index = Polynomial.of(at)
            ends = {index, Polynomial.of(axis.stop) - index - 1}
            steps = [(atoms, step) for atoms, step in index.terms if atoms]
            if ends.isdisjoint(untested) or not all(
                len(a) == 1 and a[0] in extents and step > 0 for a, step in steps
            ):
                axes[at] = axis
                continue
            last = substitute(at, {var: minus(stop, 1) for var, stop in extents.items()})
            wide = whole_axis(context.fresh.var("i"), maximum(minus(last, index.offset - 1), 0))
            source = plus(wide.var, index.offset)
            axes[minus(at, index.offset)], value = wide, substitute(value, {axis.var: source})
            bounds += (less(-1, source), less(source, axis.stop))
            untested -= ends
        is_placed = free_vars(own.zero) <= context.facts.symbols | {axis.var for axis in axes.values()}
        if untested or not (all(tests) and is_placed and self.bounds.is_within(own.zero, own.values)):
            return None
        return Storable(axes, Select(all_of(bounds), value, own.zero))

    def _stored(self, side: Storable) -> Load:
        span, words, bits = self.span, self.words, self.dot.bits
        is_ragged = product([words.stop, self.dot.terms]) != span.stop

        def part(place: int) -> Expr:
            at = plus(product([words.var, self.dot.terms]), place)
            value = substitute(side.value, {span.var: at})
            value = Select(less(at, span.stop), value, _NONE) if place and is_ragged else value
            value = call("and", value, constant(2**bits - 1, DType.INT32))
            return call("shl", value, constant(bits * place, DType.INT32)) if place else value

        word = reduce(partial(call, "or"), map(part, range(self.dot.terms)))
        axes = [words if axis == span else axis for axis in side.axes.values()]
        self.made.append(made := define_over("words", axes, word, self.define.source, self.context))
        return Load(made.target, tuple(words.var if at == span.var else at for at in side.axes), DType.INT32)

    def _summed(self, total: Reduce) -> Load:
        axes = [axis for axis in self.axes if axis.var in free_vars(total)]
        self.made.append(made := define_over("totals", axes, total, self.define.source, self.context))
        return Load(made.target, tuple(axis.var for axis in axes), DType.INT32)
