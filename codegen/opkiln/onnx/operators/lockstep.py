"""The body of a loop whose steps do not depend on each other, converted once for all steps together.

This is how a loop of any length becomes a few nodes: exporters write an embedding bag so. A value that
differs between steps is one of the placeholders here, and a node that reads one goes to `in_lockstep`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Placeholder, Subgraph, Tensor, TensorSequence, dtype_of
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.narrow import kind_of
from opkiln.onnx.operators.axes import axis_of
from opkiln.onnx.operators.elementwise import RULES, apply
from opkiln.onnx.operators.indexing import gather
from opkiln.onnx.operators.registry import MAPPINGS
from opkiln.onnx.sizes import Dim, product
from opkiln.spec.dtypes import DType

_DEPENDS = "its input cannot differ between the steps of a loop"


@dataclass(frozen=True, eq=False, kw_only=True)
class Varying(Placeholder):
    """A value that differs between steps."""


@dataclass(frozen=True, eq=False, kw_only=True)
class PerStep(Varying):
    """`whole` has the steps as its first axis.

    A counter is the step's number plus `offset`. A test of one is true in the steps before `until`.
    """

    whole: Tensor
    offset: int | None = None
    until: "Dim | None" = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Segment(Varying):
    """`rows[start:stop]`, whose length may differ between steps. Only a reduction ends it."""

    rows: Tensor
    start: Tensor
    stop: Tensor


@dataclass(frozen=True, eq=False, kw_only=True)
class Appended(Varying, TensorSequence):
    """What earlier steps have added to the loop's value number `slot`, which none may read, then `items`."""

    slot: int


def per_step(whole: Tensor, offset: int | None = None) -> PerStep:
    return PerStep(whole.dtype, whole.shape[1:], whole=whole, offset=offset)


def in_lockstep(operator: str, g: Builder, *inputs: Tensor | None, **attributes: Any) -> Any:
    """What the operator's mapping would return."""
    if operator not in _LIFTED:
        raise Unsupported(_DEPENDS)
    return _LIFTED[operator](g, *inputs, **attributes)


def _over(segment: Segment, rows: Tensor) -> Segment:
    return replace(segment, dtype=rows.dtype, shape=rows.shape, rows=rows)


def _single(x: Tensor | None) -> Any:
    """The one element of a tensor that is known at import, or else None."""
    return x.data.item() if x and x.data is not None and x.data.size == 1 else None


def _cast(g: Builder, x: Tensor, dtype: DType) -> Tensor:
    if x.dtype is dtype:
        return x
    if isinstance(x, Segment):
        return _over(x, g.cast(x.rows, dtype))
    return per_step(g.cast(x.whole, dtype)) if isinstance(x, PerStep) else g.cast(x, dtype)


def _elementwise(operator: str, g: Builder, *operands: Tensor) -> Tensor:
    first, last = operands[0], operands[-1]
    if isinstance(first, Segment):
        segments = [x for x in operands if isinstance(x, Segment) and x.rank == first.rank]
        if [(x.start, x.stop) for x in segments] != [(first.start, first.stop)] * len(operands):
            raise Unsupported(_DEPENDS)
        if len({x.rows.shape[0] == 1 for x in segments}) > 1:
            raise Unsupported(_DEPENDS)
        return _over(first, apply(operator, g, *(x.rows for x in segments)))
    rank = max(x.rank for x in operands)

    def aligned(x: Tensor) -> Tensor:
        if not isinstance(x, PerStep):
            return x
        return g.reshape(x.whole, (x.whole.shape[0], *[1] * (rank - x.rank), *x.shape))

    result = per_step(apply(operator, g, *map(aligned, operands)))
    if isinstance(first, PerStep) and first.offset is not None and len(operands) == 2:
        if operator == "Add" and isinstance(amount := _single(last), int):
            return replace(result, offset=first.offset + amount)
        if operator == "Less" and (limit := _single(last)) is not None:
            return replace(result, until=limit - first.offset)
    return result


def _reshaped(operator: str, g: Builder, x: Tensor, *others: Tensor | None, **attributes: Any) -> Tensor:
    # One step's value, of which only the shape is used.
    result = MAPPINGS[operator].convert(g, Tensor(x.dtype, x.shape), *others, **attributes)
    assert isinstance(result, Tensor)
    if isinstance(x, PerStep):
        return per_step(g.reshape(x.whole, (x.whole.shape[0], *result.shape)), x.offset)
    if isinstance(x, Segment) and operator == "Unsqueeze" and result.shape[0] == x.shape[0] != 1:
        return _over(x, g.reshape(x.rows, result.shape))
    raise Unsupported(_DEPENDS)


def _gather(g: Builder, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    is_lookup = axis_of(axis, x.rank) == 0 and not isinstance(x, Varying)
    if is_lookup and isinstance(indices, PerStep):
        return per_step(gather(g, x, indices.whole, axis=0))
    if is_lookup and isinstance(indices, Segment):
        return _over(indices, gather(g, x, indices.rows, axis=0))
    raise Unsupported(_DEPENDS)


def _slice(g: Builder, x: Tensor, *given: Tensor | None, **attributes: Any) -> Tensor:
    start, stop, axes, step = (*given, None, None, None, None)[:4]
    is_plain = (not axes or _single(axes) == 0) and (not step or _single(step) == 1)
    if not is_plain or isinstance(x, Varying) or not isinstance(start, PerStep) or start.shape != (1,):
        raise Unsupported(_DEPENDS)
    is_counted = start.offset is not None and start.offset >= 0
    if is_counted and isinstance(stop, PerStep) and stop.offset == (start.offset or 0) + 1:
        return per_step(gather(g, x, start.whole, axis=0))
    assert stop is not None
    return Segment(x.dtype, x.shape, rows=x, start=start, stop=stop)


def _reduce(
    kind: str,
    g: Builder,
    x: Tensor,
    given: Tensor | None = None,
    *,
    keepdims: int,
    axes: list[int] | None = None,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    axes = g.numbers(given, "axes") if given else axes
    if not isinstance(x, Segment) or axes != [0] or not x.dtype.is_float or not isinstance(x.start, PerStep):
        raise Unsupported(_DEPENDS)
    steps, inner = x.start.whole.shape[0], x.shape[1:]
    start, stop = (g.reshape(all_steps(g, bound, steps), [steps]) for bound in (x.start, x.stop))
    value = f"{'sum' if kind == 'mean' else kind}(x[r, d] for r in range(row(start[s]), row(stop[s])))"
    value += " / max(row(stop[s]) - row(start[s]), 1)" * (kind == "mean")
    body = f"""
        def row(bound):
            return min(max(bound + Rows if bound < 0 else bound, 0), Rows)

        y[s, d] = {value}
    """
    rows = g.reshape(x.rows, (x.shape[0], product(inner)))
    ports = {"x": (rows, "Rows, D"), "start": (start, "S"), "stop": (stop, "S")}
    doc = f"The {kind} of each x[start:stop]."
    (y,) = g.generate(f"segment_{kind}", doc, ports, {"y": (x.dtype, "S, D")}, body)
    return per_step(g.reshape(y, (steps, *[1] * bool(keepdims), *inner)))


def all_steps(g: Builder, x: Tensor, steps: Dim) -> Tensor:
    """A value of the body, with the steps as its first axis."""
    return x.whole if isinstance(x, PerStep) else g.broadcast(g.stored(x), (steps, *x.shape))


def _branch(g: Builder, condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Tensor]:
    """Both branches are worked out, and each step picks."""
    if not isinstance(condition, PerStep):
        raise Unsupported(_DEPENDS)
    test = per_step(g.reshape(condition.whole, condition.whole.shape[:1]))

    def picked(a: Tensor, b: Tensor) -> Tensor:
        if isinstance(a, Segment) and isinstance(b, Segment) and a.rows is b.rows:
            return replace(a, start=picked(a.start, b.start), stop=picked(a.stop, b.stop))
        if a.shape != b.shape:
            raise Unsupported(_DEPENDS)
        return _elementwise("Where", g, test, a, b)

    return [picked(a, b) for a, b in zip(then_branch([]), else_branch([]), strict=True)]


def _append(g: Builder, sequence: Tensor, item: Tensor, position: Tensor | None = None) -> Tensor:
    if not isinstance(sequence, Appended) or position:
        raise Unsupported(_DEPENDS)
    return replace(sequence, items=(*sequence.items, item))


_LIFTED: dict[str, Callable[..., Tensor | Sequence[Tensor]]] = {
    **{name: partial(_elementwise, name) for name in RULES.keys() - {"Max", "Min"}},
    **{name: partial(_reshaped, name) for name in ("Reshape", "Squeeze", "Unsqueeze")},
    **{f"Reduce{kind.title()}": partial(_reduce, kind) for kind in ("sum", "mean", "max", "min")},
    "Identity": lambda g, x: x,
    "Cast": lambda g, x, *, to, **_: _cast(g, x, dtype_of(to)),
    "CastLike": lambda g, x, like, **_: _cast(g, x, (g.stored(like) if kind_of(like) else like).dtype),
    "Gather": _gather,
    "Slice": _slice,
    "If": _branch,
    "SequenceInsert": _append,
}
