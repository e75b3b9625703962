"""The libraries of micro-kernels. A package holds one file for each that its products use."""

from dataclasses import dataclass, replace

from opkiln.emit.printer import value_type
from opkiln.passes.contractions import Product, dot_of
from opkiln.target.isa import InstructionSet


@dataclass(frozen=True, order=True)
class Library:
    """`operands` says how they are stored: as the `element` of the sums, as narrow weights, or for a `Dot`.

    That one's first operand is on the right if the library `is_swapped`. One that `is_extended` takes
    instructions that not every CPU of its instruction set has.
    """

    template: str
    element: str
    operands: str
    is_swapped: bool = False
    is_extended: bool = False

    @staticmethod
    def of(template: str, found: Product) -> "Library":
        element, dot = value_type(found.reduction.dtype), dot_of(found.reduction)
        return Library(template, element, dot.name if dot else element, found.is_swapped)

    @property
    def name(self) -> str:
        return (
            f"{self.template}_{self.operands}{'_swapped' * self.is_swapped}{'_extended' * self.is_extended}"
        )

    @property
    def reads_panels(self) -> bool:
        return self.template != "product"

    def extended(self, isa: InstructionSet) -> "Library | None":
        has_one = not self.is_extended and any(dot.name == self.operands for dot in isa.extended_dots)
        return replace(self, is_extended=True) if has_one else None
