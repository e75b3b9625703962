"""An op as its file states it. Shapes, expressions and bodies are still text, and no name is resolved.

A document with mistakes still yields an `OpSpec`, so that later checks can report theirs in the same run.
An entry that could not be read keeps its name and has None as its payload. Its mistake is already among
`SpecSet.diagnostics`: count the name as declared, and say nothing more about it.

Equality ignores locations.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeAlias, TypeVar

from opkiln.spec.diagnostics import Diagnostic, Location
from opkiln.spec.dtypes import DType
from opkiln.spec.text import Text

__all__ = [
    "AttrSpec",
    "AttrType",
    "Autocast",
    "DimSpec",
    "Document",
    "Entry",
    "ExampleSpec",
    "OpSpec",
    "PassthroughSpec",
    "SpecSet",
    "TensorSpec",
    "Text",
    "TypeSpec",
    "Value",
]

T = TypeVar("T", covariant=True)

AttrType: TypeAlias = Literal["int", "float", "bool"]
Autocast: TypeAlias = Literal["lower", "widest", "float32", "none"]
Document: TypeAlias = Mapping[str, Any]


@dataclass(frozen=True)
class Value(Generic[T]):
    """Data that YAML itself parsed, as opposed to `Text`."""

    value: T
    location: Location = field(compare=False, repr=False)


@dataclass(frozen=True)
class Entry(Generic[T]):
    """One `name: value` pair. `location` is the value's."""

    name: Text
    value: T
    location: Location = field(compare=False, repr=False)


@dataclass(frozen=True)
class Named:
    """`name` is an ASCII identifier, unique within its section, unless a diagnostic says otherwise."""

    name: Text

    @property
    def location(self) -> Location:
        return self.name.location


@dataclass(frozen=True)
class TypeSpec(Named):
    """`dtypes` holds those that could be read, without repeats, and is None if there are none."""

    dtypes: tuple[DType, ...] | None


@dataclass(frozen=True)
class AttrSpec(Named):
    """A run-time scalar has a `type`, a compiled-in one has `choices`, and an unreadable one has neither.

    A `Value` default is already of the attr's type; a `Text` default is an expression. `choices` are all
    names or all numbers, without repeats, and the first is the default.
    """

    type: AttrType | None = None
    default: Value[bool | int | float] | Text | None = None
    choices: tuple[Value[str | int | float], ...] | None = None
    doc: str = ""


@dataclass(frozen=True)
class TensorSpec(Named):
    """An input, workspace or output. With neither `type` nor `updates`, it is unreadable.

    Only inputs have a `default`, only outputs `updates`, and only workspaces `materialize`.
    """

    type: Text | None = None
    updates: Text | None = None
    default: Value[bool | int | float] | None = None
    format: Text | None = None
    materialize: bool = True
    doc: str = ""


@dataclass(frozen=True)
class DimSpec(Named):
    """`value` is the size, or with `at_most` its bound. A YAML integer arrives as its decimal text.

    A graph's open size has no `value`, and is read from its `source`.
    """

    value: Text | None = None
    at_most: bool = False
    source: Text | None = None


@dataclass(frozen=True)
class PassthroughSpec:
    """`threads` and `block` hold one size expression per launch axis."""

    location: Location = field(compare=False, repr=False)
    language: Text
    function: Text
    logical_type: Text | None = None
    isa: Text | None = None
    preamble: Text | None = None
    libraries: tuple[Text, ...] = ()
    threads: tuple[Text, ...] = ()
    block: tuple[Text, ...] = ()
    effects: bool = False


@dataclass(frozen=True)
class ExampleSpec:
    """Arrays are scalars or rectangular nested lists. `batch` is `sizes["..."]`, which `sizes` leaves out.

    A range's bounds are expressions or finite numbers, which arrive as their Python text.
    """

    location: Location = field(compare=False, repr=False)
    attrs: tuple[Entry[bool | int | float | str], ...] = ()
    types: tuple[Entry[DType], ...] = ()
    inputs: tuple[Entry[Any], ...] = ()
    outputs: tuple[Entry[Any], ...] = ()
    sizes: tuple[Entry[int], ...] = ()
    batch: Value[tuple[int, ...]] | None = None
    ranges: tuple[Entry[tuple[Text, Text]], ...] = ()
    doc: str = ""


@dataclass(frozen=True)
class OpSpec(Named):
    """One `op:` document. Without a diagnostic, it has an output and a `compute` or a passthrough.

    `unreadable` names the top-level keys whose content was lost, in whole or in part, without a name left
    behind: `inputs` given as a list, a `compute` without `|`, a dropped requirement, passthrough or example.
    With a declaring section among them, a name that looks undeclared may have been declared there.

    `documents` are plain data: its own, then those that it needs from the same set.
    """

    doc: str = ""
    types: tuple[TypeSpec, ...] = ()
    attrs: tuple[AttrSpec, ...] = ()
    inputs: tuple[TensorSpec, ...] = ()
    workspaces: tuple[TensorSpec, ...] = ()
    outputs: tuple[TensorSpec, ...] = ()
    dims: tuple[DimSpec, ...] = ()
    requires: tuple[Text, ...] = ()
    compute: Text | None = None
    passthrough: tuple[PassthroughSpec, ...] = ()
    examples: tuple[ExampleSpec, ...] = ()
    gradient: Text | None = None
    unreadable: frozenset[str] = frozenset()
    autocast: Autocast | None = None
    is_private: bool = False
    documents: tuple[Document, ...] = field(default=(), compare=False, repr=False)

    @property
    def is_graph(self) -> bool:
        return False


@dataclass(frozen=True)
class SpecSet:
    """Every op and graph, in file order, and every mistake. Build nothing unless `diagnostics` is empty."""

    ops: tuple[OpSpec, ...]
    diagnostics: tuple[Diagnostic, ...]
