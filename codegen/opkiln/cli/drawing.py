"""`draw`: a graph as a picture."""

from collections.abc import Sequence
from pathlib import Path

from opkiln.build.options import Planning
from opkiln.build.selection import graph_options, select_ops
from opkiln.cli.plans import with_needed_devices
from opkiln.errors import BuildError
from opkiln.graph.model import GraphOp
from opkiln.target.devices import Device


def draw_graph(
    paths: Sequence[str],
    name: str | None,
    output: Path,
    devices: str | None,
    place: Sequence[str] | None,
    fuse: bool,
) -> str:
    """Returns the names of the graphs."""
    suffix = output.suffix.lower()
    if suffix not in (".svg", ".dot", ".gv"):
        raise BuildError(f"cannot tell what to write into {output}: end its name with .svg or .dot")
    planning = Planning.parse(devices or "cpu", place, fuse)
    ops = select_ops(paths, [name] if name else [], planning)
    graphs = []
    for graph in _outermost([op for op in ops if isinstance(op, GraphOp)], name):
        options = graph_options(planning if devices else with_needed_devices(planning, graph))
        graphs.append((graph, options, Device(options.devices[0])))

    from opkiln.graph.draw import draw_together

    picture = draw_together(graphs, "svg" if suffix == ".svg" else "dot")
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(picture, encoding="utf-8")
    except OSError as error:
        raise BuildError(f"cannot write {output}: {error.strerror}") from None
    return ", ".join(graph.signature.name for graph, _, _ in graphs)


def _outermost(graphs: Sequence[GraphOp], name: str | None) -> list[GraphOp]:
    """The graphs that no other uses."""
    if not graphs:
        found = f"`{name}` is an op" if name else "the specs hold no graph"
        raise BuildError(f"{found}, and only a graph can be drawn: `opkiln explain` shows an op's plan")
    used = {inner for graph in graphs for inner in graph.ops}
    return [graph for graph in graphs if graph.signature.name not in used]
