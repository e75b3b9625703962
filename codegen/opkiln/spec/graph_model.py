"""A graph as its file states it. The rules of `model.py` for unreadable entries hold here too."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from opkiln.spec.diagnostics import Location
from opkiln.spec.model import Entry, Named, OpSpec, Text, Value

# A literal, or an expression or a name.
Setting: TypeAlias = Value[bool | int | float] | Text


@dataclass(frozen=True)
class ConstantSpec(Named):
    """It has a `value`, a scalar or rectangular lists, or else a `file`. Unreadable, it has no `type`."""

    type: Text | None = None
    value: Value[Any] | None = None
    file: Text | None = None
    key: Text | None = None
    format: Text | None = None


@dataclass(frozen=True)
class ParallelSpec:
    location: Location = field(compare=False, repr=False)
    scheme: str
    parts: int | None = None
    key: Text | None = None
    length: Text | None = None


@dataclass(frozen=True)
class NodeSpec(Named):
    """Unreadable, it has no `op`. An attr that is written as null is left out."""

    op: Text | None = None
    inputs: tuple[Entry[Text | tuple[Text, ...]], ...] = ()
    attrs: tuple[Entry[Setting | tuple[Setting, ...]], ...] = ()
    after: tuple[Text, ...] = ()
    device: Value[tuple[Text, ...]] | None = None
    parallel: ParallelSpec | None = None
    host: str | None = None
    component: tuple[str, ...] = ()
    condition: Text | None = None  # `if`
    otherwise: Text | None = None  # `else`
    repeated_while: Text | None = None
    carry: tuple[Entry[Text], ...] = ()
    shapes: tuple[Entry[Setting | tuple[Setting, ...]], ...] = ()


@dataclass(frozen=True)
class GraphSpec(OpSpec):
    """One `graph:` document. Its `outputs` have no type; `sources` has the value that each one names."""

    constants: tuple[ConstantSpec, ...] = ()
    nodes: tuple[NodeSpec, ...] = ()
    sources: tuple[Text | None, ...] = ()

    @property
    def is_graph(self) -> bool:
        return True
