"""Integer contractions: operands that fit in 16 bits go two to a word, which one instruction multiplies.

    y[i, j] = sum(a[i, k] * b[k, j] for k in range(K))
becomes, for bytes,
    left[i, p] = (a[i, 2 * p], a[i, 2 * p + 1]); right[p, j] = (b[2 * p, j], b[2 * p + 1, j])
    y[i, j] = sum(pair_dot(left[i, p], right[p, j]) for p in range(ceil(K / 2)))

That is a product of int32 matrices, and is tiled as any other. A sum too long for 32 bits stays as written.
One that is no product, such as a depthwise convolution, is only added up in 32 bits.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opkiln.ir.checks import can_fail, has_checks
from opkiln.ir.construct import call, ceil_divide, constant, less, minus, plus, product, whole_axis
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import (
    BATCH_INDEX,
    FALSE,
    ONE,
    PAIR_DOT,
    TRUE,
    Apply,
    Cast,
    Expr,
    Load,
    Range,
    Reduce,
    Reducer,
    Select,
    Var,
)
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
from opkiln.passes.contractions import find_product, is_contraction, is_paired
from opkiln.passes.inline import define_over
from opkiln.passes.simplify import copy_of
from opkiln.spec.dtypes import DType

_FEWEST_TERMS = 1024  # that a word must be able to hold the sum of
_MAX_NODES = 24  # of a workspace that an operand computes for itself


def pair_terms(
    statements: Sequence[Define | Loop], context: Context, constants: Mapping[str, Any] | None = None
) -> Iterator[Define | Loop]:
    """The values of `constants` bound them better than their dtypes do."""
    maps: dict[str, Define] = {}
    for statement in statements:
        if not isinstance(statement, Define):
            yield statement
            continue
        for total in (each for each in reductions(statement.value) if each.dtype.is_integer):
            if found := _Pairing(statement, context, maps, constants or {}).of(total):
                yield from found
                break
        else:
            yield statement
        if statement.value.dtype is DType.INT32 and _is_small_map(statement):
            maps[statement.target] = statement


def _is_small_map(define: Define) -> bool:
    is_plain = not (
        any(reductions(define.value)) or can_fail(define) or define.target in tensors_read(define)
    )
    return is_plain and len(list(walk(define.value))) <= _MAX_NODES


class _Pairing:
    def __init__(
        self, define: Define, context: Context, maps: Mapping[str, Define], constants: Mapping[str, Any]
    ) -> None:
        self.define, self.maps, self.constants = define, maps, constants
        self.context, self.trial = context, replace(context, tensors=dict(context.tensors))

    def of(self, total: Reduce) -> list[Define] | None:
        term = total.value.value if isinstance(total.value, Cast) else total.value
        if not (isinstance(term, Apply) and term.function == "mul" and term.dtype is DType.INT32):
            return None
        if any(map(is_paired, reductions(self.define.value))):
            return None
        if total.reducer is not Reducer.SUM or len(list(reductions(total))) > 1:
            return None
        if any(span.step != ONE for span in total.ranges):
            return None
        sides = [self._expanded(operand) for operand in term.operands]
        first, second = (self._magnitude(side) for side in sides)
        most = int(DType.INT32.highest) // max(first * second, 1)
        fits = less(product(minus(span.stop, span.start) for span in total.ranges), most)
        if max(first, second) > DType.INT16.highest or most < _FEWEST_TERMS or fits == FALSE:
            return None
        spans = total.ranges if is_contraction(total) and not has_checks(total) else ()
        for span in sorted(spans, key=lambda span: self._is_windowed(span, sides)):
            if found := self._along(span, total, sides, fits):
                self.context.tensors |= self.trial.tensors
                return found
        if fits != TRUE or total.dtype is term.dtype:
            return None
        narrow = convert(Reduce(Reducer.SUM, total.clauses, term), total.dtype)
        return [replace(self.define, value=replace_all(self.define.value, total, narrow))]

    def _along(self, span: Range, total: Reduce, sides: Sequence[Expr], fits: Expr) -> list[Define] | None:
        tested = (part for clause in total.clauses if clause != span for part in clause_parts(clause))
        is_whole = span == whole_axis(span.var, span.stop) and self.context.facts.is_symbolic(span.stop)
        if not is_whole or span.var == BATCH_INDEX or any(span.var in free_vars(part) for part in tested):
            return None
        pairs = whole_axis(self.context.fresh.like(span.var), ceil_divide(span.stop, 2))
        words = [self._words(side, span, pairs) for side in sides]
        if not (words[0] and words[1]):
            return None
        clauses = tuple(pairs if clause == span else clause for clause in total.clauses)
        paired = Reduce(Reducer.SUM, clauses, call(PAIR_DOT, words[0][1], words[1][1]))
        value = copy_of(convert(paired, total.dtype), {}, self.context.fresh)
        define = replace(
            self.define,
            value=replace_all(
                self.define.value, total, value if fits == TRUE else Select(fits, value, total)
            ),
        )
        return [words[0][0], words[1][0], define] if find_product(define, self.trial) else None

    def _words(self, side: Expr, span: Range, pairs: Range) -> tuple[Define, Load] | None:
        """A tensor of the side's pairs, with an axis for each subscript, and the read of it."""
        tensors, fresh = self.trial.tensors, self.context.fresh
        reads = sorted(loads(side), key=lambda read: -len(read.indices))
        sizes = {
            at: size
            for read in reads
            for at, size in zip(read.indices, tensors[read.tensor].shape, strict=True)
        }
        sizes = {at: size for at, size in sizes.items() if not self.context.facts.is_symbolic(at)}
        if sizes.get(span.var) != span.stop or self._is_windowed(span, [side]):
            return None
        own = {at: at if isinstance(at, Var) else fresh.var("i") for at in sizes}
        value = transform(
            side,
            lambda node: (
                replace(node, indices=tuple(own.get(at, at) for at in node.indices))
                if isinstance(node, Load)
                else node
            ),
        )
        axes = [whole_axis(own[at], size) for at, size in sizes.items()]
        facts = self.context.facts.within(*axes)
        is_ordered = all(axis.var != BATCH_INDEX for axis in axes[1:])
        if not (is_ordered and free_vars(value) <= facts.order.keys() and is_safe(value, facts, tensors)):
            return None

        even, odd = product([pairs.var, 2]), plus(product([pairs.var, 2]), 1)
        low, high = (substitute(value, {span.var: at}) for at in (even, odd))
        if minus(product([pairs.stop, 2]), span.stop) != constant(0, DType.INT64):
            high = Select(less(odd, span.stop), high, constant(0, DType.INT32))
        word = call(
            "or",
            call("and", low, constant(0xFFFF, DType.INT32)),
            call("shl", high, constant(16, DType.INT32)),
        )
        axes = [pairs if axis.var == span.var else axis for axis in axes]
        made = define_over("pairs", axes, word, self.define.source, self.trial)
        return made, Load(
            made.target, tuple(pairs.var if at == span.var else at for at in sizes), DType.INT32
        )

    def _is_windowed(self, span: Range, sides: Sequence[Expr]) -> bool:
        subscripts = (at for side in sides for read in loads(side) for at in read.indices)
        return any(span.var in free_vars(at) and at != span.var for at in subscripts)

    def _expanded(self, operand: Expr) -> Expr:
        """In terms of the narrow tensors that it comes from, such as bytes and their zero point."""

        def expand(node: Expr) -> Expr:
            if not (isinstance(node, Load) and (define := self.maps.get(node.tensor))):
                return node
            return self._expanded(
                substitute(define.value, dict(zip(define.indices, node.indices, strict=True)))
            )

        return transform(operand, expand)

    def _magnitude(self, side: Expr) -> int:
        intervals = Intervals()
        for read in dict.fromkeys(loads(side)):
            if (
                read.dtype.is_integer
                and (array := self.constants.get(read.tensor)) is not None
                and array.size
            ):
                side = replace_all(side, read, var := self.context.fresh.var("constant", read.dtype))
                intervals.known[var] = Interval(int(array.min()), int(array.max()))
        return intervals(side).magnitude
