"""Reductions, scans, softmax and selection along an axis."""

from collections.abc import Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from opkiln.onnx.builder import Builder, Results
from opkiln.onnx.draft import Tensor, constant
from opkiln.onnx.library import takes
from opkiln.onnx.operators.axes import Axes, axis_of, loops
from opkiln.onnx.operators.elementwise import apply
from opkiln.onnx.operators.registry import maps
from opkiln.onnx.sizes import Dim, maximum, minimum, product
from opkiln.spec.dtypes import DType

# `{x}` is an element, `{over}` the generator's clauses and `{count}` the number of its terms.
_FORMULAS = {
    "sum": "sum({x} {over})",
    "mean": "sum({x} {over}) / {count}",
    "prod": "prod({x} {over})",
    "max": "max({x} {over})",
    "min": "min({x} {over})",
    "any": "any({x} {over})",
    "all": "all({x} {over})",
    "l1": "sum(abs({x}) {over})",
    "l2": "sqrt(sum({x} ** 2 {over}))",
    "sum_square": "sum({x} ** 2 {over})",
    "log_sum": "log(sum({x} {over}))",
}
_IN_LIBRARY = ("sum", "mean", "prod", "max", "min")
_WHOLE = ("sum", "prod", "l1", "sum_square")  # of integers, these have more digits than a float64
_ON_SHAPES: dict[str, Any] = {"sum": sum, "prod": product}
_ON_SHAPES |= {"max": partial(reduce, maximum), "min": partial(reduce, minimum)}


def _log_of_shifted_sum(names: Axes, axes: Sequence[int], dtype: DType) -> tuple[Results, str]:
    """Defines `top`, and `log_total` as `log(sum(exp(x - top)))`."""
    dropped = dict.fromkeys(axes)
    x, over, row = f"x[{names.at()}]", loops(names.ranges(axes)), names.at(dropped)
    if not dtype.is_float:
        x, dtype = f"float64({x})", DType.FLOAT64
    body = (
        f"top[{row}] = max({x} {over})\n"
        "# The greatest term is 1. Leaving it to log1p keeps terms that are far smaller.\n"
        f"rest[{row}] = sum(exp({x} - top[{row}]) {over} if {x} != top[{row}])\n"
        f"log_total[{row}] = log1p(rest[{row}] + (sum({x} == top[{row}] {over}) - 1))\n"
    )
    return dict.fromkeys(("top", "rest", "log_total"), (dtype, names.shape(dropped))), body


def reduced(g: Builder, kind: str, x: Tensor, axes: Sequence[int], keep: bool = False) -> Tensor:
    """`axes` are sorted, and count from the start."""
    kept_shape = [1 if n in axes else size for n, size in enumerate(x.shape) if keep or n not in axes]
    if x.dtype is DType.BOOL:
        kind = {"max": "any", "min": "all"}[kind]
    is_shape = x.folded is not None and x.dtype.is_integer and x.rank == len(axes) == 1
    if is_shape and kind in _ON_SHAPES and (x.shape != (0,) or kind in ("sum", "prod")):
        return g.reshape(constant(_ON_SHAPES[kind](g.sizes(x, "a shape")), x.dtype), kept_shape)
    if not axes:
        x, axes = g.reshape(x, (*x.shape, 1)), [x.rank]
    # The library's `max` and `min` refuse an empty row, where ONNX gives the identity.
    may_be_empty = kind in ("max", "min") and (x.shape[-1] == 0 or not isinstance(x.shape[-1], int))
    op = f"reduce_{kind}"
    can_overflow = x.dtype.is_integer and kind not in ("max", "min")
    is_plain = kind in _IN_LIBRARY and not may_be_empty and not can_overflow
    if list(axes) == [x.rank - 1] and is_plain and takes(op, x.dtype):
        return g.reshape(g.library(op, x=x), kept_shape)

    names, dropped = Axes(x.rank, axes[0]), dict.fromkeys(axes)
    element, over, row = f"x[{names.at()}]", loops(names.ranges(axes)), names.at(dropped)
    sizes = " * ".join(map(names.size, axes))
    count = f"({sizes})" if len(axes) > 1 else sizes
    workspaces: Results = {}
    if kind == "log_sum_exp":
        workspaces, body = _log_of_shifted_sum(names, axes, x.dtype)
        body += f"y[{row}] = top[{row}] + log_total[{row}] if isfinite(top[{row}]) else top[{row}]"
    elif can_overflow:
        # As in ONNX Runtime, integers are reduced in float64, and a result that does not fit saturates.
        exact, rough = (
            _FORMULAS[kind].format(x=each, over=over, count=count)
            for each in (element, f"float64({element})")
        )
        body = f"y[{row}] = {rough}"
        if x.dtype.bits == 64 and kind in _WHOLE:
            workspaces = {"rough": (DType.FLOAT64, names.shape(dropped))}
            fits = f"{float(x.dtype.lowest)} <= rough[{row}] < {float(x.dtype.highest)}"
            body = f"rough[{row}] = {rough}\ny[{row}] = {exact} if {fits} else {x.dtype}(rough[{row}])"
    else:
        body = f"y[{row}] = " + _FORMULAS[kind].format(x=element, over=over, count=count)
    doc = f"The {kind.replace('_', ' ')} over {' and '.join(map(names.size, axes))}."
    result = {"y": (x.dtype, names.shape(dropped))}
    (y,) = g.generate(op, doc, {"x": (x, names.shape())}, result, body, workspaces=workspaces)
    return g.reshape(y, kept_shape)


def _reduction(
    kind: str,
    g: Builder,
    x: Tensor,
    given: Tensor | None = None,
    *,
    keepdims: int,
    axes: list[int] | None = None,
    noop_with_empty_axes: int = 0,
) -> Tensor:
    if given and given.shape != (0,):
        axes = g.numbers(given, "axes")
    if not axes and noop_with_empty_axes and kind in _IN_LIBRARY:
        return x
    axes = axes or ([] if noop_with_empty_axes else list(range(x.rank)))
    axes = sorted({axis_of(axis, x.rank) for axis in axes})
    y = reduced(g, kind, x, axes, bool(keepdims))
    if kind == "sum" and x.node is not None and x.node.op == "exp":
        g.draft.sums_of_exponentials[y] = x.node.operands[0], axes
    return y


@maps("Log", since=6)
def logarithm(g: Builder, x: Tensor) -> Tensor:
    """Exporters spell a log softmax out. Taken step by step, its log-probabilities near 0 would all be 0."""
    if x not in g.draft.sums_of_exponentials:
        return apply("Log", g, x)
    exponents, axes = g.draft.sums_of_exponentials[x]
    return g.reshape(reduced(g, "log_sum_exp", exponents, axes), x.shape)


for _kind in (*_IN_LIBRARY, "l1", "l2", "sum_square", "log_sum", "log_sum_exp"):
    maps("Reduce" + _kind.title().replace("_", ""))(partial(_reduction, _kind))


def _position(
    function: str, g: Builder, x: Tensor, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Tensor:
    axis = axis_of(axis, x.rank)
    if axis == x.rank - 1 and not select_last_index and takes(function, x.dtype):
        y = g.library(function, x=x)
    else:
        names = Axes(x.rank, axis)
        order = "I - 1, -1, -1" if select_last_index else "I"
        body = f"y[{names.at({axis: None})}] = {function}(x[{names.at()}] for i in range({order}))"
        doc = f"The {'last' if select_last_index else 'first'} {function} along I."
        result = {"y": (DType.INT64, names.shape({axis: None}))}
        (y,) = g.generate(function, doc, {"x": (x, names.shape())}, result, body, requires=["I > 0"])
    return g.reshape(y, (*x.shape[:axis], 1, *x.shape[axis + 1 :])) if keepdims else y


maps("ArgMax")(partial(_position, "argmax"))
maps("ArgMin")(partial(_position, "argmin"))


def _along_rows(op: str, g: Builder, x: Tensor, *, axis: int) -> Tensor:
    """Before opset 13, a row is all the axes from `axis` on."""
    axis = axis_of(axis, x.rank)
    rows = g.reshape(x, (*x.shape[:axis], product(x.shape[axis:]))) if g.version < 13 else x
    if axis == rows.rank - 1 and op == "softmax" and takes(op, x.dtype):
        return g.reshape(g.library(op, x=rows), x.shape)
    names = Axes(rows.rank, axis)
    at, row, per_row = names.at(), names.at({axis: None}), names.shape({axis: None})
    workspaces: Results
    if op == "hardmax":
        workspaces = {"best": (DType.INT64, per_row)}
        body = f"best[{row}] = argmax(x[{at}] for i in range(I))\ny[{at}] = i == best[{row}]"
    elif op == "log_softmax":
        workspaces, body = _log_of_shifted_sum(names, [axis], x.dtype)
        # An infinite greatest element makes the whole row NaN.
        body += f"y[{at}] = (x[{at}] - top[{row}]) - log_total[{row}] if isfinite(top[{row}]) else nan"
    else:
        workspaces = {"top": (x.dtype, per_row), "total": (x.dtype, per_row)}
        body = f"""
            top[{row}] = max(x[{at}] for i in range(I))
            total[{row}] = sum(exp(x[{at}] - top[{row}]) for i in range(I))
            y[{at}] = exp(x[{at}] - top[{row}]) / total[{row}]
        """
    ports, result = {"x": (rows, names.shape())}, {"y": (x.dtype, names.shape())}
    (y,) = g.generate(op, f"The {op.replace('_', ' ')} along I.", ports, result, body, workspaces=workspaces)
    return g.reshape(y, x.shape)


maps("Softmax")(partial(_along_rows, "softmax"))
maps("LogSoftmax")(partial(_along_rows, "log_softmax"))
maps("Hardmax")(partial(_along_rows, "hardmax"))


def _scan(op: str, g: Builder, x: Tensor, along: Tensor, *, exclusive: int, reverse: int) -> Tensor:
    axis = axis_of(g.numbers(along, "the axis")[0], x.rank)
    if op == "cumsum" and x.folded is not None and x.dtype.is_integer and not (exclusive or reverse):
        return constant(np.cumsum(x.folded, axis), x.dtype)
    if op == "cumsum" and axis == x.rank - 1 and not (exclusive or reverse) and takes(op, x.dtype):
        return g.library(op, x=x)
    sign, identity = ("+", 0) if op == "cumsum" else ("*", 1)
    names, length = Axes(x.rank, axis), x.shape[axis]
    at, before = names.at(), names.at({axis: "i - 1"})
    if exclusive:
        body = f"y[{at}] = y[{before}] {sign} x[{before}] if i > 0 else {identity}"
    else:
        body = f"y[{at}] = y[{before}] {sign} x[{at}] if i > 0 else x[{at}]"

    def ordered(tensor: Tensor) -> Tensor:
        return g.slice(tensor, axis, length - 1, length, -1) if reverse else tensor

    doc = f"The running {'sum' if op == 'cumsum' else 'product'} along I."
    (y,) = g.generate(op, doc, {"x": (ordered(x), names.shape())}, {"y": (x.dtype, names.shape())}, body)
    return ordered(y)


maps("CumSum", widens=True)(partial(_scan, "cumsum"))
maps("CumProd", widens=True)(partial(_scan, "cumprod"))


@maps("TopK")
def top_k(
    g: Builder,
    x: Tensor,
    count: Tensor | None = None,
    *,
    axis: int,
    k: Dim = 0,
    largest: int = 1,
    sorted: int = 1,  # without it, any order is right
) -> list[Tensor]:
    axis = axis_of(axis, x.rank)
    order = [*range(axis), *range(axis + 1, x.rank), axis]
    better = f"not (a {'<=' if largest else '>='} b or isnan({'b' if largest else 'a'}))"
    if not x.dtype.is_float:
        better = "a > b" if largest else "a < b"
    body = f"""
        def outranks(a, b):
            return {better}

        for n in range(N if k > 0 else 0):
            if n < k or outranks(x[..., n], values[..., k - 1]):
                slot = min(n, k - 1)
                for j in range(slot, 0, -1):
                    if not outranks(x[..., n], values[..., j - 1]):
                        break
                    values[..., j], indices[..., j] = values[..., j - 1], indices[..., j - 1]
                    slot = j - 1
                values[..., slot], indices[..., slot] = x[..., n], n
    """
    results = g.generate(
        "top_k" if largest else "bottom_k",
        f"The k {'greatest' if largest else 'least'} elements of each row in order, and their positions.",
        {"x": (g.transpose(x, order), "..., N")},
        {"values": (x.dtype, "..., k"), "indices": (DType.INT64, "..., k")},
        body,
        attrs={"k": g.lengths(count, "K", "Top")[0] if count else k},
        requires=["0 <= k <= N"],
    )
    return [g.transpose(each, map(order.index, range(x.rank))) for each in results]
