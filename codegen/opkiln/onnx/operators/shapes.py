"""Constants, shapes as values, and the operators that are views."""

import math
from typing import Any

import numpy as np

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import SHAPE_ELEMENTS, Tensor, constant
from opkiln.onnx.errors import NotKnown, Unsupported
from opkiln.onnx.operators.axes import Axes, axis_of, chosen
from opkiln.onnx.operators.elementwise import apply
from opkiln.onnx.operators.registry import maps
from opkiln.onnx.sizes import Dim, Size, at_most, ceil_div, maximum, minimum, product
from opkiln.spec.dtypes import DType

# Exporters write "to the end" as the greatest int32 or int64.
_TO_THE_END = 2**31 - 1
_IS_DEPTH_FIRST = {"DCR": True, "CRD": False}


@maps("Constant")
def literal(
    g: Builder,
    *,
    value: Tensor | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
) -> Tensor:
    given = [constant(each, DType.INT64) for each in (value_int, value_ints) if each is not None]
    given += [constant(each, DType.FLOAT32) for each in (value_float, value_floats) if each is not None]
    given += [value] if value else []
    if len(given) != 1:
        raise Unsupported("it must have exactly one value")
    return given[0]


@maps("Identity")
def identity(g: Builder, x: Tensor) -> Tensor:
    return x


@maps("Shape")
def shape_of(g: Builder, x: Tensor, *, start: int = 0, end: int | None = None) -> Tensor:
    return constant(np.array(x.shape[start:end], object), DType.INT64)


@maps("Size")
def size_of(g: Builder, x: Tensor) -> Tensor:
    return constant(product(x.shape), DType.INT64)


@maps("ConstantOfShape")
def constant_of_shape(g: Builder, shape: Tensor, *, value: Tensor | None = None) -> Tensor:
    element = g.reshape(value, ()) if value else constant(0, DType.FLOAT32)
    return g.broadcast(element, g.lengths(shape, "the shape", "Length"))


def _integer_steps(g: Builder, start: Tensor, limit: Tensor, delta: Tensor) -> tuple[Any, Any, Dim]:
    (first,), (stop,), (step,) = g.sizes(start, "start"), g.sizes(limit, "limit"), g.sizes(delta, "delta")
    if step == 0:
        raise Unsupported("delta is 0")
    span, stride = (first - stop, -step) if at_most(step, 0) else (stop - first, step)
    g.draft.require_at_most(1, stride)
    return first, step, maximum(span // stride if span % stride == 0 else ceil_div(span, stride), 0)


def _float_steps(g: Builder, start: Tensor, limit: Tensor, delta: Tensor) -> tuple[Any, Any, Dim]:
    (first,), (step,) = g.numbers(start, "start"), g.numbers(delta, "delta")
    if step == 0:
        raise Unsupported("delta is 0")
    if limit.data is not None:
        return first, step, max(math.ceil((limit.data.item() - first) / step), 0)
    steps = apply("Ceil", g, apply("Div", g, apply("Sub", g, limit, start), delta))
    return first, step, maximum(g.sizes(steps, "limit")[0], 0)


def _range_of_values(g: Builder, start: Tensor, limit: Tensor, delta: Tensor) -> Tensor:
    ports = {"start": (start, ""), "delta": (delta, "")}
    steps = (
        "ceil((float64(limit) - start) / delta)"
        if start.dtype.is_float
        else "-((int64(start) - limit) // delta)"
    )
    (count,) = g.generate(
        "range_length",
        "The number of steps from start to limit.",
        ports | {"limit": (limit, "")},
        {"count": (DType.INT64, "")},
        f"count = max({steps}, 0)",
        requires=["delta != 0"],
    )
    result, attrs = {"y": (start.dtype, "count")}, {"count": g.opened(count, "Length")}
    return g.generate(
        "range", "Evenly spaced numbers.", ports, result, "y[i] = start + i * delta", attrs=attrs
    )[0]


@maps("Range")
def arange(g: Builder, start: Tensor, limit: Tensor, delta: Tensor, *, stash_type: int = 1) -> Tensor:
    dtype = start.dtype
    try:
        first, step, count = (_float_steps if dtype.is_float else _integer_steps)(g, start, limit, delta)
    except NotKnown:
        return _range_of_values(g, *(g.reshape(each, ()) for each in (start, limit, delta)))
    if isinstance(count, int) and count <= SHAPE_ELEMENTS:
        return constant([first + n * step for n in range(count)], dtype)
    attrs = {"start": first, "step": step, "count": count}
    result = {"y": (dtype, "count")}
    return g.generate("arange", "Evenly spaced numbers.", {}, result, "y[i] = start + i * step", attrs=attrs)[
        0
    ]


def _resolved_shape(g: Builder, x: Tensor, shape: Tensor, allows_zero: bool) -> Tensor:
    rank = g.fixed(shape.shape[0], "the rank")
    old = constant(
        np.array([0] * rank if allows_zero else [*x.shape, *[0] * rank][:rank], object), DType.INT64
    )
    body = """
        def given(i):
            return old[i] if shape[i] == 0 else shape[i]

        y[i] = total // -prod(given(j) for j in range(Rank)) if shape[i] == -1 else given(i)
    """
    return g.generate(
        "resolve_shape",
        "A shape, with the old length for each 0, and for -1 what gives `total` elements.",
        {"shape": (shape, "Rank"), "old": (old, "Rank")},
        {"y": (DType.INT64, "Rank")},
        body,
        attrs={"total": product(x.shape)},
    )[0]


@maps("Reshape", since=5)
def reshape(g: Builder, x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    known = g.known_sizes(shape, "the shape")
    if None in known:
        resolved = _resolved_shape(g, x, g.reshape(shape, [len(known)]), bool(allowzero))
        known = [
            g.opened(resolved, "Length", n) if size in (None, -1) else size for n, size in enumerate(known)
        ]
    sizes = [x.shape[n] if size == 0 and not allowzero else size or 0 for n, size in enumerate(known)]
    if -1 in sizes:
        position = sizes.index(-1)
        sizes[position] = product(x.shape) // product(sizes[:position] + sizes[position + 1 :])
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise Unsupported("the shape has a negative size")
    return g.reshape(x, sizes)


@maps("Flatten")
def flatten(g: Builder, x: Tensor, *, axis: int) -> Tensor:
    axis = axis if axis == x.rank else axis_of(axis, x.rank)
    return g.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@maps("Squeeze")
def squeeze(g: Builder, x: Tensor, given: Tensor | None = None, *, axes: list[int] | None = None) -> Tensor:
    axes = g.numbers(given, "axes") if given else axes
    if axes is None:
        axes = [n for n, size in enumerate(x.shape) if g.fixed(size, "without `axes`, each axis") == 1]
    dropped = {axis_of(axis, x.rank) for axis in axes}
    for axis in dropped:
        g.same(x.shape[axis], 1)
    return g.reshape(x, (size for n, size in enumerate(x.shape) if n not in dropped))


@maps("Unsqueeze")
def unsqueeze(g: Builder, x: Tensor, given: Tensor | None = None, *, axes: list[int] | None = None) -> Tensor:
    axes = g.numbers(given, "axes") if given else axes or []
    shape = list(x.shape)
    for axis in sorted(axis_of(axis, x.rank + len(axes)) for axis in axes):
        shape.insert(axis, 1)
    return g.reshape(x, shape)


@maps("Transpose")
def transpose(g: Builder, x: Tensor, *, perm: list[int] | None = None) -> Tensor:
    return g.transpose(x, reversed(range(x.rank)) if perm is None else perm)


@maps("Expand")
def expand(g: Builder, x: Tensor, shape: Tensor) -> Tensor:
    known, lengths = g.known_sizes(shape, "the shape"), g.lengths(shape, "the shape", "Length")
    for axis in range(-min(x.rank, len(lengths)), 0):
        if known[axis] is None and x.shape[axis] != 1:
            g.draft.require(f"{lengths[axis]} == 1 or {lengths[axis]} == {x.shape[axis]}")
            lengths[axis] = 1
    return g.broadcast(x, lengths)


@maps("Concat", since=4)
def concat(g: Builder, *parts: Tensor, axis: int) -> Tensor:
    return g.concat(parts, axis_of(axis, parts[0].rank))


@maps("Split", since=2)
def split_up(
    g: Builder,
    x: Tensor,
    given: Tensor | None = None,
    *,
    axis: int,
    split: list[Dim] | None = None,
    num_outputs: int | None = None,
) -> list[Tensor]:
    axis = axis_of(axis, x.rank)
    length, count = x.shape[axis], num_outputs or g.output_count
    split = g.lengths(given, "split", "Part") if given else split
    if split is None:
        part = ceil_div(length, count) if num_outputs else length // count
        split = [part] * (count - 1) + [length - part * (count - 1) if num_outputs else part]
    g.same(sum(split), length)
    return [g.slice(x, axis, sum(split[:n]), size) for n, size in enumerate(split)]


@maps("Slice")
def sliced(
    g: Builder,
    x: Tensor,
    *given: Tensor | None,
    starts: list[Dim] | None = None,
    ends: list[Dim] | None = None,
    axes: list[int] | None = None,
) -> Tensor:
    first, last, along, strides = (*given, None, None, None, None)[:4]
    lows = g.known_sizes(first, "starts") if first else starts or []
    highs = g.known_sizes(last, "ends") if last else ends or []
    axes = g.numbers(along, "axes") if along else axes or list(range(len(lows)))
    steps = g.known_sizes(strides, "steps") if strides else [1] * len(lows)
    for n, (start, end, axis, step) in enumerate(zip(lows, highs, axes, steps, strict=True)):
        axis = axis_of(axis, x.rank)
        if step == 0:
            raise Unsupported("a step is 0")
        if not isinstance(step, int):
            x = _strided(g, x, axis, *(g.element(each, n) for each in (first, last, strides) if each))
        elif start is not None and end is not None:
            x = g.slice(x, axis, *_span(g, x.shape[axis], start, end, step))
        elif first and last:
            bounds = g.element(first, n), g.element(last, n)
            x = g.slice(x, axis, *_span_of_values(g, x.shape[axis], *bounds, step, start == 0))
    return x


def _strided(g: Builder, x: Tensor, axis: int, *bounds: Tensor) -> Tensor:
    """A view's step is a number, so one that a call decides needs a copy."""
    start, end, step = bounds
    first, count = _first_and_count(g, x.shape[axis], start, end, step)
    names = Axes(x.rank, axis)
    return g.generate(
        "strided_slice",
        "Elements along the axis I that are `step` apart.",
        {"x": (x, names.shape()), "first": (first, ""), "step": (step, "")},
        {"y": (x.dtype, names.shape({axis: "length"}))},
        f"y[{names.at()}] = x[{names.at({axis: 'first + i * step'})}]",
        attrs={"length": g.opened(count, "Length")},
    )[0]


def _span_of_values(
    g: Builder, length: Dim, start: Tensor, end: Tensor, step: int, starts_at_zero: bool
) -> tuple[Dim, Dim, int]:
    step = max(-_TO_THE_END, min(step, _TO_THE_END))
    first, count = _first_and_count(g, length, start, end, step)
    offset, kept = 0 if starts_at_zero else g.opened(first, "Start"), g.opened(count, "Length")
    if step == 1:
        g.draft.require_at_most(offset + kept, length)
    return offset, kept, step


def _first_and_count(g: Builder, length: Dim, start: Tensor, end: Tensor, step: int | Tensor) -> list[Tensor]:
    given = step if isinstance(step, Tensor) else None
    body = f"""
        def clamped(position, low, high):
            return min(max(position + length if position < 0 else position, low), high)

        last = length - 1 if step < 0 else length
        at = clamped(start, 0, last)
        stop = -1 if step < 0 and end >= {_TO_THE_END} else clamped(end, -1 if step < 0 else 0, last)
        first = max(at, 0)
        count = max(-((at - stop) // step), 0)
    """
    return g.generate(
        "slice_span",
        "The first position of a slice, and the number of its elements.",
        {"start": (start, ""), "end": (end, ""), "step": (given, "")},
        dict.fromkeys(("first", "count"), (DType.INT64, "")),
        [body, "assert step != 0" if given else ""],
        attrs={"length": length} | ({} if given else {"step": step}),
    )


def _span(g: Builder, length: Dim, start: Dim, end: Dim, step: int) -> tuple[Dim, Dim, int]:
    """The first position, the number of elements, and a step with which no size can overflow."""
    if length == 0:
        return 0, 0, 1
    if step < 0 and end in (_TO_THE_END, 2**63 - 1):
        end = -(2**63)  # in ONNX Runtime these mean "to the end" in either direction
    may_cross = any(isinstance(bound, int) and 1 < abs(bound) < _TO_THE_END for bound in (start, end))
    may_cross |= g.draft.is_late(length, start, end)
    if step > 0:
        start, end = _clamped(g, start, length, 0, length), _clamped(g, end, length, 0, length)
    else:
        start, end = _clamped(g, start, length, 0, length - 1), _clamped(g, end, length, -1, length - 1)
    low, high = (start, end) if step > 0 else (end, start)
    distance = maximum(high - low, 0) if may_cross else high - g.limited(low, high)
    if abs(step) >= (_TO_THE_END if isinstance(distance, Size) else distance):
        return start, minimum(distance, 1), 1 if step > 0 else -1
    return start, ceil_div(distance, abs(step)), step


def _clamped(g: Builder, position: Dim, length: Dim, low: int, high: Dim) -> Dim:
    """A bound of a slice, counted from the start.

    A constant that cuts a symbolic axis short keeps its `min` or `max`. Any other bound that may lie outside
    becomes a requirement, so that `table[:S]` has `S` rows and `x[-1:]` has one. But no caller could meet one
    on sizes that the data decides.
    """
    limited = minimum if g.draft.is_late(position, length) else g.limited
    if isinstance(position, Size):
        if at_most(position, 0):
            g.draft.require_at_most(position, -1)
            return length - limited(-position, length - low)
        g.limited(0, position)
        return limited(position, high)
    if abs(position) >= _TO_THE_END and isinstance(length, Size):
        return high if position > 0 else low
    if position >= 0:
        return limited(position, high) if position <= 1 else minimum(position, high)
    return length - limited(1, length - low) if position == -1 else maximum(length + position, low)


@maps("Tile", since=6)
def tile(g: Builder, x: Tensor, repeats: Tensor) -> Tensor:
    for axis, count in zip(range(x.rank), g.lengths(repeats, "repeats", "Copies"), strict=True):
        if count != 1:
            before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
            copies = g.broadcast(g.reshape(x, (*before, 1, size, *after)), (*before, count, size, *after))
            x = g.reshape(copies, (*before, count * size, *after))
    return x


@maps("DepthToSpace")
def depth_to_space(g: Builder, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    n, c, h, w = x.shape
    b, depth = blocksize, c // blocksize**2
    if chosen("mode", mode, _IS_DEPTH_FIRST):
        blocks = g.transpose(g.reshape(x, (n, b, b, depth, h, w)), (0, 3, 4, 1, 5, 2))
    else:
        blocks = g.transpose(g.reshape(x, (n, depth, b, b, h, w)), (0, 1, 4, 2, 5, 3))
    return g.reshape(blocks, (n, depth, h * b, w * b))


@maps("SpaceToDepth")
def space_to_depth(g: Builder, x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    n, c, h, w = x.shape
    b = blocksize
    order = (0, 3, 5, 1, 2, 4) if chosen("mode", mode, _IS_DEPTH_FIRST) else (0, 1, 3, 5, 2, 4)
    blocks = g.transpose(g.reshape(x, (n, c, h // b, b, w // b, b)), order)
    return g.reshape(blocks, (n, c * b * b, h // b, w // b))
