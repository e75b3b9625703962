"""Checkpointing: a long loop is reversed a segment at a time, each from a copy of the state before it.

    for t in range(T): step(t)
becomes, with segments of `S = ceil(sqrt(T))` steps,
    for s in range(ceil(T / S)): checkpoint[s] = state; (for t in segment s: step(t))
    for s in reverse: state = checkpoint[s]; run segment s with an undo log; run it backwards

Memory then grows with the square root of `T`, for one more run of the steps.
"""

from collections.abc import Mapping, Set
from dataclasses import dataclass

from opkiln.autodiff import flow
from opkiln.autodiff.subscripts import trip_count
from opkiln.autodiff.views import View
from opkiln.ir import dependence
from opkiln.ir.algebra import Polynomial
from opkiln.ir.construct import call, ceil_divide, maximum, minimum, plus, product, whole_axis
from opkiln.ir.coverage import is_scratch
from opkiln.ir.dependence import Block, Place
from opkiln.ir.expressions import ONE, Cast, Expr, Range, Reducer, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Tensor
from opkiln.ir.statements import For, Store
from opkiln.ir.traverse import bound_vars_in, walk_steps
from opkiln.spec.dtypes import DType

_FEW = 32  # steps that need no checkpoints; elements of an axis that are copied even if a step changes one


@dataclass(frozen=True)
class Segments:
    """`steps` are the numbers of the iterations in one of `all`. No call has more than `most` segments."""

    length: Expr
    most: Expr
    all: Range
    steps: Range
    index: Expr  # of the loop, at one of `steps`

    @staticmethod
    def of(span: Range, limit: Expr, is_exact: bool, names: NameSupply) -> "Segments":
        """`limit` bounds the number of iterations, or `is_exact`."""
        length = maximum(Cast(call("ceil", call("sqrt", Cast(limit, DType.FLOAT64))), DType.INT64), 1)
        count, most = trip_count(span), ceil_divide(limit, length)
        segments = whole_axis(
            names.var("segment"), most if is_exact else minimum(ceil_divide(count, length), most)
        )
        first = product([segments.var, length])
        steps = Range(names.like(span.var), maximum(first, 0), minimum(plus(first, length), count), ONE)
        return Segments(length, most, segments, steps, plus(span.start, product([steps.var, span.step])))


def state_of(
    loop: For, limit: Expr, whole: Block, tensors: Mapping[str, Tensor], private: Set[Place]
) -> list[Var | View] | None:
    """What a checkpoint must hold, if the loop has any use for them. `whole` is all the code around it too.

    It has none if each step changes only a little of a large tensor, as where it reads its own history.
    """
    written = dependence.writes(loop.body) - private
    unread = written - dependence.all_reads(whole) | flow.added_to(whole)
    sums = {place for place, reducer in dependence.accumulators(loop.body).items() if reducer is Reducer.SUM}
    carried = (dependence.carried_by(loop) & written) - unread - sums
    if not carried or (Polynomial.of(limit).constant or _FEW + 1) <= _FEW:
        return None
    state: list[Var | View] = [*sorted({p for p in written if isinstance(p, Var)}, key=str)]
    for name in sorted(place for place in written - unread if isinstance(place, str)):
        if not (view := _changed_part(loop, tensors[name])):
            return None
        is_own = _uses(whole, name) == _uses(loop.body, name)
        state += [] if is_own and is_scratch(loop.body, tensors[name]) else [view]
    return state


def _changed_part(loop: For, tensor: Tensor) -> View | None:
    stores = [s.indices for s in walk_steps(loop.body) if isinstance(s, Store) and s.tensor == tensor.name]
    inner, changing = set(bound_vars_in(loop.body)), {*dependence.writes(loop.body), loop.range.var}
    fixed: list[Expr | None] = []
    for indices, size in zip(zip(*stores, strict=True), tensor.shape, strict=True):
        used = dependence.reads(*indices)
        is_fixed = len(set(indices)) == 1 and used.isdisjoint(inner | changing)
        is_swept = any(dependence.reads(at) & inner and not dependence.reads(at) & changing for at in indices)
        if not (is_fixed or is_swept or (Polynomial.of(size).constant or _FEW + 1) <= _FEW):
            return None
        fixed.append(indices[0] if is_fixed else None)
    return View(tensor, tuple(fixed))


def _uses(steps: Block, name: str) -> int:
    return sum(access.tensor == name for access in dependence.accesses(steps))
