"""Gathers, scatters, padding and masks."""

from collections.abc import Sequence

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Tensor, constant, dtype_of
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.library import takes
from opkiln.onnx.operators.axes import Axes, axis_of, chosen, nested, subscript
from opkiln.onnx.operators.elementwise import apply
from opkiln.onnx.operators.registry import maps
from opkiln.onnx.operators.weights import narrow_rows
from opkiln.onnx.sizes import Dim, at_most
from opkiln.spec.dtypes import DType

# ONNX counts a negative index from the end. One that is out of range stays as it is, for the error to show.
_WRAP = (
    "def wrap(position, length):\n    return position + length if -length <= position < 0 else position\n\n"
)


def _with_wrap(*statements: str) -> str:
    return _WRAP + "\n".join(statements)


@maps("Gather")
def gather(g: Builder, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis = axis_of(axis, x.rank)
    if rows := narrow_rows(g, x, axis, lambda table: gather(g, table, indices, axis=axis)):
        return rows
    length, shape = x.shape[axis], (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    known = None if indices.is_symbolic else indices.data
    if known is not None and isinstance(length, int) and ((known < -length) | (known >= length)).any():
        raise Unsupported(f"an index is outside an axis of length {length}")
    if known is not None and x.folded is not None:
        return constant(x.folded.take(known, axis), x.dtype)
    if known is not None and known.size == 1:
        position = int(known.item())
        g.limited(position + 1 if position >= 0 else -position, length)
        return g.reshape(g.slice(x, axis, position if position >= 0 else length + position, 1), shape)
    if known is not None and (known >= 0).all() and (x.rank, axis) == (2, 0) and takes("gather", x.dtype):
        return g.library("gather", table=x, indices=indices)

    names = Axes(len(shape))
    picks = range(axis, axis + indices.rank)
    before, after = range(axis), range(picks.stop, len(shape))
    row = f"wrap(indices[{subscript(map(names.index, picks))}], Rows)"
    source = subscript([*map(names.index, before), row, *map(names.index, after)])
    ports = {
        "x": (x, ", ".join([*map(names.size, before), "Rows", *map(names.size, after)])),
        "indices": (indices, ", ".join(map(names.size, picks))),
    }
    doc = "Picks along Rows. A negative index counts from the end."
    body = _with_wrap(f"y[{names.at()}] = x[{source}]")
    return g.generate("gather", doc, ports, {"y": (x.dtype, names.shape())}, body)[0]


def _own_axes(rank: int) -> list[str]:
    """Sizes for a tensor whose axes need not be those of the indices."""
    return [f"X{axis}" for axis in range(rank)]


@maps("GatherElements")
def gather_elements(g: Builder, x: Tensor, indices: Tensor, *, axis: int) -> Tensor:
    axis, names = axis_of(axis, x.rank), Axes(x.rank)
    source = names.at({axis: f"wrap(indices[{names.at()}], X{axis})"})
    ports = {"x": (x, ", ".join(_own_axes(x.rank))), "indices": (indices, names.shape())}
    doc = f"Picks one element along axis {axis} for each index."
    body = _with_wrap(f"y[{names.at()}] = x[{source}]")
    return g.generate("gather_elements", doc, ports, {"y": (x.dtype, names.shape())}, body)[0]


def _tuples(g: Builder, x: Tensor, indices: Tensor, batch: int) -> tuple[Axes, dict[str, str], str]:
    """For indices whose last axis holds coordinates: the picked slices' axes, the ports', and a subscript."""
    depth, outer = g.fixed(indices.shape[-1], "the last axis of the indices"), indices.rank - 1
    if batch + depth > x.rank:
        raise Unsupported("the indices have more coordinates than the data has axes")
    names = Axes(outer + x.rank - batch - depth)
    inner, picked = range(outer, names.rank), range(batch, batch + depth)
    row = [names.index(axis) for axis in range(outer)]
    coordinates = [f"wrap(indices[{subscript([*row, n])}], X{axis})" for n, axis in enumerate(picked)]
    shapes = {
        "x": [*map(names.size, range(batch)), *(f"X{axis}" for axis in picked), *map(names.size, inner)],
        "indices": [*map(names.size, range(outer)), str(depth)],
    }
    place = subscript([*row[:batch], *coordinates, *map(names.index, inner)])
    return names, {port: ", ".join(axes) for port, axes in shapes.items()}, place


@maps("GatherND")
def gather_slices(g: Builder, x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    names, shapes, place = _tuples(g, x, indices, batch_dims)
    ports = {"x": (x, shapes["x"]), "indices": (indices, shapes["indices"])}
    body = _with_wrap(f"y[{names.at()}] = x[{place}]")
    doc = "Picks the slice at each tuple of coordinates."
    return g.generate("gather_slices", doc, ports, {"y": (x.dtype, names.shape())}, body)[0]


def _scatter(
    g: Builder, name: str, ports: dict[str, tuple[Tensor, str]], names: Axes, place: str, reduction: str
) -> Tensor:
    x, shape = ports["x"]
    if x.dtype.is_half and reduction in ("add", "mul"):
        wide = ports | {"x": (g.cast(x, DType.FLOAT32), shape)}
        return g.cast(_scatter(g, name, wide, names, place, reduction), x.dtype)
    target, update = f"y[{place}]", f"updates[{names.at()}]"
    forms = {"none": "{0} = {1}", "add": "{0} += {1}", "mul": "{0} *= {1}"}
    forms |= {"max": "{0} = max({0}, {1})", "min": "{0} = min({0}, {1})"}
    store = chosen("reduction", reduction, forms).format(target, update)
    whole = Axes(x.rank).at()
    ranges = names.ranges(range(names.rank))
    body = _with_wrap(f"y[{whole}] = x[{whole}]", nested(ranges or [("once", "1")], store))
    doc = "A copy of x, with the updates applied at their indices."
    return g.generate(name, doc, ports, {"y": (x.dtype, shape)}, body)[0]


@maps("Scatter")
@maps("ScatterElements")
def scatter_elements(
    g: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, axis: int, reduction: str = "none"
) -> Tensor:
    axis, names = axis_of(axis, x.rank), Axes(x.rank)
    ports = {"x": (x, ", ".join(_own_axes(x.rank)))}
    ports |= {"indices": (indices, names.shape()), "updates": (updates, names.shape())}
    place = names.at({axis: f"wrap(indices[{names.at()}], X{axis})"})
    return _scatter(g, "scatter_elements", ports, names, place, reduction)


@maps("ScatterND")
def scatter_slices(
    g: Builder, x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none"
) -> Tensor:
    names, shapes, place = _tuples(g, x, indices, 0)
    ports = {
        "x": (x, shapes["x"]),
        "indices": (indices, shapes["indices"]),
        "updates": (updates, names.shape()),
    }
    return _scatter(g, "scatter_slices", ports, names, place, reduction)


@maps("TensorScatter")
def update_cache(
    g: Builder, cache: Tensor, update: Tensor, starts: Tensor | None = None, *, axis: int, mode: str
) -> Tensor:
    axis, names = axis_of(axis, cache.rank), Axes(cache.rank)
    offset = f"{names.index(axis)} - start[i]" if starts else names.index(axis)
    offset = chosen("mode", mode, {"linear": offset, "circular": f"({offset}) % {names.size(axis)}"})
    at = names.at()
    fits = [f"all(0 <= start[i] <= {names.size(axis)} - New for i in range(I))"]
    return g.generate(
        "update_cache",
        "A copy of the cache, with new entries from each sequence's start on.",
        {
            "cache": (cache, names.shape()),
            "update": (update, names.shape({axis: "New"})),
            "start": (starts, "I"),
        },
        {"y": (cache.dtype, names.shape())},
        f"y[{at}] = update[{names.at({axis: offset})}] if 0 <= {offset} < New else cache[{at}]",
        requires=fits if starts and mode == "linear" else [],
    )[0]


# The element of an axis that stands at a position outside it.
_FOLDS = {
    "edge": "min(max(position, 0), length - 1)",
    "wrap": "position % length",
    "reflect": "length - 1 - abs(position % (2 * length - 2) - (length - 1))",
}


def _padded_by_values(
    g: Builder, x: Tensor, pads: Tensor, fill: Tensor, axes: Sequence[int], mode: str
) -> Tensor:
    """Margins may be negative, so they stay values, and only the lengths become open sizes."""
    known, ports = g.known_sizes(pads, "pads"), dict[str, tuple[Tensor, str]]()
    attrs, sizes, sources = {}, {}, {}
    if len(known) != 2 * len(axes):
        raise Unsupported("there must be two pads for each axis")
    names = Axes(x.rank)
    for n, axis in enumerate(axes):
        if (known[n], known[n + len(axes)]) == (0, 0):
            continue
        index, before, after = names.index(axis), g.element(pads, n), g.element(pads, n + len(axes))
        length = apply("Add", g, apply("Add", g, before, after), constant(x.shape[axis], DType.INT64))
        sizes[axis] = f"length_{index}"
        (attrs[sizes[axis]],) = g.lengths(length, "a length", "Length")
        ports |= {f"before_{index}": (before, ""), f"after_{index}": (after, "")}
        sources[axis] = f"source({index}, {names.size(axis)}, before_{index}, after_{index})"
    if mode == "constant":
        offsets = {axis: f"{names.index(axis)} - before_{names.index(axis)}" for axis in sizes}
        inside = " and ".join(f"0 <= {offsets[axis]} < {names.size(axis)}" for axis in sizes)
        body = f"y[{names.at()}] = x[{names.at(offsets)}] if {inside} else fill"
        ports["fill"] = fill, ""
    else:
        body = f"""
            def source(index, whole, before, after):
                position, length = index - max(before, 0), whole + min(before, 0) + min(after, 0)
                return max(-before, 0) + ({chosen("mode", mode, _FOLDS)})

            y[{names.at()}] = x[{names.at(sources)}]
        """
    inputs, result = {"x": (x, names.shape()), **ports}, {"y": (x.dtype, names.shape(sizes))}
    return g.generate(f"pad_{mode}", f"Pads or crops in {mode} mode.", inputs, result, body, attrs=attrs)[0]


@maps("Pad", since=2)
def pad(
    g: Builder,
    x: Tensor,
    given: Tensor | None = None,
    fill: Tensor | None = None,
    along: Tensor | None = None,
    *,
    mode: str,
    pads: list[Dim] | None = None,
    value: float = 0.0,
) -> Tensor:
    axes = [axis_of(axis, x.rank) for axis in g.numbers(along, "axes")] if along else range(x.rank)
    fill = g.reshape(fill, ()) if fill else constant(value, x.dtype)
    if given and None in g.known_sizes(given, "pads"):
        return _padded_by_values(g, x, given, fill, axes, mode)
    pads = g.sizes(given, "pads") if given else pads or []
    margins = dict(zip(axes, zip(pads[: len(axes)], pads[len(axes) :], strict=True), strict=True))
    # Negative padding crops. The modes that copy elements see only what is left.
    for axis, (before, after) in margins.items() if mode != "constant" else ():
        cut = [-margin if at_most(margin, 0) else 0 for margin in (before, after)]
        x = g.slice(x, axis, cut[0], x.shape[axis] - g.limited(sum(cut), x.shape[axis]))
        margins[axis] = before + cut[0], after + cut[1]
    margins = {axis: margin for axis, margin in sorted(margins.items()) if margin != (0, 0)}
    if not margins:
        return x
    is_shape = x.folded is not None and x.rank == 1 and fill.folded is not None
    if is_shape and mode == "constant" and all(at_most(0, margin) for margin in margins[0]):
        before, after = margins[0]
        return g.concat([g.broadcast(fill, [before]), x, g.broadcast(fill, [after])], 0)

    names = Axes(x.rank, min(margins))
    attrs, sizes, offsets = dict[str, Dim](), {}, {}
    for axis, (before, after) in margins.items():
        index = names.index(axis)
        attrs |= {f"before_{index}": before, f"after_{index}": after}
        sizes[axis], offsets[axis] = (
            f"before_{index} + {names.size(axis)} + after_{index}",
            f"{index} - before_{index}",
        )
    if mode == "constant":
        inside = " and ".join(f"0 <= {offsets[axis]} < {names.size(axis)}" for axis in margins)
        body = f"y[{names.at()}] = x[{names.at(offsets)}] if {inside} else fill"
    else:
        source = names.at({axis: f"source({offsets[axis]}, {names.size(axis)})" for axis in margins})
        body = f"def source(position, length):\n    return {chosen('mode', mode, _FOLDS)}\n\n"
        body += f"y[{names.at()}] = x[{source}]"
    ports = {"x": (x, names.shape()), "fill": (fill if mode == "constant" else None, "")}
    result = {"y": (x.dtype, names.shape(sizes))}
    return g.generate(f"pad_{mode}", f"Pads in {mode} mode.", ports, result, body, attrs=attrs)[0]


@maps("Trilu")
def triangle(g: Builder, x: Tensor, diagonal: Tensor | None = None, *, upper: int) -> Tensor:
    side = "upper" if upper else "lower"
    test = f"j - i {'>=' if upper else '<='} {'diagonal' if diagonal else 0}"
    return g.generate(
        f"{side}_triangle",
        f"Keeps the {side} triangle of each matrix.",
        {"x": (x, "..., I, J"), "diagonal": (diagonal and g.reshape(diagonal, ()), "")},
        {"y": (x.dtype, "..., I, J")},
        f"y[..., i, j] = x[..., i, j] if {test} else 0",
    )[0]


@maps("EyeLike")
def eye_like(g: Builder, x: Tensor, *, k: int, dtype: int | None = None) -> Tensor:
    rows, columns = x.shape
    result = {"y": (x.dtype if dtype is None else dtype_of(dtype), "rows, columns")}
    attrs = {"rows": rows, "columns": columns, "diagonal": k}
    return g.generate("eye", "Ones on a diagonal.", {}, result, "y[i, j] = j - i == diagonal", attrs=attrs)[0]


@maps("OneHot", since=11)
def one_hot(g: Builder, indices: Tensor, depth: Tensor, values: Tensor, *, axis: int) -> Tensor:
    axis, names = axis_of(axis, indices.rank + 1), Axes(indices.rank + 1)
    is_hot = f"wrap(int64(indices[{names.at({axis: None})}]), depth) == {names.index(axis)}"
    return g.generate(
        "one_hot",
        "values[1] at each index, and values[0] elsewhere.",
        {"indices": (indices, names.shape({axis: None})), "values": (values, "2")},
        {"y": (values.dtype, names.shape({axis: "depth"}))},
        _with_wrap(f"y[{names.at()}] = values[1] if {is_hot} else values[0]"),
        attrs={"depth": g.lengths(g.cast(depth, DType.INT64), "depth", "Depth")[0]},
    )[0]


@maps("ReverseSequence")
def reverse_sequences(g: Builder, x: Tensor, lengths: Tensor, *, batch_axis: int, time_axis: int) -> Tensor:
    names = Axes(x.rank)
    batch_axis, time_axis = axis_of(batch_axis, x.rank), axis_of(time_axis, x.rank)
    length, time = f"lengths[{names.index(batch_axis)}]", names.index(time_axis)
    source = names.at({time_axis: f"{length} - 1 - {time} if {time} < {length} else {time}"})
    return g.generate(
        "reverse_sequences",
        "Reverses each sequence up to its length.",
        {"x": (x, names.shape()), "lengths": (lengths, names.size(batch_axis))},
        {"y": (x.dtype, names.shape())},
        f"y[{names.at()}] = x[{source}]",
        requires=[
            f"all(0 <= lengths[b] <= {names.size(time_axis)} for b in range({names.size(batch_axis)}))"
        ],
    )[0]
