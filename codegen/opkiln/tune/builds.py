"""Building candidates. Several go into one package, so that every core compiles and they share one link."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import TypeVar

from opkiln.build.api import load_ops
from opkiln.build.options import Planning
from opkiln.errors import BuildError
from opkiln.graph.model import Graph, GraphOp
from opkiln.ir.program import Op, Program
from opkiln.spec.diagnostics import SpecError
from opkiln.target.isa import InstructionSet

Part = TypeVar("Part", Op, Program, Graph)


@dataclass(frozen=True)
class Built:
    """`program` has the name under which `package` holds it."""

    package: ModuleType
    program: Program


@dataclass(frozen=True)
class Builder:
    """For ops whose variant at `number` is to run."""

    number: int
    planning: Planning
    isa: InstructionSet

    def build(self, ops: Sequence[Op]) -> list[Built | Exception]:
        """One that fails costs the others only a second link, since their objects are in the cache."""
        try:
            return list(self._together(ops)) if ops else []
        except (BuildError, SpecError) as error:
            return [error] if len(ops) == 1 else [each for op in ops for each in self.build([op])]

    def _together(self, ops: Sequence[Op]) -> list[Built]:
        planning, label = self.planning, ops[0].programs[self.number].label
        entrants = [self._narrowed(op, f"candidate{position}") for position, op in enumerate(ops)]
        try:
            package = load_ops(
                entrants,
                devices=planning.kinds,
                isa=self.isa.name,
                place={name: str(device) for name, device in planning.place},
                fuse=planning.fuse,
            )
        except ImportError as error:  # such as an instruction set that this CPU lacks
            raise BuildError(str(error)) from error
        return [Built(package, p) for op in entrants for p in op.programs if p.label == label]

    def _narrowed(self, op: Op, name: str) -> Op:
        """Renamed, and without the dtypes that are not being tuned."""
        types = op.programs[self.number].types

        def own(part: Part) -> Part:
            only = {variable: (dtype,) for variable, dtype in types.items()}
            return replace(part, signature=replace(part.signature, name=name, types=only))

        op = own(op)
        op = replace(op, programs=tuple(own(p) for p in op.programs if p.types == types), gradient=None)
        if isinstance(op, GraphOp):
            return replace(op, graphs=tuple(own(graph) for graph in op.graphs if graph.types == types))
        return op
