"""The result of planning one graph: the kernels that run, in order, and the memory that they use."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from opkiln.graph.model import Call, Graph, Parallel
from opkiln.ir.expressions import Expr
from opkiln.ir.meaning import meaning
from opkiln.spec.dtypes import DType
from opkiln.target.devices import HOST, Device, DeviceKind
from opkiln.target.isa import GENERIC, InstructionSet


@dataclass(frozen=True)
class Options:
    """`devices` are the kinds being built for. `place` has `(component or node, device)` pairs.

    Integer weights are packed for the instructions of `isa`.
    """

    devices: tuple[DeviceKind, ...] = (DeviceKind.CPU,)
    place: tuple[tuple[str, Device], ...] = ()
    fuse: bool = True
    isa: InstructionSet = GENERIC


class Home(StrEnum):
    PORT = "port"
    WEIGHTS = "weights"
    ARENA = "arena"


@dataclass(frozen=True)
class Buffer:
    """`place` is the position of a port in the call, or of a slot in the plan. Weights have none.

    A buffer that `is_splat` stores one element, which stands for an omitted input. One that `is_late` has an
    open size behind its shape, and gets its memory during the run.
    """

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    device: Device
    home: Home
    place: int | None = None
    is_splat: bool = False
    is_late: bool = False


@dataclass(frozen=True)
class Slot:
    """A range of a device's arena, as long as the largest of the buffers that share it.

    One of late buffers lies outside the arena, and grows as they need.
    """

    device: Device
    buffers: tuple[str, ...]


@dataclass(frozen=True)
class Launch:
    """One kernel call, on buffers. Launches with the same `kernel` share its code.

    `nodes` are those whose work it does; a view or a cheap map can be part of several launches.
    A fused kernel sees its buffers without their axes of constant length 1.
    """

    call: Call
    kernel: str
    device: Device
    nodes: tuple[str, ...]
    parallel: Parallel | None = None
    notes: tuple[str, ...] = ()

    @property
    def key(self) -> str:
        """Names the kernel by what it computes, so that no comment, hint or schedule changes it."""
        return f"{self.call.program.signature.name}_{meaning(self.call.program)[:6]}"

    @property
    def is_fused(self) -> bool:
        """Whether the kernel was made for this graph, or is an op's own."""
        return self.call.program.guards is not None


@dataclass(frozen=True)
class Transfer:
    """A copy from one device to another."""

    source: str
    target: str


@dataclass(frozen=True)
class GraphPlan:
    """`graph` is simplified, and `placement` has the device of each of its nodes.

    Ports are on the `home` device. Each launch's workspaces follow the slots, at the end of its arena.
    """

    graph: Graph
    placement: Mapping[str, Device]
    steps: tuple[Launch | Transfer, ...]
    buffers: Mapping[str, Buffer]
    slots: tuple[Slot, ...]
    weights: Mapping[str, Any] = field(default_factory=dict, repr=False)
    home: Device = HOST
