"""In-place updates: which version of a value each reader sees, and whether the edges decide that."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from opkiln.frontend.mistakes import Reporter
from opkiln.graph.reading.wiring import Wire, WiredNode, Wiring, output_key
from opkiln.spec.graph_model import GraphSpec

Access = tuple[WiredNode, Wire]


@dataclass(frozen=True)
class Versions:
    """Each wire has the key of the version that it sees. `updated` has the last one of each updated input."""

    nodes: Sequence[WiredNode]
    results: Mapping[str, Wire]
    updated: Mapping[str, str]


def resolve_updates(
    spec: GraphSpec, wiring: Wiring, nodes: Sequence[WiredNode], reporter: Reporter
) -> Versions:
    """`nodes` are in order."""
    if not any(node.updates for node in nodes):
        return Versions(nodes, wiring.results, {})
    tracker = _Tracker(spec, reporter, checks_order=wiring.has_all_edges)
    nodes = [tracker.run(node) for node in nodes]
    results = {name: tracker.latest(wire) for name, wire in wiring.results.items()}
    inputs = (tensor.name.value for tensor in spec.inputs)
    return Versions(nodes, results, {name: tracker.newest[name] for name in inputs if name in tracker.newest})


class _Tracker:
    """The versions of a value share one memory, which is known by the key of the first."""

    def __init__(self, spec: GraphSpec, reporter: Reporter, *, checks_order: bool) -> None:
        self.reporter = reporter
        self.checks_order = checks_order
        self.memory: dict[str, str] = {}
        self.newest: dict[str, str] = {}
        self.updater: dict[str, Access] = {}
        self.readers: defaultdict[str, list[Access]] = defaultdict(list)  # since the last update
        self.numbers: dict[str, int] = {}
        self.ancestors: dict[str, int] = {}  # a bit for each node's number
        self.sources = {entry.name.value: entry.name.value for entry in (*spec.inputs, *spec.constants)}
        self.fixed = {constant.name.value: "is a constant" for constant in spec.constants}
        self.fixed |= {each.name.value: "is an optional input" for each in spec.inputs if each.default}

    def latest(self, wire: Wire) -> Wire:
        return replace(wire, key=self.newest.get(self._memory_of(wire), wire.key))

    def run(self, node: WiredNode) -> WiredNode:
        self._place(node)
        inputs = {port: self.latest(wire) for port, wire in node.inputs.items()}
        for port, wire in inputs.items():
            if port not in node.updates:
                self._check_after(self.updater.get(self._memory_of(wire)), (node, wire), "reads")
                self.readers[self._memory_of(wire)].append((node, wire))
        is_sound = [self._update(node, inputs[port], output) for port, output in node.updates.items()]
        if node.op is None and node.settings and not node.size and str(node.spec.op) != "concat":
            self._note_view(node, inputs["x"])
        return replace(node, inputs=inputs, settings=node.settings if all(is_sound) else None)

    def _memory_of(self, wire: Wire) -> str:
        return self.memory.get(wire.key, wire.key)

    def _place(self, node: WiredNode) -> None:
        self.numbers[node.name] = len(self.numbers)
        bits = 1 << self.numbers[node.name]
        for wire in node.edges:
            bits |= self.ancestors[str(wire.producer)]
        self.ancestors[node.name] = bits

    def _note_view(self, node: WiredNode, wire: Wire) -> None:
        """A view is a value of its own, so an update of it would not reach what the caller can see."""
        key, source = output_key(node.name, "y"), self.sources.get(self._memory_of(wire))
        if source is not None:
            self.sources[key], self.fixed[key] = source, f"is a view of `{source}`"
        if str(node.spec.op) == "broadcast":
            self.fixed[key] = "is a broadcast value"
        elif wire.key in self.fixed:
            self.fixed.setdefault(key, self.fixed[wire.key])

    def _update(self, node: WiredNode, wire: Wire, output: str) -> bool:
        memory, location = self._memory_of(wire), wire.text.location
        earlier = self.updater.get(memory)
        if memory in self.fixed:
            message = f"`{node.name}` updates `{wire.text}` in place, but that {self.fixed[memory]}"
            fix = "update a required input of the graph, or the result of an op"
            self.reporter.report(location, message, fix)
            return False
        if earlier and earlier[0] is node:
            message = f"`{node.name}` updates `{wire.text}` through two of its ports"
            self.reporter.report(location, message, "give each updated port a value of its own")
            return False
        self._check_after(earlier, (node, wire), "updates")
        for reader in self.readers.pop(memory, []):
            if not self._follows(node, reader[0]):
                self._report_unordered((node, wire), reader, "reads")
        key = output_key(node.name, output)
        self.memory[key], self.newest[memory], self.updater[memory] = memory, key, (node, wire)
        return True

    def _follows(self, node: WiredNode, earlier: WiredNode) -> bool:
        return not self.checks_order or bool(self.ancestors[node.name] >> self.numbers[earlier.name] & 1)

    def _check_after(self, update: Access | None, access: Access, verb: str) -> None:
        if update and not self._follows(access[0], update[0]):
            self._report_unordered(update, access, verb)

    def _report_unordered(self, update: Access, access: Access, verb: str) -> None:
        (updater, wire), other = update, access[0].name
        message = (
            f"`{updater.name}` updates `{wire.text}` in place and `{other}` {verb} it, "
            "but no edge says which comes first"
        )
        fix = f"add `after: [{other}]` to `{updater.name}`, or `after: [{updater.name}]` to `{other}`"
        self.reporter.report(access[1].text.location, message, fix)
