"""The part of a tensor that a loop touches: some subscripts fixed, and the other axes whole."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from opkiln.ir.construct import all_of, less, whole_axis
from opkiln.ir.dependence import Block
from opkiln.ir.expressions import TRUE, Expr, Load, Range
from opkiln.ir.facts import Facts
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Tensor
from opkiln.ir.statements import For, If, Step


@dataclass(frozen=True)
class View:
    """`fixed` has None for each whole axis."""

    tensor: Tensor
    fixed: tuple[Expr | None, ...]

    @property
    def shape(self) -> tuple[Expr, ...]:
        return tuple(size for size, at in zip(self.tensor.shape, self.fixed, strict=True) if at is None)

    def at(self, indices: Sequence[Expr]) -> Load:
        rest = iter(indices)
        return Load(self.tensor.name, tuple(at or next(rest) for at in self.fixed), self.tensor.dtype)

    def exists(self, facts: Facts) -> Expr:
        """The loop may touch it only under a condition that keeps the fixed subscripts in range."""
        pairs = zip(self.fixed, self.tensor.shape, strict=True)
        unproved = [(at, size) for at, size in pairs if at and not facts.proves_inside(at, size)]
        return all_of(test for at, size in unproved for test in (less(-1, at), less(at, size)))

    def axes(self, names: NameSupply) -> tuple[Range, ...]:
        return tuple(whole_axis(names.var("i"), size) for size in self.shape)

    def each(self, step: Callable[[tuple[Expr, ...]], Step], names: NameSupply, facts: Facts) -> Block:
        """A step for each of its elements, given their indices."""
        axes = self.axes(names)
        body, exists = nest(axes, step(tuple(axis.var for axis in axes))), self.exists(facts)
        return body if exists == TRUE else (If(exists, body),)


def nest(axes: Sequence[Range], innermost: Step) -> Block:
    for axis in reversed(axes):
        innermost = For(axis, (innermost,))
    return (innermost,)
