"""A topological order of a graph's nodes. ONNX prescribes one, but ONNX Runtime and its tools do without."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from onnx import GraphProto, NodeProto


def sorted_positions(nodes: Sequence[NodeProto]) -> list[int]:
    """The given order, as far as it will do. Nodes that a cycle holds up come last."""
    makers = {name: n for n, node in reversed(list(enumerate(nodes))) for name in node.output if name}
    sorter = TopologicalSorter(
        {n: {makers[name] for name in _reads(node) if name in makers} - {n} for n, node in enumerate(nodes)}
    )
    with suppress(CycleError):
        sorter.prepare()
    order, ready = list[int](), sorted(sorter.get_ready())
    while ready:
        order.append(heapq.heappop(ready))
        sorter.done(order[-1])
        for position in sorter.get_ready():
            heapq.heappush(ready, position)
    return order + sorted(set(range(len(nodes))) - set(order))


def _reads(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from _captured(attribute.g)


def _captured(graph: GraphProto) -> set[str]:
    """The values that a subgraph takes from the graphs around it."""
    own = {each.name for each in graph.input} | {each.name for each in graph.initializer}
    own.update(name for node in graph.node for name in node.output)
    return {*(name for node in graph.node for name in _reads(node)), *(v.name for v in graph.output)} - own
