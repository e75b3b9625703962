"""Reduction splitting: cuts a long reduction into parts that threads can share.

    y = sum(x[k] for k in range(N))
becomes
    partial[p] = sum(x[k] for k in range(p * length, min((p + 1) * length, N)))
    y = sum(partial[p] for p in range(parts))
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from opkiln.ir.construct import (
    less,
    minimum,
    minus,
    plus,
    product,
    whole_axis,
)
from opkiln.ir.expressions import ONE, Expr, Load, Range, Reduce, Select, Var
from opkiln.ir.statements import Define
from opkiln.ir.traverse import free_vars, replace_all, tensors_read, unconditional
from opkiln.passes.context import Context
from opkiln.passes.contractions import find_product
from opkiln.passes.simplify import copy_of

TERMS_PER_PART = 16384


@dataclass(frozen=True)
class Cut:
    """So many `parts` of this `length`. Their results stand along a new `axis` of the statement's shape."""

    parts: Var
    length: Var
    axis: int


def splittable(define: Define, context: Context) -> list[Reduce]:
    if define.target in tensors_read(define) or find_product(define, context):
        return []
    found = (node for node in unconditional(define.value) if isinstance(node, Reduce))
    return [reduction for reduction in dict.fromkeys(found) if _can_split(reduction, define, context)]


def split_reductions(
    define: Define,
    context: Context,
    is_worthwhile: Callable[[Reduce, Define], bool],
    cut: Callable[[Reduce, Define], Cut],
) -> Iterator[Define]:
    """Definitions of the partial results, then `define` in terms of them."""
    for reduction in splittable(define, context):
        if context.wants("split", define.target, is_worthwhile(reduction, define)):
            partial, combined = split(reduction, define, cut(reduction, define), context)
            yield partial
            define = replace(define, value=replace_all(define.value, reduction, combined))
    yield define


def piece_of(whole: Range, part: Var, length: Var) -> Range:
    start = plus(whole.start, product([part, length]))
    return Range(whole.var, start, minimum(plus(start, length), whole.stop), ONE)


def _can_split(reduction: Reduce, define: Define, context: Context) -> bool:
    first = reduction.ranges[0]
    is_fixed = first.step == ONE and all(map(context.facts.is_symbolic, (first.start, first.stop)))
    length = minus(first.stop, first.start)
    is_short = not free_vars(length) and less(length, TERMS_PER_PART) == less(0, 1)
    is_closed = free_vars(reduction) <= context.facts.symbols | set(define.indices)
    # Partial results of `argmax` use -1 for "none", so real positions must not be negative.
    has_positions = not reduction.reducer.finds_index or less(-1, first.start) == less(0, 1)
    return is_fixed and is_closed and has_positions and not is_short and not _slides(reduction, define)


def _slides(reduction: Reduce, define: Define) -> bool:
    """A window is short, whatever its size is called."""
    summed = reduction.ranges[0].var
    subscripts = (
        index for node in unconditional(reduction.value) if isinstance(node, Load) for index in node.indices
    )
    return any(summed in free_vars(index) and free_vars(index) & set(define.indices) for index in subscripts)


def split(reduction: Reduce, define: Define, cut: Cut, context: Context) -> tuple[Define, Expr]:
    """The definition of the partial results, and the reduction over those."""
    target, first, parts, lead = context.tensors[define.target], reduction.ranges[0], cut.parts, cut.axis
    shape = (*target.shape[:lead], parts, *target.shape[lead:])
    partials = context.new_tensor(f"partial_{reduction.reducer}", reduction.dtype, shape)
    part, other = context.fresh.var("part"), context.fresh.var("part")
    piece = piece_of(first, part, cut.length)
    indices = (*define.indices[:lead], part, *define.indices[lead:])
    partial = Define(
        partials.name, indices, replace(reduction, clauses=(piece, *reduction.clauses[1:])), define.source
    )

    def result_of(which: Expr) -> Load:
        return Load(partials.name, (*indices[:lead], which, *indices[lead + 1 :]), partials.dtype)

    if not reduction.reducer.finds_index:
        return partial, Reduce(reduction.reducer, (whole_axis(other, parts),), result_of(other))
    term = copy_of(reduction.value, {first.var: result_of(other)}, context.fresh)
    best = Reduce(reduction.reducer, (whole_axis(other, parts), less(-1, result_of(other))), term)
    return partial, Select(less(-1, best), result_of(best), minus(0, 1))
