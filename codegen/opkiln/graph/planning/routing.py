"""Where each tensor lives, and the steps that bring it to the device that needs it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy

from opkiln.graph.counts import capacities, counts_in, open_sizes
from opkiln.graph.inline import copy_statement, default_of, omitted_tensor
from opkiln.graph.model import Graph, Node
from opkiln.graph.plan import Buffer, Home, Launch, Transfer
from opkiln.graph.planning.canonical import SharedPrograms, group_call, kernel_name
from opkiln.graph.planning.gather import Gatherer, squeezed
from opkiln.graph.planning.groups import Group
from opkiln.graph.planning.region import Region
from opkiln.ir.expressions import Cast, Const
from opkiln.ir.program import Tensor
from opkiln.ir.statements import Source
from opkiln.reference import storage_dtype
from opkiln.target.devices import HOST, Device

_MAX_OPS_IN_NAME = 4


@dataclass
class Router:
    """Collects a plan's steps. Arena buffers have no slot yet."""

    graph: Graph
    home: Device
    gatherer: Gatherer
    steps: list[Launch | Transfer] = field(default_factory=list)
    buffers: dict[str, Buffer] = field(default_factory=dict)
    weights: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        graph, signature = self.graph, self.graph.signature
        self._ops = {node.name: node.op for node in graph.nodes}
        self._counts = capacities(signature).keys() - open_sizes(signature)
        self._programs = SharedPrograms()
        self._copies: dict[str, dict[Device, str]] = {}  # by tensor: its buffer on each device
        self._ports: dict[str, str] = {}  # by output: its buffer
        self._destinations: dict[str, str] = {}  # by value: the output that it can be made in
        for place, port in enumerate((*signature.inputs, *signature.outputs)):
            if port.updates:
                self._ports[port.name] = self._ports[port.updates]
                continue
            is_input = place < len(signature.inputs)
            tensor = graph.values[port.name if is_input else graph.outputs[port.name]].tensor
            buffer = self._ports[port.name] = self._new(port.name, tensor, self.home, Home.PORT, place)
            if is_input:
                self._copies[port.name] = {self.home: buffer}
            else:
                self._destinations.setdefault(tensor.name, buffer)

    def add_group(self, group: Group, region: Region, device: Device) -> None:
        buffers = {}
        for name in sorted(group.reads - group.writes):
            buffers[name] = self._read(self._tensor(name, region), device, region.constants.get(name))
        for name in sorted(group.outputs):
            buffers[name] = self._write(self._tensor(name, region), device)
        self._launch(group, region, buffers, device if group.statements or group.tests else HOST)

    def add_node(self, node: Node, device: Device) -> None:
        """As a call of its op's own kernel."""
        call, values = node.call, self.graph.values
        updated = {port.updates: port.name for port in call.program.signature.outputs if port.updates}
        inputs = {}
        for port in call.program.signature.inputs:
            value = call.inputs.get(port.name)
            if value is None:
                inputs[port.name] = self._splat(node, port.name, device)
                continue
            constant = self.graph.constants.get(value)
            buffer = self._read(values[value].tensor, device, constant and constant.array)
            # A kernel's written tensors overlap no others.
            is_shared = port.name not in updated and value in call.updates.values()
            inputs[port.name] = self._packed_copy(buffer) if is_shared else buffer
        outputs = {}
        for port in call.program.signature.outputs:
            tensor = values[call.outputs[port.name]].tensor
            outputs[port.name] = inputs[port.updates] if port.updates else self._write(tensor, device)
            self._copies[tensor.name] = {device: outputs[port.name]}
        parallel = node.parallel if device == HOST else None
        scheme = (
            [parallel.scheme, parallel.parts, parallel.key, parallel.length, bool(call.batch)]
            if parallel
            else []
        )
        call = replace(call, inputs=inputs, outputs=outputs)
        self.steps.append(Launch(call, kernel_name(call.program, *scheme), device, (node.name,), parallel))

    def finish(self) -> None:
        """Fills the outputs that no node has made in place. Those that update an input come last."""
        for port in sorted(self.graph.signature.outputs, key=lambda port: bool(port.updates)):
            value = self.graph.outputs[port.name]
            constant = self.graph.constants.get(value)
            source = self._read(self.graph.values[value].tensor, self.home, constant and constant.array)
            if source != self._ports[port.name]:
                self._copy(source, self._ports[port.name])

    def _tensor(self, name: str, region: Region) -> Tensor:
        """A value that leaves its region keeps its axes of length 1, which its other readers expect."""
        value = self.graph.values.get(name)
        is_shared = name in region.results or name not in region.nodes
        return value.tensor if value and is_shared else region.tensors[name]

    def _new(self, name: str, tensor: Tensor, device: Device, home: Home, place: int | None = None) -> str:
        while name in self.buffers:
            name = f"{name}@{device}" if "@" not in name else f"{name}'"
        is_late = home is not Home.WEIGHTS and self.graph.signature.is_late(*tensor.shape)
        self.buffers[name] = Buffer(name, tensor.dtype, tensor.shape, device, home, place, is_late=is_late)
        return name

    def _write(self, tensor: Tensor, device: Device) -> str:
        port = self._destinations.get(tensor.name) if device == self.home else None
        buffer = port or self._new(tensor.name, tensor, device, Home.ARENA)
        self._copies[tensor.name] = {device: buffer}
        return buffer

    def _read(self, tensor: Tensor, device: Device, array: Any) -> str:
        """`array` is None, unless the tensor is a constant."""
        copies = self._copies.setdefault(tensor.name, {})
        if device in copies:
            return copies[device]
        if array is not None:
            copies[device] = self._new(tensor.name, tensor, device, Home.WEIGHTS)
            self.weights[copies[device]] = array
            return copies[device]
        # Accelerators reach each other through the host.
        source = next(iter(copies.values())) if device == HOST else self._read(tensor, HOST, None)
        if self.buffers[source].home is Home.PORT:
            source = self._packed_copy(source)
        copies[device] = self._like(source, tensor.name, device)
        self.steps.append(Transfer(source, copies[device]))
        return copies[device]

    def _like(self, buffer: str, name: str, device: Device) -> str:
        old = self.buffers[buffer]
        return self._new(name, Tensor(name, old.dtype, old.shape), device, Home.ARENA)

    def _splat(self, node: Node, port: str, device: Device) -> str:
        tensor, default = omitted_tensor(node.call, port), default_of(node.call.program, port)
        name = self._new(f"{node.name}/{port}", tensor, device, Home.WEIGHTS)
        self.buffers[name] = replace(self.buffers[name], is_splat=True)
        number = default.value if isinstance(default, Cast) else default
        assert isinstance(number, Const)
        self.weights[name] = numpy.array(number.value).astype(storage_dtype(tensor.dtype))
        return name

    def _is_packed(self, buffer: Buffer) -> bool:
        """Strides are those of the capacity, so a count on any axis but the first leaves gaps."""
        return buffer.home is not Home.PORT and not counts_in(buffer.shape[1:], self._counts)

    def _packed_copy(self, source: str) -> str:
        target = self._like(source, source, self.buffers[source].device)
        self._copy(source, target)
        return target

    def _copy(self, source: str, target: str) -> None:
        buffer = self.buffers[target]
        region = self.gatherer.empty_region({"y"})
        for name in ("x", "y"):
            region.tensors[name] = squeezed(Tensor(name, buffer.dtype, buffer.shape))
        text = Source("y = x", self.graph.signature.location)
        copy = copy_statement(region.tensors["y"], "x", self.gatherer.fresh, text)
        self._launch(Group([copy], writes={"y"}), region, {"x": source, "y": target}, buffer.device)

    def _launch(self, group: Group, region: Region, buffers: Mapping[str, str], device: Device) -> None:
        ops = list(dict.fromkeys(self._ops[node] for node in group.nodes if node in self._ops))
        name = "_".join(ops[:_MAX_OPS_IN_NAME]) or ("copy" if group.statements else "requires")
        packed = {tensor for tensor, buffer in buffers.items() if self._is_packed(self.buffers[buffer])}
        call = self._programs.call(group_call(name, group, region, buffers, packed))
        notes = tuple(
            dict.fromkeys(note for made in sorted(group.writes) for note in region.notes.get(made, ()))
        )
        nodes = tuple(node for node in group.nodes if node in self._ops)
        self.steps.append(Launch(call, kernel_name(call.program), device, nodes, notes=notes))
