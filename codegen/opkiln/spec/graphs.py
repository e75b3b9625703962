"""Builds a `GraphSpec` from what passed the schema."""

from opkiln.spec.diagnostics import Diagnostic
from opkiln.spec.examples import array_mistake, array_of
from opkiln.spec.graph_model import ConstantSpec, GraphSpec, NodeSpec, ParallelSpec, Setting
from opkiln.spec.limits import MAX_GRAPH_PORTS
from opkiln.spec.model import DimSpec, Entry, TensorSpec, Text, Value
from opkiln.spec.ops import DocumentBuilder, doc_of, text_of, value_of
from opkiln.spec.tree import Node


def build_graph(document: Node, diagnostics: list[Diagnostic]) -> GraphSpec:
    return _GraphBuilder(document, diagnostics).build()


def _listed(node: Node | None) -> list[Node]:
    """A list, or a lone value that stands for a list of one."""
    return [] if node is None else node.value if isinstance(node.value, list) else [node]


def _setting(node: Node) -> Setting:
    return node.text if isinstance(node.value, str) else Value(node.value, node.location)


def _entries(node: Node, key: str) -> list[tuple[Text, Node]]:
    section = node.get(key)
    children = section.children if section else []
    return [(child.key.text, child) for child in children if child.key and child.value is not None]


class _GraphBuilder(DocumentBuilder):
    def build(self) -> GraphSpec:
        graph = GraphSpec(
            self.name("graph"),
            doc=doc_of(self.document),
            types=self.section("types", self.type_variable),
            attrs=self.section("attrs", self.attr),
            inputs=self.section("inputs", self.tensor),
            outputs=self.section("outputs", self._output),
            dims=self.section("dims", self._dim),
            requires=self.items("requires", lambda node: node.text),
            examples=self.examples(),
            constants=self.section("constants", self._constant),
            nodes=self.section("nodes", self._node),
            sources=self.section("outputs", self._source),
            unreadable=frozenset(self.unreadable),
            autocast=value_of(self.document, "autocast", None),
            is_private=value_of(self.document, "private", False),
            documents=(self.document.plain(),),
        )
        self.check_limits(graph, "graph", MAX_GRAPH_PORTS)
        return graph

    def _dim(self, name: Text, node: Node) -> DimSpec:
        if not isinstance(node.value, dict):
            return self.dim(name, node)
        return DimSpec(name, source=text_of(node, "from") if node.is_sound else None)

    def _output(self, name: Text, node: Node) -> TensorSpec:
        return TensorSpec(name, format=text_of(node, "format"), doc=doc_of(node))

    def _source(self, _: Text, node: Node) -> Text | None:
        if not node.is_sound:
            return None
        return node.text if isinstance(node.value, str) else text_of(node, "from")

    def _constant(self, name: Text, node: Node) -> ConstantSpec:
        value, file, key = node.get("value"), node.get("file"), node.get("key")
        if not node.is_sound or not node.has("type"):
            return ConstantSpec(name)
        if bool(value) == bool(file):
            message = f"`{name}` has {'both a `value` and' if value else 'neither a `value` nor'} a `file`"
            self.report(
                name.location, message, "give it one: `value: [1, 2]`, or `file: weights.safetensors`"
            )
        elif key and not file:
            self.report(key.key_location, "`key` picks a tensor of a `file`, and there is none", "remove it")
        elif value and (mistake := array_mistake(name.value, value)):
            self.diagnostics.append(mistake)
        else:
            return ConstantSpec(
                name,
                type=text_of(node, "type"),
                value=Value(array_of(value), value.location) if value else None,
                file=text_of(node, "file"),
                key=text_of(node, "key"),
                format=text_of(node, "format"),
            )
        return ConstantSpec(name)

    def _node(self, name: Text, node: Node) -> NodeSpec:
        if not node.is_sound:
            return NodeSpec(name)
        device, host = node.get("device"), node.get("host")
        return NodeSpec(
            name,
            op=text_of(node, "op"),
            inputs=tuple(self._input(port, child) for port, child in _entries(node, "inputs")),
            attrs=tuple(self._node_attr(attr, child) for attr, child in _entries(node, "attrs")),
            after=tuple(item.text for item in _listed(node.get("after"))),
            device=Value(tuple(item.text for item in _listed(device)), device.location) if device else None,
            parallel=self._parallel(node.get("parallel")),
            host=host.spelling if host else None,
            component=tuple(item.value for item in _listed(node.get("component"))),
            condition=text_of(node, "if"),
            otherwise=text_of(node, "else"),
            repeated_while=text_of(node, "while"),
            carry=tuple(Entry(port, child.text, child.location) for port, child in _entries(node, "carry")),
            shapes=tuple(self._node_attr(output, child) for output, child in _entries(node, "shapes")),
        )

    def _input(self, port: Text, node: Node) -> Entry[Text | tuple[Text, ...]]:
        if isinstance(node.value, list):
            return Entry(port, tuple(item.text for item in node.value), node.location)
        text = node.text
        return Entry(port, text, text.location)

    def _node_attr(self, attr: Text, node: Node) -> Entry[Setting | tuple[Setting, ...]]:
        value = tuple(map(_setting, node.value)) if isinstance(node.value, list) else _setting(node)
        return Entry(attr, value, node.location)

    def _parallel(self, node: Node | None) -> ParallelSpec | None:
        if node is None or (scheme := node.get("scheme")) is None:
            return None
        parts = value_of(node, "parts", None)
        return ParallelSpec(
            scheme.location, scheme.value, parts, text_of(node, "key"), text_of(node, "length")
        )
