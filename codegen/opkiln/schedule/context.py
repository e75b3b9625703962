"""What the passes over one program share."""

from dataclasses import dataclass, field

from opkiln.ir.construct import Fresh
from opkiln.ir.expressions import Expr, Var
from opkiln.ir.facts import Facts
from opkiln.ir.program import Program, Tensor
from opkiln.schedule.buffers import Buffer, Buffers, Home
from opkiln.spec.dtypes import DType


@dataclass
class Context:
    """`derived` are sizes that passes made up, each in terms of earlier ones."""

    program: Program
    facts: Facts
    fresh: Fresh
    tensors: dict[str, Tensor]
    spreads: bool = False  # the plan for a few long rows
    buffers: Buffers = field(default_factory=dict)
    derived: dict[Var, Expr] = field(default_factory=dict)
    short_loops: set[Var] = field(default_factory=set)
    part_counts: set[Expr] = field(default_factory=set)  # of the reductions that are split

    @staticmethod
    def of(program: Program) -> "Context":
        return Context(program, Facts.of(program), Fresh(program.names), dict(program.tensors))

    @property
    def results(self) -> set[str]:
        """The tensors that the caller receives."""
        signature = self.program.signature
        return {port.name for port in signature.outputs} | (self.tensors.keys() & set(signature.sizes))

    def derive(self, hint: str, value: Expr) -> Var:
        var = self.fresh.var(hint, value.dtype)
        self.derived[var] = value
        self.facts = self.facts.with_symbols(var)
        return var

    def new_tensor(self, hint: str, dtype: DType, shape: tuple[Expr, ...]) -> Tensor:
        tensor = Tensor(self.fresh.name(hint), dtype, shape)
        self.tensors[tensor.name] = tensor
        return tensor

    def new_private(self, hint: str, dtype: DType, shape: tuple[Expr, ...]) -> Buffer:
        buffer = Buffer(self.fresh.name(hint), dtype, shape, Home.PRIVATE)
        self.buffers[buffer.name] = buffer
        return buffer
