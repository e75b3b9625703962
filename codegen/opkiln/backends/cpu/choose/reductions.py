"""Which reductions are split among threads, and into how many parts. Sizes decide that, never threads."""

from itertools import combinations

from opkiln.ir.construct import ceil_divide, floor_divide, maximum, minimum, minus, product
from opkiln.ir.expressions import BATCH_INDEX, Range, Reduce
from opkiln.ir.statements import Define
from opkiln.ir.traverse import free_vars, loads
from opkiln.loops.context import PlanContext
from opkiln.passes.split import TERMS_PER_PART, Cut

_MAX_PARTS = 64
_MIN_PART_LENGTH = 16


def worth_splitting(reduction: Reduce, define: Define) -> bool:
    """Not one that pairs rows, as a matrix product does: its results are many, and best taken by tiles."""
    summed, own = {span.var for span in reduction.ranges}, set(define.indices) - {BATCH_INDEX}
    axes = [free_vars(load) & own for load in loads(reduction.value) if free_vars(load) & summed]
    return not any(a - b and b - a for a, b in combinations(axes, 2))


def cut_loop(span: Range, context: PlanContext) -> Cut:
    """Of a loop that only adds into totals. Each part fills whole vectors."""
    length = maximum(minus(span.stop, span.start), 1)
    vectors = ceil_divide(length, _MAX_PARTS * _MIN_PART_LENGTH)
    part_length = context.derive("part_length", product([vectors, _MIN_PART_LENGTH]))
    return Cut(context.derive("parts", ceil_divide(length, part_length)), part_length, 0)


def cut(reduction: Reduce, define: Define, context: PlanContext) -> Cut:
    target, (first, *others) = context.tensors[define.target], reduction.ranges
    length = maximum(minus(first.stop, first.start), 0)
    inner = filter(context.facts.is_symbolic, (minus(span.stop, span.start) for span in others))
    wanted = floor_divide(product([length, *inner, *target.shape]), TERMS_PER_PART)
    allowed = minimum(floor_divide(length, 1 if others else _MIN_PART_LENGTH), _MAX_PARTS)
    parts = context.derive("parts", maximum(minimum(wanted, allowed), 1))
    context.part_counts.add(parts)
    return Cut(parts, context.derive("part_length", ceil_divide(length, parts)), int(target.batched))
