"""Recognises a contraction whose operands are plain matrices, which cuBLAS can take if it is large."""

from dataclasses import dataclass

from opkiln.backends.gpu.schedule.model import Space, Tiles, is_folded
from opkiln.ir.construct import plus
from opkiln.ir.expressions import ZERO, Cast, Expr, Load, Var
from opkiln.loops.buffers import Buffer, Buffers
from opkiln.loops.steps import Assign, Block, Store


@dataclass(frozen=True)
class Matrices:
    """`strides` are from one matrix, one row and one column to the next."""

    buffer: Buffer
    strides: tuple[Expr, ...]


@dataclass(frozen=True)
class PlainProduct:
    """Without a `result`, the sums go to scratch memory, for the launch to finish the statement."""

    left: Matrices
    right: Matrices
    result: Matrices | None

    @property
    def is_folded(self) -> bool:
        return any(is_folded(side.buffer) for side in (self.left, self.right, self.result) if side)


def plain_product(form: Tiles, buffers: Buffers) -> PlainProduct | None:
    spaces = (form.shared, form.rows.space, form.columns.space, form.rows.depth)
    if form.terms[0] != ZERO or not (
        form.is_product and form.total.dtype.is_float and all(map(_is_one_axis, spaces))
    ):
        return None
    count, row, column, depth = (space.axes[0].var if space.axes else None for space in spaces)
    left = _operand(form.rows.block, (count, row, depth), buffers)
    right = _operand(form.columns.block, (count, depth, column), buffers)
    if not left or not right or left.buffer.dtype is not right.buffer.dtype:
        return None
    if left.buffer.dtype.computed_as is not form.total.dtype:
        return None
    match form.finish:
        case (Store(name, indices, value),) if form.total == _uncast(value):
            is_supported = buffers[name].dtype in (left.buffer.dtype, form.total.dtype)
            result = _matrices(buffers[name], indices, (count, row, column)) if is_supported else None
        case _:
            result = None
    return PlainProduct(left, right, result)


def _is_one_axis(space: Space) -> bool:
    return len(space.axes) <= 1 and all(axis.start == ZERO for axis in space.axes)


def _uncast(value: Expr) -> Expr:
    return value.value if isinstance(value, Cast) else value


def _operand(block: Block, axes: tuple[Var | None, ...], buffers: Buffers) -> Matrices | None:
    match block:
        case (Assign(_, value),) if isinstance(load := _uncast(value), Load):
            return _matrices(buffers[load.tensor], load.indices, axes)
    return None


def _matrices(buffer: Buffer, indices: tuple[Expr, ...], axes: tuple[Var | None, ...]) -> Matrices | None:
    strides: dict[Expr | None, Expr] = dict.fromkeys(axes, ZERO)
    for axis, index in enumerate(indices):
        if index in strides:
            strides[index] = plus(strides[index], buffer.stride(axis))
        elif index != ZERO:
            return None
    return Matrices(buffer, tuple(strides[axis] for axis in axes))
