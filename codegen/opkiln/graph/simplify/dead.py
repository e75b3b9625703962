"""Dead code elimination, of nodes and constants that no result needs.

    a = exp(x); y = relu(x)
becomes
    y = relu(x)
"""

from opkiln.graph.counts import counts_made
from opkiln.graph.model import Graph, Node, Role
from opkiln.graph.simplify.editor import Editor


def remove_dead(graph: Graph) -> Graph:
    needed = {*graph.outputs.values(), *_in_callers_memory(graph)}
    live = set()
    for node in reversed(graph.nodes):
        if _always_runs(node) or not needed.isdisjoint(node.call.outputs.values()):
            live.add(node.name)
            needed.update(node.call.inputs.values())

    editor = Editor(graph)
    for node in editor.nodes():
        if node.name in live:
            editor.keep(node)
        else:
            editor.remove(node)
    written = (node.name for node in graph.nodes if node.role is not Role.CONVERSION)
    unused = [name for name in written if name not in live]
    unused += (name for name in graph.constants if name not in needed)
    return editor.finish("removed as unused", unused)


def _in_callers_memory(graph: Graph) -> set[str]:
    """The inputs, and every value that is written over one."""
    values = {port.name for port in graph.signature.inputs}
    for node in graph.nodes:
        values.update([new for new, old in node.call.updates.items() if old in values])
    return values


def _always_runs(node: Node) -> bool:
    return node.call.has_effects or node.is_test or bool(counts_made(node.call))
