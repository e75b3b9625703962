"""Choosing a device for every node."""

from opkiln.graph.model import Graph
from opkiln.graph.placement.candidates import candidate_devices, has_body
from opkiln.graph.placement.neighbours import follow_neighbours
from opkiln.graph.placement.overrides import check_place
from opkiln.graph.plan import Options
from opkiln.spec.diagnostics import Diagnostic, SpecError
from opkiln.target.devices import HOST, Device

__all__ = ["check_place", "has_body", "place"]


def place(graph: Graph, options: Options, home: Device = HOST) -> dict[str, Device]:
    """`home` is where the graph's inputs and outputs are. Raises `SpecError` if a node can run nowhere."""
    fixed: dict[str, Device] = {}
    free: dict[str, tuple[Device, ...]] = {}
    mistakes: list[Diagnostic] = []
    for node in graph.nodes:
        try:
            devices, is_fixed = candidate_devices(node, options, home)
        except SpecError as error:
            mistakes += error.diagnostics
            continue
        if is_fixed:
            fixed[node.name] = devices[0]
        else:
            free[node.name] = devices
    if mistakes:
        raise SpecError(mistakes)
    return follow_neighbours(graph, fixed, free, home)
