"""Where each format keeps an element.

A logical shape or position ends in the axes N, C, H and W. Any axes before those are left as they are, and N
may be missing if the format has it first.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from opkiln.ir.construct import all_of, call, constant, floor_divide, integer, less, plus, product
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, TRUE, Cast, Const, Expr, Load, Select, Var
from opkiln.ir.program import Tensor
from opkiln.ir.statements import Define, Source
from opkiln.spec.dtypes import DType

BLOCKED_FORMATS = ("NC1HWC0", "FRACTAL_Z")
FRACTAL_ROWS = 16

Axes = tuple[Expr, ...]


def channel_block(dtype: DType) -> int:
    """C0."""
    return 32 if dtype.bytes == 1 else 16


@dataclass(frozen=True)
class Layout:
    format: str
    dtype: DType
    logical: Axes

    @property
    def shape(self) -> Axes:
        block = channel_block(self.dtype)
        if self.format == "NC1HWC0":
            *leading, c, h, w = self.logical
            return (*leading, _blocks(c, block), h, w, integer(block))
        if self.format == "FRACTAL_Z":
            *leading, n, c, h, w = self.logical
            planes = product([_blocks(c, block), h, w])
            return (*leading, planes, _blocks(n, FRACTAL_ROWS), integer(FRACTAL_ROWS), integer(block))
        return reordered(self.logical, "NCHW", self.format)

    def place_of(self, position: Axes) -> Axes:
        """The stored subscripts of a logical position."""
        block = channel_block(self.dtype)
        if self.format == "NC1HWC0":
            *leading, c, h, w = position
            return (*leading, floor_divide(c, block), h, w, _remainder(c, integer(block)))
        if self.format == "FRACTAL_Z":
            *leading, n, c, h, w = position
            height, width = self.logical[-2:]
            plane = plus(product([plus(product([floor_divide(c, block), height]), h), width]), w)
            rows = floor_divide(n, FRACTAL_ROWS), _remainder(n, integer(FRACTAL_ROWS))
            return (*leading, plane, *rows, _remainder(c, integer(block)))
        return reordered(position, "NCHW", self.format)

    def position_of(self, place: Axes) -> tuple[Axes, Expr]:
        """The logical position of stored subscripts, and the condition that they are not padding."""
        block = channel_block(self.dtype)
        if self.format == "NC1HWC0":
            *leading, c1, h, w, c0 = place
            c = plus(product([c1, block]), c0)
            return (*leading, c, h, w), _inside(c, self.logical[-3], block)
        if self.format == "FRACTAL_Z":
            *leading, plane, n1, n0, c0 = place
            count, channels, height, width = self.logical[-4:]
            row = floor_divide(plane, width)
            n = plus(product([n1, FRACTAL_ROWS]), n0)
            c = plus(product([floor_divide(row, height), block]), c0)
            is_real = all_of([_inside(n, count, FRACTAL_ROWS), _inside(c, channels, block)])
            return (*leading, n, c, _remainder(row, height), _remainder(plane, width)), is_real
        return reordered(place, self.format, "NCHW"), TRUE

    @property
    def index_names(self) -> tuple[str, ...]:
        """One for each stored axis."""
        blocked = {"NC1HWC0": ["n", "c1", "h", "w", "c0"], "FRACTAL_Z": ["plane", "n1", "n0", "c0"]}
        names, rank = blocked.get(self.format, list(self.format.lower())), len(self.shape)
        return (*(f"outer{axis}" for axis in range(rank - len(names))), *names[-rank:])


def reordered(axes: Axes, source: str, target: str) -> Axes:
    """From one plain format to another."""
    named = dict(zip(reversed(source), reversed(axes), strict=False))
    return (*axes[:-4], *(named[letter] for letter in target if letter in named))


def relayout(
    source: str, old: Layout, target: Tensor, new: Layout, names: Sequence[str], written: Source
) -> Define:
    """Fills `target` from the tensor `source`, and its padding with zeros. `names` are for the indices."""
    pairs = zip(names, target.shape, strict=True)
    indices = tuple(BATCH_INDEX if size == BATCH_SIZE else Var(name) for name, size in pairs)
    position, is_real = new.position_of(indices)
    value: Expr = Load(source, old.place_of(position), target.dtype, written.location)
    if is_real != TRUE:
        value = _padded(value, is_real)
    return Define(target.name, indices, value, written)


def _padded(element: Expr, is_real: Expr) -> Expr:
    if not element.dtype.is_half:
        return Select(is_real, element, constant(0, element.dtype))
    return Cast(_padded(Cast(element, DType.FLOAT32), is_real), element.dtype)


def _blocks(size: Expr, block: int) -> Expr:
    return floor_divide(plus(size, block - 1), block)


def _remainder(index: Expr, size: Expr) -> Expr:
    return integer(0) if size == integer(1) else call("mod", index, size)


def _inside(index: Expr, size: Expr, block: int) -> Expr:
    return TRUE if isinstance(size, Const) and size.value % block == 0 else less(index, size)
