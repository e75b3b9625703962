"""The integers of a nest that count real elements, so that a little arithmetic on them cannot wrap around."""

from dataclasses import dataclass
from typing import Self

from opkiln.ir.algebra import Polynomial
from opkiln.ir.expressions import ZERO, Apply, Expr, Var
from opkiln.ir.traverse import free_vars
from opkiln.loops.context import PlanContext
from opkiln.loops.steps import Block, loops_in
from opkiln.spec.dtypes import DType

MODEST = 2**30


@dataclass(frozen=True)
class Counts:
    """Sizes, indices, and the attrs that are tested to fit in 32 bits."""

    variables: frozenset[Var]

    @classmethod
    def of(cls, block: Block, context: PlanContext) -> Self:
        unlimited_attrs = context.facts.attrs - context.program.limited_attrs
        indices = {
            loop.var
            for loop in loops_in(block)
            if loop.start == ZERO or not free_vars(loop.start) & unlimited_attrs
        }
        return cls((context.facts.symbols - unlimited_attrs) | indices)

    def __contains__(self, atom: Expr) -> bool:
        if isinstance(atom, Apply) and atom.function == "floordiv":
            return self.is_modest(atom.operands[0])
        return atom in self.variables

    def is_modest(self, value: Expr) -> bool:
        if value.dtype is not DType.INT64:
            return False
        polynomial = Polynomial.of(value)
        is_small = all(abs(factor) < MODEST and len(atoms) <= 2 for atoms, factor in polynomial.terms)
        return is_small and all(atom in self for atom in polynomial.atoms)
