"""A graph after checking. Nested graphs are flattened, and every value is made once and never changes.

Expressions here use only the sizes and attrs of the graph's own signature.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

from opkiln.ir.expressions import Expr, Var
from opkiln.ir.program import Choice, Op, Program, Requirement, Signature, Tensor
from opkiln.ir.schedule import Schedule
from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType
from opkiln.target.devices import Device


@dataclass(frozen=True)
class Value:
    """An input or a constant under its own name, or a node's output as `node/port`.

    `tensor` has the stored shape, which starts with `BATCH_SIZE` if the value has the graph's `...`.
    With a blocked `format`, `logical_shape` is the NCHW shape.
    """

    tensor: Tensor
    format: str = "ND"
    logical_shape: tuple[Expr, ...] | None = None


@dataclass(frozen=True, eq=False)
class Constant:
    """`array` has its value's dtype and shape, and may be mapped from `file`."""

    array: Any = field(repr=False)
    file: Path | None = None
    key: str | None = None


@dataclass(frozen=True)
class Callee:
    """One variant of a graph."""

    op: "GraphOp" = field(repr=False)
    number: int


@dataclass(frozen=True)
class Control:
    """A branch between two callees, or a loop of one. `condition` is an input port.

    `carry` has the output that each input takes in a loop's next step. `attrs` names the callees' attr for
    each of the first attrs of the call.
    """

    callees: tuple[Callee, ...]
    condition: str
    carry: Mapping[str, str]
    attrs: tuple[str, ...]

    @property
    def summary(self) -> str:
        first, *other = (callee.op.signature.name for callee in self.callees)
        carried = ", ".join(f"{port} = {output}" for port, output in self.carry.items())
        return f"Runs {first} or {other[0]}." if other else f"Runs {first} while {self.condition}: {carried}."


@dataclass(frozen=True)
class Call:
    """A program applied to values.

    `inputs` and `outputs` map ports to values; an omitted optional input is absent. An output that `updates`
    a port is a new value in the memory of the old one, which nothing reads afterwards.

    `arguments` gives each of the program's attrs, and each size but `Batch`; an `at_most` size is given as
    the graph's own `at_most` size. `batch` is the shape of the program's `...`, and may start with the
    graph's. An input broadcasts against it: it may lack leading axes, or have the constant 1 for one.
    """

    program: Program
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    arguments: Mapping[Var, Expr]
    batch: tuple[Expr, ...] = ()
    control: Control | None = None

    @property
    def updates(self) -> dict[str, str]:
        """Each new value that takes the place of an old one, with that one."""
        ports = self.program.signature.outputs
        return {self.outputs[port.name]: self.inputs[port.updates] for port in ports if port.updates}

    @property
    def has_effects(self) -> bool:
        return any(body.effects for body in self.program.passthrough)


class Scheme(StrEnum):
    NONE = "none"
    SPLIT_BY_BATCH = "split_by_batch"
    SPLIT_BY_LENGTH = "split_by_length"
    SHARD = "shard"
    SHARD_BY_NUMBER = "shard_by_number"


@dataclass(frozen=True)
class Parallel:
    """`key` and `length` are ports of the node: those that the values named in the spec are wired to."""

    scheme: Scheme
    location: Location
    parts: int | None = None
    key: str | None = None
    length: str | None = None


class Role(StrEnum):
    OP = "op"
    VIEW = "view"
    CONVERSION = "conversion"  # between formats; its ports are `x` and `y`


@dataclass(frozen=True)
class Node:
    """A node of a nested graph is named `outer/inner`, and inherits the outer node's annotations.

    `after` names the nodes of its control edges. `devices` is empty for `any`, one requirement, or several
    in order of preference.
    """

    name: str
    op: str
    call: Call
    location: Location
    role: Role = Role.OP
    after: tuple[str, ...] = ()
    devices: tuple[Device, ...] = ()
    device_location: Location | None = None
    parallel: Parallel | None = None
    host: str | None = None
    component: tuple[str, ...] = ()

    @property
    def is_test(self) -> bool:
        """Whether it stands for a nested graph's `requires`, or for a requirement on an `at_most` size."""
        return self.role is Role.VIEW and bool(self.call.program.requirements)


@dataclass(frozen=True)
class Graph:
    """One combination of dtypes and choices. `nodes` are in an order that respects every edge.

    `outputs` maps each output port, hidden ones too, to any value: two may name the same one, or an input.
    `requirements` are the graph's own, on the values of inputs. `notes` say what passes have done to it.
    `schedules` are as a program's, for each kernel by its `Launch.key`.
    """

    signature: Signature
    types: Mapping[str, DType]
    choices: Mapping[str, Choice]
    values: Mapping[str, Value]
    constants: Mapping[str, Constant]
    nodes: tuple[Node, ...]
    outputs: Mapping[str, str]
    requirements: tuple[Requirement, ...] = ()
    notes: tuple[str, ...] = ()
    schedules: Mapping[str, Mapping[str, Schedule]] = field(default_factory=dict)


@dataclass(frozen=True)
class GraphOp(Op):
    """Each of `programs` is the graph beside it with its live nodes inlined, for the reference evaluator.

    It has no statements if some node has no `compute`. `ops` are those that nodes use, by name, with the ops
    that their `gradient` keys name. `files` are all that was read to make it: weights, and other specs.
    """

    graphs: tuple[Graph, ...] = ()
    ops: Mapping[str, Op] = field(default_factory=dict, repr=False)
    files: tuple[Path, ...] = ()

    @property
    def callees(self) -> dict[str, "GraphOp"]:
        """The graphs that run under `if` or `while`, at any depth."""
        controls = (node.call.control for graph in self.graphs for node in graph.nodes)
        own = {each.op.signature.name: each.op for c in controls if c for each in c.callees}
        return own | {name: op for callee in own.values() for name, op in callee.callees.items()}
