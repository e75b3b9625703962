"""A run of nodes on one device, as a single list of statements."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from opkiln.ir.checks import Guard, can_fail
from opkiln.ir.construct import integer
from opkiln.ir.expressions import Expr
from opkiln.ir.program import Requirement, Tensor
from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import loads, tensors_read, tensors_written
from opkiln.passes.context import Context
from opkiln.spec.dtypes import DType

Statement = Define | Loop


@dataclass(frozen=True)
class Test:
    """A node's requirement on values."""

    requirement: Requirement
    node: str

    @property
    def reads(self) -> set[str]:
        return {load.tensor for load in loads(self.requirement.condition)}


@dataclass
class Region:
    """No tensor here has an axis of constant length 1. `results` are what later nodes or the caller read.

    By tensor: `nodes` are those that help to make it, `makers` the op that does, `hints` the name of a
    kernel's port for it, and `notes` what `explain` says about it. `guards` has the node of each test on
    sizes.
    """

    context: Context
    results: set[str]
    statements: list[Statement] = field(default_factory=list)
    constants: dict[str, Any] = field(default_factory=dict)
    tests: list[Test] = field(default_factory=list)
    guards: dict[Guard, str] = field(default_factory=dict)
    nodes: dict[str, tuple[str, ...]] = field(default_factory=dict)
    makers: dict[str, str] = field(default_factory=dict)
    hints: dict[str, str] = field(default_factory=dict)
    notes: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def tensors(self) -> dict[str, Tensor]:
        return self.context.tensors

    @property
    def kept(self) -> set[str]:
        """The tensors that must exist, as they were declared."""
        return self.results.union(*(test.reads for test in self.tests))

    def new_tensor(self, hint: str, dtype: DType, shape: Iterable[Expr], serving: str) -> Tensor:
        """A step on the way to the tensor `serving`."""
        tensor = self.context.new_tensor(hint, dtype, tuple(shape))
        self.nodes[tensor.name] = self.nodes[serving]
        return tensor

    def new_constant(self, hint: str, dtype: DType, array: Any) -> Tensor:
        """Without the array's axes of length 1."""
        array = array.squeeze()
        tensor = self.context.new_tensor(hint, dtype, tuple(map(integer, array.shape)))
        self.constants[tensor.name] = array
        return tensor

    def note(self, tensor: str, text: str) -> None:
        self.notes[tensor] = (*self.notes.get(tensor, ()), text)


def live_statements(statements: Sequence[Statement], wanted: set[str]) -> list[Statement]:
    """One that can fail stays though nothing reads it, as it does in its op's own kernel."""
    needed, live = set(wanted), []
    for statement in reversed(statements):
        if not needed.isdisjoint(tensors_written(statement)) or can_fail(statement):
            needed |= tensors_read(statement)
            live.append(statement)
    return live[::-1]
