"""Rebuilding a graph node by node, without losing the order that removed nodes imposed."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from opkiln.graph.model import Graph, Node


class Editor:
    """A pass calls `keep` or `remove` on each of `nodes()`, in turn."""

    def __init__(self, graph: Graph) -> None:
        self.values = dict(graph.values)
        self.constants = dict(graph.constants)
        self.producers: dict[str, Node] = {}
        self.overwritten = {old for node in graph.nodes for old in node.call.updates.values()}
        self._graph = graph
        self._kept: list[Node] = []
        self._replacements: dict[str, str] = {}
        self._predecessors: dict[str, tuple[str, ...]] = {}  # what followed a removed node must follow these
        self._made_by = {value: node.name for node in graph.nodes for value in node.call.outputs.values()}

    def nodes(self) -> Iterator[Node]:
        """Each is wired to what has replaced its inputs, and follows what the removed ones followed."""
        for node in self._graph.nodes:
            sources = (self._made_by.get(value, "") for value in node.call.inputs.values())
            followed = [*node.after, *(name for name in sources if name in self._predecessors)]
            inputs = {port: self._replacements.get(value, value) for port, value in node.call.inputs.items()}
            if not followed and inputs == node.call.inputs:
                yield node
                continue
            implied = set(self._producers_of(inputs.values())) - set(node.after)
            after = dict.fromkeys(kept for name in followed for kept in self._predecessors.get(name, (name,)))
            after_only = tuple(name for name in after if name not in implied)
            yield replace(node, call=replace(node.call, inputs=inputs), after=after_only)

    def keep(self, node: Node) -> None:
        self._kept.append(node)
        self.producers.update(dict.fromkeys(node.call.outputs.values(), node))

    def remove(self, node: Node, replacements: Mapping[str, str] | None = None) -> None:
        """`replacements` maps its outputs to the values that their readers are to read instead."""
        self.replace_values(replacements or {})
        producers = self._producers_of((replacements or node.call.inputs).values())
        self._predecessors[node.name] = tuple(dict.fromkeys([*node.after, *producers]))

    def replace_values(self, replacements: Mapping[str, str]) -> None:
        self._replacements.update(replacements)

    def finish(self, summary: str, changes: Sequence[str]) -> Graph:
        """Drops the values that nothing makes or reads any more, and notes any `changes`."""
        graph = self._graph
        outputs = {port: self._replacements.get(value, value) for port, value in graph.outputs.items()}
        used = {port.name for port in graph.signature.inputs} | set(outputs.values())
        for node in self._kept:
            used.update(node.call.inputs.values(), node.call.outputs.values())
        return replace(
            graph,
            values={name: value for name, value in self.values.items() if name in used},
            constants={name: constant for name, constant in self.constants.items() if name in used},
            nodes=tuple(self._kept),
            outputs=outputs,
            notes=(*graph.notes, f"{summary}: {', '.join(changes)}") if changes else graph.notes,
        )

    def _producers_of(self, values: Iterable[str]) -> Iterator[str]:
        return (self.producers[value].name for value in values if value in self.producers)
