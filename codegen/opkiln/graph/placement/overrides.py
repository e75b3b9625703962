"""`--place`: which nodes a name stands for."""

from collections.abc import Iterable, Iterator

from opkiln.graph.model import GraphOp, Node, Role
from opkiln.graph.plan import Options
from opkiln.ir.program import Op
from opkiln.spec.diagnostics import Diagnostic, Location, SpecError
from opkiln.spec.suggest import listing, spelling_fix
from opkiln.target.devices import Device

_MAX_NAMES_LISTED = 12


def override(node: Node, options: Options) -> Device | None:
    """The narrowest name that covers the node decides. Of two as narrow, the later one does."""
    if not options.place:
        return None
    narrowness = dict(_names(node))
    matches = [(name, device) for name, device in reversed(options.place) if name in narrowness]
    return max(matches, key=lambda match: narrowness[match[0]])[1] if matches else None


def check_place(ops: Iterable[Op], options: Options) -> None:
    """Raises `SpecError` for a name in `options.place` that none of the graphs has."""
    if not options.place:
        return
    nodes = [node for op in ops if isinstance(op, GraphOp) for graph in op.graphs for node in graph.nodes]
    known = dict.fromkeys(
        name for node in nodes if node.role is not Role.CONVERSION for name, _ in _names(node)
    )
    components = list(dict.fromkeys(name for node in nodes for name in node.component))
    advice = (
        "give the nodes a `component`, or name one of them"
        if nodes
        else "leave it out: it places nodes of graphs"
    )
    if components:
        advice = f"name a node, or a component such as {listing(components[:_MAX_NAMES_LISTED])}"
    mistakes = [
        Diagnostic(
            Location("--place", 0, 0),
            f"no graph has a component or a node named `{name}`",
            spelling_fix(name, known, advice),
        )
        for name, _ in options.place
        if name not in known
    ]
    if mistakes:
        raise SpecError(mistakes)


def _names(node: Node) -> Iterator[tuple[str, tuple[int, int, int]]]:
    """Every run of its components, the nested graphs around it, and itself; narrower ones rank higher."""
    for stop in range(1, len(node.component) + 1):
        for start in range(stop):
            yield "/".join(node.component[start:stop]), (0, stop, stop - start)
    path = node.name.split("/")
    for stop in range(1, len(path) + 1):
        yield "/".join(path[:stop]), (1, stop, 0)
