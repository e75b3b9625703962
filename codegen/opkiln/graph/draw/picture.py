"""Nodes in their devices' colours, inside boxes for components and for fused groups."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

import graphviz  # type: ignore[import-untyped]

from opkiln.graph.draw import labels
from opkiln.graph.explain.wiring import logical_type
from opkiln.graph.formats import converted_formats
from opkiln.graph.model import Graph, Node, Role, Value
from opkiln.graph.plan import GraphPlan, Launch
from opkiln.ir.text import spell_shape
from opkiln.target.devices import Device, DeviceKind

Path = tuple[str, ...]  # of nested components

_FONT = "Helvetica,Arial,sans-serif"
_FILLS = {
    DeviceKind.CPU: ("#cfe2ff",),
    DeviceKind.CUDA: ("#c3eac0", "#8fd19e", "#dff0a8", "#9adfd4"),
    DeviceKind.OPENCL: ("#ffd8a8", "#ffb787", "#fff0a0", "#f7c5c5"),
}
_FUSED = "#7b3fb3"
_COPIED = "#c2410c"
_LINE = "#444444"


def picture(plans: Sequence[tuple[GraphPlan, str]]) -> graphviz.Digraph:
    """Each plan comes with the label of its variant. Several stand side by side, each in a frame."""
    drawing = graphviz.Digraph("_".join(plan.graph.signature.name for plan, _ in plans))
    drawing.attr(fontname=_FONT, nodesep="0.3", ranksep="0.25", newrank="true", pad="0.2")
    drawing.attr(
        "node", fontname=_FONT, fontsize="11", shape="box", color=_LINE, margin="0.1,0.04", height="0.3"
    )
    drawing.attr("edge", fontname=_FONT, fontsize="9", color=_LINE, arrowsize="0.7")
    for number, (plan, variant) in enumerate(plans):
        if len(plans) == 1:
            _Picture(plan, "").draw(drawing, variant)
        else:
            frame = graphviz.Digraph(f"cluster_graph{number}", graph_attr={"color": _LINE, "margin": "20"})
            _Picture(plan, f"_{number}").draw(frame, variant)
            drawing.subgraph(frame)
    return drawing


def _fill(device: Device) -> str:
    shades = _FILLS[device.kind]
    return shades[(device.ordinal or 0) % len(shades)]


def _type_of(value: Value) -> str:
    tensor = f"{value.tensor.dtype}{spell_shape(value.tensor.shape)}"
    return tensor if value.format == "ND" else f"{tensor} {value.format}"


def _inputs_by_component(graph: Graph) -> defaultdict[Path, list[str]]:
    """An input is drawn in the innermost component that holds all its readers, which keeps edges short."""
    readers: defaultdict[str, list[Path]] = defaultdict(list)
    for node in graph.nodes:
        for value in node.call.inputs.values():
            readers[value].append(node.component)
    inputs: defaultdict[Path, list[str]] = defaultdict(list)
    for port in graph.signature.inputs:
        shared = takewhile(lambda names: len(set(names)) == 1, zip(*readers[port.name], strict=False))
        inputs[tuple(names[0] for names in shared)].append(port.name)
    return inputs


class _Picture:
    """Graphviz knows everything by a serial number, since it gives meanings to some characters of a name."""

    def __init__(self, plan: GraphPlan, suffix: str) -> None:
        self.plan, self.graph, self.suffix = plan, plan.graph, suffix
        self.ids = {node.name: f"node{at}{suffix}" for at, node in enumerate(self.graph.nodes)}
        self.producers = {value: node for node in self.graph.nodes for value in node.call.outputs.values()}
        self.input_ids = {
            port.name: f"input{at}{suffix}" for at, port in enumerate(self.graph.signature.inputs)
        }
        self.fused_in: defaultdict[str, list[int]] = defaultdict(list)
        for position, step in enumerate(plan.steps, 1):
            if isinstance(step, Launch) and len(step.nodes) > 1:
                for name in step.nodes:
                    self.fused_in[name].append(position)
        self.inputs_in = _inputs_by_component(self.graph)
        self.boxes = 0

    def draw(self, drawing: graphviz.Digraph, variant: str) -> None:
        signature = self.graph.signature
        legend = [(str(device), _fill(device)) for device in dict.fromkeys(self.plan.placement.values())]
        title = f"{signature.name} ({variant})" if variant else signature.name
        drawing.attr(label=labels.heading(title, signature.doc, legend, self._key()), labelloc="t")
        self._component(drawing, self.graph.nodes, path=())
        for node in self.graph.nodes:
            self._edges_into(drawing, node)
        for position, port in enumerate(signature.outputs):
            if not port.hidden:
                self._output(drawing, f"output{position}{self.suffix}", port.name)

    def _key(self) -> str:
        remarks = ["purple box: fused into one kernel"] * bool(self.fused_in)
        remarks += ["dashed arrow: control edge"] * any(node.after for node in self.graph.nodes)
        return "; ".join(remarks)

    def _port(self, drawing: graphviz.Digraph, identity: str, name: str, role: str) -> None:
        label = labels.stack([labels.text(name, bold=True), labels.small(role)])
        drawing.node(identity, label, shape="ellipse", margin="0.02,0")

    def _component(self, drawing: graphviz.Digraph, nodes: Sequence[Node], path: Path) -> None:
        """A fused group that spans components has a box in each."""
        depth = len(path)
        for name in self.inputs_in[path]:
            self._port(drawing, self.input_ids[name], name, "input")
        inner: defaultdict[str, list[Node]] = defaultdict(list)
        groups: defaultdict[int, list[Node]] = defaultdict(list)
        for node in nodes:
            if len(node.component) > depth:
                inner[node.component[depth]].append(node)
            elif node.name in self.fused_in:
                groups[self.fused_in[node.name][0]].append(node)
            else:
                self._node(drawing, node)
        for step, members in groups.items():
            box = self._box(labels.text(f"fused: step {step}", size=9, colour=_FUSED), _FUSED, "#f8f3fd")
            box.attr(style="filled,rounded", penwidth="1.5", labelloc="b")  # fewer edges leave than enter
            for node in members:
                self._node(box, node)
            drawing.subgraph(box)
        for name, members in inner.items():
            box = self._box(
                labels.text(name, size=12, bold=True), "#888888", "#ffffff" if depth % 2 else "#f4f4f4"
            )
            box.attr(style="filled", penwidth="1")
            self._component(box, members, (*path, name))
            drawing.subgraph(box)

    def _box(self, caption: str, colour: str, fill: str) -> graphviz.Digraph:
        self.boxes += 1
        box = graphviz.Digraph(f"cluster{self.boxes}{self.suffix}")
        box.attr(label=labels.lines([caption]), labeljust="l", margin="14", color=colour, fillcolor=fill)
        return box

    def _node(self, drawing: graphviz.Digraph, node: Node) -> None:
        device = self.plan.placement[node.name]
        if node.role is Role.CONVERSION:
            rows = [labels.text(" \N{RIGHTWARDS ARROW} ".join(converted_formats(node.call)), size=10)]
        else:
            kind = logical_type(node, device)
            rows = [
                labels.text(node.name, bold=True),
                labels.text(f"{node.op} ({kind})" if kind else node.op, size=10),
            ]
        rows += map(labels.small, self._remarks(node))
        style = "filled" if node.role is Role.OP else "filled,rounded"
        drawing.node(self.ids[node.name], labels.stack(rows), style=style, fillcolor=_fill(device))

    def _remarks(self, node: Node) -> list[str]:
        """Constants are listed in the nodes that read them, since a model has too many to draw."""
        remarks = [
            f"{port} = {name}: {_type_of(self.graph.values[name])}"
            for port, name in node.call.inputs.items()
            if name in self.graph.constants
        ]
        if updated := [port.updates for port in node.call.program.signature.outputs if port.updates]:
            remarks.append(f"updates {', '.join(updated)} in place")
        if node.parallel:
            parts = f" in {node.parallel.parts} parts" if node.parallel.parts else ""
            remarks.append(f"parallel: {node.parallel.scheme}{parts}")
        if node.host:
            remarks.append(f"host: {node.host}")
        if again := self.fused_in.get(node.name, [])[1:]:
            remarks.append(f"also fused into step {', '.join(map(str, again))}")
        return remarks

    def _edges_into(self, drawing: graphviz.Digraph, node: Node) -> None:
        readers: defaultdict[str, list[str]] = defaultdict(list)
        for port, name in node.call.inputs.items():
            if name not in self.graph.constants:
                readers[name].append(port)
        for name, ports in readers.items():
            named = ports if len(node.call.inputs) > 1 and ports != [name] else []
            self._data_edge(drawing, name, self.ids[node.name], named, self.plan.placement[node.name])
        for name in node.after:
            drawing.edge(self.ids[name], self.ids[node.name], style="dashed", arrowhead="empty")

    def _output(self, drawing: graphviz.Digraph, identity: str, port: str) -> None:
        value = self.graph.outputs[port]
        is_constant = value in self.graph.constants
        self._port(drawing, identity, port, "constant output" if is_constant else "output")
        if not is_constant:
            self._data_edge(drawing, value, identity, [], self.plan.home)

    def _data_edge(
        self, drawing: graphviz.Digraph, name: str, head: str, ports: list[str], device: Device
    ) -> None:
        producer = self.producers.get(name)
        origin = self.plan.placement[producer.name] if producer else self.plan.home
        route = f"\N{RIGHTWARDS ARROW} {', '.join(ports)}" if ports else ""
        if producer and len(producer.call.outputs) > 1:
            port = next(port for port, value in producer.call.outputs.items() if value == name)
            route = f"{port} {route}".strip()
        rows = [labels.small(f"  {row}  ") for row in (_type_of(self.graph.values[name]), route) if row]
        style = {}
        if origin != device:
            rows.append(labels.text(f"  copied to {device}  ", size=9, colour=_COPIED))
            style = {"color": _COPIED, "penwidth": "2"}
        tail = self.ids[producer.name] if producer else self.input_ids[name]
        drawing.edge(tail, head, labels.lines(rows), **style)
