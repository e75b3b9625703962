"""Straight-line code that names each result."""

from dataclasses import dataclass, field

from opkiln.ir.expressions import Expr, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.statements import Assign, Step


@dataclass
class StraightLine:
    fresh: NameSupply
    steps: list[Step] = field(default_factory=list)

    def named(self, value: Expr) -> Expr:
        if isinstance(value, Var):
            return value
        var = self.fresh.var("t", value.dtype)
        self.steps.append(Assign(var, value))
        return var
