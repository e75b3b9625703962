"""Placing the nodes that may run anywhere, so that few values cross between devices.

Each such node starts where most of its inputs are. Then single nodes, and whole regions of them, move
wherever that saves a copy.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from opkiln.graph.model import Graph, Node
from opkiln.graph.placement.candidates import has_body
from opkiln.target.devices import Device

_MAX_ROUNDS = 4


def follow_neighbours(
    graph: Graph, fixed: Mapping[str, Device], free: Mapping[str, Sequence[Device]], home: Device
) -> dict[str, Device]:
    """`free` has the devices that each node not in `fixed` can run on, best first."""
    layout = _Layout(graph, home)
    for node in graph.nodes:
        layout.add(node, fixed.get(node.name) or layout.beside_inputs(node, free[node.name][0]))
    in_use = list(dict.fromkeys([home, *layout.devices.values()]))
    movable = [node for node in graph.nodes if node.name in free]
    for _ in range(_MAX_ROUNDS if len(in_use) > 1 else 0):
        groups = [*layout.regions(movable), *([node] for node in reversed(movable))]
        if not sum(layout.move_if_better(group, device) for group in groups for device in in_use):
            break
    return layout.devices


class _Layout:
    """A value is copied once to each further device that uses it. Constants are everywhere already."""

    def __init__(self, graph: Graph, home: Device) -> None:
        self.devices: dict[str, Device] = {}
        self._constants = graph.constants
        self._made_on = {port.name: home for port in graph.signature.inputs}
        self._uses: defaultdict[str, Counter[Device]] = defaultdict(Counter)
        for value in (*self._made_on, *graph.outputs.values()):
            self._uses[value][home] += 1

    def add(self, node: Node, device: Device) -> None:
        self.devices[node.name] = device
        self._made_on.update(dict.fromkeys(node.call.outputs.values(), device))
        for value in self._touched(node):
            self._uses[value][device] += 1

    def beside_inputs(self, node: Node, default: Device) -> Device:
        votes = Counter(self._made_on[value] for value in node.call.inputs.values() if value in self._made_on)
        able = [device for device in votes if has_body(node.call.program, device.kind)]
        return max([default, *able], key=lambda device: votes[device])

    def regions(self, nodes: Sequence[Node]) -> Iterator[list[Node]]:
        """The groups of `nodes` that are on one device and joined by values."""
        sharers: defaultdict[tuple[str, Device], list[Node]] = defaultdict(list)
        for node in nodes:
            for value in self._touched(node):
                sharers[value, self.devices[node.name]].append(node)
        seen: set[str] = set()
        for start in nodes:
            region, pending = [], [start]
            while pending:
                node = pending.pop()
                if node.name not in seen:
                    seen.add(node.name)
                    region.append(node)
                    for value in self._touched(node):
                        pending += sharers.pop((value, self.devices[node.name]), ())
            if len(region) > 1:
                yield region

    def move_if_better(self, nodes: Sequence[Node], device: Device) -> bool:
        old = [self.devices[node.name] for node in nodes]
        if set(old) == {device} or not all(has_body(node.call.program, device.kind) for node in nodes):
            return False
        values = {value for node in nodes for value in self._touched(node)}
        before = self._copies(values)
        self._move(nodes, [device] * len(nodes))
        if self._copies(values) < before:
            return True
        self._move(nodes, old)
        return False

    def _move(self, nodes: Sequence[Node], devices: Sequence[Device]) -> None:
        for node, device in zip(nodes, devices, strict=True):
            for value in self._touched(node):
                self._uses[value][self.devices[node.name]] -= 1
            self.add(node, device)

    def _copies(self, values: set[str]) -> int:
        return sum(len(+self._uses[value]) - 1 for value in values)

    def _touched(self, node: Node) -> list[str]:
        values = (*node.call.inputs.values(), *node.call.outputs.values())
        return [value for value in values if value not in self._constants]
