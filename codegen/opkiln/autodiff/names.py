"""The names of gradients, and copies of statements in which every variable has a new one."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from opkiln.ir.expressions import Expr, Let, Reduce, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.renaming import Renaming
from opkiln.ir.statements import For, Step


def gradient_name(name: str) -> str:
    return f"d_{name}"


@dataclass(frozen=True)
class Copy(Renaming):
    """Each binding gets a new variable, and `tensors` maps old names to new ones."""

    fresh: NameSupply
    tensors: Mapping[str, str]
    variables: Mapping[Var, Var] = field(default_factory=dict)

    def binding(self, variables: Iterable[Var]) -> "Copy":
        return replace(self, variables={**self.variables, **{var: self.fresh.like(var) for var in variables}})

    def variable(self, var: Var) -> Expr:
        return self.variables.get(var, var)

    def tensor(self, name: str) -> str:
        return self.tensors.get(name, name)

    def expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Let | Reduce):
            own = [expr.var] if isinstance(expr, Let) else [span.var for span in expr.ranges]
            return Renaming.expr(self.binding(own), expr)
        return Renaming.expr(self, expr)

    def step(self, step: Step) -> tuple[Step, ...]:
        return Renaming.step(self.binding([step.range.var]) if isinstance(step, For) else self, step)
