"""Sequences inside a model. Their lengths are known at import, so they leave no trace in the spec."""

from collections.abc import Sequence
from dataclasses import dataclass

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Tensor, TensorSequence, constant, dtype_of
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.operators.axes import axis_of
from opkiln.onnx.operators.registry import maps
from opkiln.onnx.sizes import Dim, ceil_div
from opkiln.spec.dtypes import DType


@dataclass(frozen=True, eq=False, kw_only=True)
class Stack(TensorSequence):
    """A sequence of any length, with an item for each position of the first axis of `whole`."""

    whole: Tensor


def sequence_of(dtype: DType, items: Sequence[Tensor]) -> TensorSequence:
    if any(item.dtype is not dtype for item in items):
        raise Unsupported(f"every item must be {dtype}")
    return TensorSequence(dtype, (), items=tuple(items))


def stacked(g: Builder, slices: Sequence[Tensor], axis: int) -> Tensor:
    axis = axis_of(axis, slices[0].rank + 1)
    return g.concat([g.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in slices], axis)


def _item(g: Builder, x: Tensor, axis: int, position: int) -> Tensor:
    return g.reshape(g.slice(x, axis, position, 1), x.shape[:axis] + x.shape[axis + 1 :])


def _items(g: Builder, sequence: TensorSequence) -> list[Tensor]:
    if isinstance(sequence, Stack):
        count = g.fixed(sequence.whole.shape[0], "the length of the sequence")
        return [_item(g, sequence.whole, 0, n) for n in range(count)]
    return list(sequence.items)


def _position(g: Builder, given: Tensor, length: int, last: int) -> int:
    (position,) = g.numbers(given, "the position")
    if not -length <= position <= last:
        raise Unsupported(f"the position {position} is outside a sequence of {length}")
    return int(position)


@maps("SequenceEmpty")
def empty(g: Builder, *, dtype: int = 1) -> Tensor:
    return sequence_of(dtype_of(dtype), [])


@maps("SequenceConstruct")
def construct(g: Builder, *items: Tensor) -> Tensor:
    return sequence_of(items[0].dtype, items)


@maps("SequenceLength")
def length_of(g: Builder, sequence: TensorSequence) -> Tensor:
    return constant(len(_items(g, sequence)), DType.INT64)


@maps("SequenceAt")
def item_at(g: Builder, sequence: TensorSequence, position: Tensor) -> Tensor:
    items = _items(g, sequence)
    return items[_position(g, position, len(items), len(items) - 1)]


@maps("SequenceInsert")
def insert(g: Builder, sequence: TensorSequence, item: Tensor, position: Tensor | None = None) -> Tensor:
    items = _items(g, sequence)
    items.insert(_position(g, position, len(items), len(items)) if position else len(items), item)
    return sequence_of(sequence.dtype, items)


@maps("SequenceErase")
def erase(g: Builder, sequence: TensorSequence, position: Tensor | None = None) -> Tensor:
    items = _items(g, sequence)
    del items[_position(g, position, len(items), len(items) - 1) if position else -1]
    return sequence_of(sequence.dtype, items)


@maps("SplitToSequence")
def split_up(g: Builder, x: Tensor, split: Tensor | None = None, *, axis: int, keepdims: int) -> Tensor:
    axis = axis_of(axis, x.rank)
    length = x.shape[axis]
    if split is None and not keepdims:
        return sequence_of(x.dtype, [_item(g, x, axis, n) for n in range(g.fixed(length, "the split axis"))])
    sizes: list[Dim] = g.sizes(split, "split") if split else [1]
    if split is None or split.rank == 0:
        (size,) = sizes
        count = g.fixed(length // size if length % size == 0 else ceil_div(length, size), "the parts' count")
        sizes = [*[size] * (count - 1), length - size * (count - 1)][:count]
    g.same(sum(sizes), length)
    return sequence_of(x.dtype, [g.slice(x, axis, sum(sizes[:n]), size) for n, size in enumerate(sizes)])


@maps("ConcatFromSequence")
def concatenate(g: Builder, sequence: TensorSequence, *, axis: int, new_axis: int) -> Tensor:
    if not isinstance(sequence, Stack):
        items = sequence.items
        return stacked(g, items, axis) if new_axis else g.concat(items, axis_of(axis, items[0].rank))
    whole = sequence.whole
    axis = axis_of(axis, whole.rank if new_axis else whole.rank - 1)
    y = g.transpose(whole, [*range(1, axis + 1), 0, *range(axis + 1, whole.rank)])
    if new_axis:
        return y
    return g.reshape(y, (*y.shape[:axis], y.shape[axis] * y.shape[axis + 1], *y.shape[axis + 2 :]))
