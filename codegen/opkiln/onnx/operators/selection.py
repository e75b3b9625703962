"""Operators whose results are as long as the data makes them.

Each counts first. The count becomes an open size of the graph, and so no worst case needs memory.
"""

import numpy as np

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Tensor, constant
from opkiln.onnx.operators.axes import Axes, axis_of, chosen, loops, nested
from opkiln.onnx.operators.elementwise import apply
from opkiln.onnx.operators.indexing import gather
from opkiln.onnx.operators.registry import maps
from opkiln.onnx.sizes import product
from opkiln.spec.dtypes import DType


@maps("NonZero")
def nonzero(g: Builder, x: Tensor) -> Tensor:
    if x.data is not None and not x.is_symbolic and x.rank:
        return constant(np.array(np.nonzero(x.data)), DType.INT64)
    # Exporters repeat it for each use of a mask, and the graph must know that the counts are equal.
    if x not in g.draft.nonzeros:
        g.draft.nonzeros[x] = _positions(g, x)
    return g.draft.nonzeros[x]


def _positions(g: Builder, x: Tensor) -> Tensor:
    names = Axes(x.rank)
    ranges, ports = names.ranges(range(x.rank)), {"x": (x, names.shape())}
    test = f"x[{names.at()}]" + " != 0" * (x.dtype is not DType.BOOL)
    counting = f"count = sum({test} {loops(ranges)})" if ranges else f"count = {test}"
    results = {"count": (DType.INT64, "")}
    (total,) = g.generate("count_nonzero", "The number of elements that are not 0.", ports, results, counting)
    count = g.opened(total, "Found")
    if not ranges:
        return g.broadcast(constant(0, DType.INT64), (0, count))
    stores = [f"    y[{axis}, found] = {index}" for axis, (index, _) in enumerate(ranges)]
    return g.generate(
        "nonzero",
        "The coordinates of the elements that are not 0, of which there are `count`.",
        ports,
        {"y": (DType.INT64, f"{x.rank}, count")},
        ["found = 0", nested(ranges, f"if {test}:", *stores, "    found += 1")],
        attrs={"count": count},
    )[0]


@maps("Compress")
def compress(g: Builder, x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    (_,) = condition.shape
    kept = nonzero(g, condition)
    whole = x if axis is not None else g.reshape(x, [product(x.shape)])
    return gather(g, whole, g.reshape(kept, kept.shape[1:]), axis=axis or 0)


_GROUP_ROWS = """
    def compare(a, b):
        order = 0
        for d in range(D):
            u, v = x[a, d], x[b, d]
            if u < v or (u == u and v != v):
                order = -1
                break
            if v < u or (v == v and u != u):
                order = 1
                break
        return order

    # A stable merge sort of the rows' numbers, from one side of `runs` into the other.
    runs[side, n] = n
    old, width = 0, 1
    while width < N:
        for start in range(0, N, 2 * width):
            middle, stop = min(start + width, N), min(start + 2 * width, N)
            left, right = start, middle
            for n in range(start, stop):
                if left == middle or (right < stop and compare(runs[old, right], runs[old, left]) < 0):
                    runs[1 - old, n] = runs[old, right]
                    right += 1
                else:
                    runs[1 - old, n] = runs[old, left]
                    left += 1
        old, width = 1 - old, 2 * width

    head = 0
    for n in range(N):
        if n == 0 or compare(head, runs[old, n]) != 0:
            head = runs[old, n]
        heads[runs[old, n]] = head

    groups = 0
    for n in range(N):
        row = runs[old, n] if in_order else n
        if heads[row] == row:
            first[groups], inverse[row] = row, groups
            groups += 1
        inverse[row] = inverse[heads[row]]
        counts[inverse[row]] += 1
    total = groups
"""


@maps("Unique")
def unique(g: Builder, x: Tensor, *, sorted: int, axis: int | None = None) -> list[Tensor]:
    x, axis = (g.reshape(x, [product(x.shape)]), 0) if axis is None else (x, axis_of(axis, x.rank))
    rows = g.transpose(x, [axis, *range(axis), *range(axis + 1, x.rank)])
    by_row = dict.fromkeys(("first", "inverse", "counts"), (DType.INT64, "N"))
    first, inverse, counts, total = g.generate(
        "group_rows",
        "Numbers the distinct rows, in ascending order or as they occur. NaNs are equal, and come last.",
        {"x": (g.reshape(rows, (rows.shape[0], product(rows.shape[1:]))), "N, D")},
        {**by_row, "total": (DType.INT64, "")},
        _GROUP_ROWS,
        attrs={"in_order": bool(sorted)},
        workspaces={"runs": (DType.INT64, "2, N"), "heads": (DType.INT64, "N")},
    )
    distinct = g.opened(total, "Distinct")
    g.draft.require_at_most(distinct, rows.shape[0])
    first, counts = g.slice(first, 0, 0, distinct), g.slice(counts, 0, 0, distinct)
    return [gather(g, x, first, axis=axis), first, inverse, counts]


_EDGES = {
    0: "min(boxes[b, n, d], boxes[b, n, d + 2]), max(boxes[b, n, d], boxes[b, n, d + 2])",
    1: "boxes[b, n, d] - boxes[b, n, d + 2] / 2, boxes[b, n, d] + boxes[b, n, d + 2] / 2",
}

_SUPPRESS = """
    def overlap(p, q):
        height = min(high[0, p], high[0, q]) - max(low[0, p], low[0, q])
        width = min(high[1, p], high[1, q]) - max(low[1, p], low[1, q])
        shared = max(height, 0) * max(width, 0)
        return shared / (area[p] + area[q] - shared)

    for b in range(B):
        for c in range(C):
            # As a rule, few boxes score enough.
            left = 0
            for n in range(N):
                if {qualifies}:
                    for d in range(2):
                        low[d, left], high[d, left] = {edges}
                    area[left] = (high[0, left] - low[0, left]) * (high[1, left] - low[1, left])
                    box[left], score[left], remains[left] = n, scores[b, c, n], True
                    left += 1
            for turn in range(most):
                best = argmax(score[k] for k in range(left) if remains[k])
                if best < 0:
                    break
                kept[b, c, turn] = box[best]
                counts[b, c] += 1
                for k in range(left):
                    remains[k] = remains[k] and k != best and not overlap(best, k) > iou_threshold
    total = sum(counts[i, j] for i in range(B) for j in range(C))
"""

_LIST_BOXES = """
    row = 0
    for b in range(B):
        for c in range(C):
            for k in range(counts[b, c]):
                y[row, 0], y[row, 1], y[row, 2] = b, c, kept[b, c, k]
                row += 1
"""


@maps("NonMaxSuppression")
def suppress(
    g: Builder,
    boxes: Tensor,
    scores: Tensor,
    limit: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int,
) -> Tensor:
    zero = constant(0, DType.INT64)
    fitted = apply("Min", g, apply("Max", g, limit or zero, zero), constant(boxes.shape[1], DType.INT64))
    (most,) = g.lengths(fitted, "the limit", "Most")
    qualifies = "scores[b, c, n] > score_threshold" if score_threshold else "not isnan(scores[b, c, n])"
    numbers, edges = dict.fromkeys(("area", "score"), (boxes.dtype, "N")), (boxes.dtype, "2, N")
    kept, counts, total = g.generate(
        "suppress",
        "For each image and class, the best boxes that do not overlap a better one, by descending score.",
        {
            "boxes": (boxes, "B, N, 4"),
            "scores": (scores, "B, C, N"),
            "iou_threshold": (g.reshape(iou_threshold or constant(0, boxes.dtype), ()), ""),
            "score_threshold": (score_threshold and g.reshape(score_threshold, ()), ""),
        },
        {"kept": (DType.INT64, "B, C, most"), "counts": (DType.INT64, "B, C"), "total": (DType.INT64, "")},
        _SUPPRESS.format(qualifies=qualifies, edges=chosen("center_point_box", center_point_box, _EDGES)),
        attrs={"most": most},
        workspaces={"low": edges, "high": edges, **numbers}
        | {"box": (DType.INT64, "N"), "remains": (DType.BOOL, "N")},
        requires=["0 <= iou_threshold <= 1"],
    )
    return g.generate(
        "list_boxes",
        "The image, the class and the number of each box that was kept.",
        {"kept": (kept, "B, C, K"), "counts": (counts, "B, C")},
        {"y": (DType.INT64, "count, 3")},
        _LIST_BOXES,
        attrs={"count": g.opened(total, "Boxes")},
    )[0]
