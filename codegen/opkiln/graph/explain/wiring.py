"""Nodes, their ports, and the edges between those."""

from typing import Any

from opkiln.graph.explain.formulas import axes
from opkiln.graph.formats import converted_formats
from opkiln.graph.model import Graph, Node, Parallel, Role
from opkiln.graph.plan import GraphPlan, Launch
from opkiln.ir.program import Port, Signature
from opkiln.ir.text import spell
from opkiln.target.devices import Device

CONTROL_INDEX = -1

Entry = dict[str, Any]


def ports(signature: Signature) -> list[Entry]:
    """Of the graph itself."""
    sections = {"input": signature.inputs, "output": [port for port in signature.outputs if not port.hidden]}
    updated = {port.updates for port in signature.outputs}
    return [
        {
            "role": role,
            "index": index,
            "name": port.name,
            "dtype": str(port.dtype),
            "shape": ["..."] * port.batched + list(port.shape_text),
            "format": port.format,
            "updates": port.updates,
            "is_updated": port.name in updated,
        }
        for role, declared in sections.items()
        for index, port in enumerate(declared)
    ]


def nodes(plan: GraphPlan) -> list[Entry]:
    graph = plan.graph
    followers: dict[str, list[str]] = {node.name: [] for node in graph.nodes}
    steps: dict[str, list[int]] = {node.name: [] for node in graph.nodes}
    for node in graph.nodes:
        for name in node.after:
            followers[name].append(node.name)
    for position, step in enumerate(plan.steps, 1):
        for name in step.nodes if isinstance(step, Launch) else ():
            steps[name].append(position)
    return [_node(node, plan, followers[node.name]) | {"steps": steps[node.name]} for node in graph.nodes]


def _node(node: Node, plan: GraphPlan, followers: list[str]) -> Entry:
    call, device = node.call, plan.placement[node.name]
    signature = call.program.signature
    inputs = [
        _port(index, port, call.inputs.get(port.name), node, plan.graph)
        | {"status": input_status(call.inputs.get(port.name), plan.graph)}
        for index, port in enumerate(signature.inputs)
    ]
    outputs = [
        _port(index, port, call.outputs[port.name], node, plan.graph) | {"updates": port.updates}
        for index, port in enumerate(signature.outputs)
    ]
    if node.after:
        inputs.append({"index": CONTROL_INDEX, "name": "after", "nodes": list(node.after)})
    if followers:
        outputs.append({"index": CONTROL_INDEX, "name": "before", "nodes": followers})
    declared = signature.attrs if node.role is Role.OP else ()
    attrs = {
        attr.var.name: spell(call.arguments[attr.var]) for attr in declared if attr.var in call.arguments
    }
    return {
        "name": node.name,
        "op": node.op,
        "role": str(node.role),
        "logical_type": logical_type(node, device),
        "effects": call.has_effects,
        "device": str(device),
        "requested_devices": list(map(str, node.devices)),
        "component": list(node.component),
        "host": node.host,
        "parallel": scheme(node.parallel),
        "attrs": attrs | {name: str(choice) for name, choice in call.program.choices.items()},
        "inputs": inputs,
        "outputs": outputs,
    }


def _port(index: int, port: Port, name: str | None, node: Node, graph: Graph) -> Entry:
    """An `ND` port takes on the format of its value."""
    value = graph.values[name] if name else None
    return {
        "index": index,
        "name": port.name,
        "value": name,
        "dtype": str(node.call.program.tensors[port.name].dtype),
        "shape": axes(value.tensor.shape) if value else None,
        "format": value.format if value and port.format == "ND" else port.format,
    }


def input_status(value: str | None, graph: Graph) -> str:
    return "suspended" if value is None else "const" if value in graph.constants else "data"


def logical_type(node: Node, device: Device) -> str | None:
    """Of the passthrough that runs on `device`."""
    bodies = (body for body in node.call.program.passthrough if body.language == device.kind.language)
    return next((body.logical_type for body in bodies if body.logical_type), None)


def scheme(parallel: Parallel | None) -> Entry | None:
    if parallel is None:
        return None
    return {
        "scheme": str(parallel.scheme),
        "parts": parallel.parts,
        "key": parallel.key,
        "length": parallel.length,
    }


def edges(graph: Graph) -> list[Entry]:
    """An end without a node is an input, a constant or an output of the graph."""

    def end(node: Node | None, port: str | None, index: int | None) -> Entry:
        return {"node": node and node.name, "port": port, "index": index}

    sources = {name: end(None, name, None) for name in graph.constants}
    sources |= {port.name: end(None, port.name, index) for index, port in enumerate(graph.signature.inputs)}
    by_name = {node.name: node for node in graph.nodes}
    found: list[Entry] = []
    for node in graph.nodes:
        signature = node.call.program.signature
        for index, port in enumerate(signature.inputs):
            if value := node.call.inputs.get(port.name):
                found.append(
                    {
                        "kind": "data",
                        "value": value,
                        "from": sources[value],
                        "to": end(node, port.name, index),
                    }
                )
        for name in node.after:
            first, second = (end(each, None, CONTROL_INDEX) for each in (by_name[name], node))
            found.append({"kind": "control", "value": None, "from": first, "to": second})
        for index, port in enumerate(signature.outputs):
            sources[node.call.outputs[port.name]] = end(node, port.name, index)
    for index, port in enumerate(graph.signature.outputs):
        if not port.hidden:
            value = graph.outputs[port.name]
            found.append(
                {"kind": "data", "value": value, "from": sources[value], "to": end(None, port.name, index)}
            )
    return found


def conversions(plan: GraphPlan) -> list[Entry]:
    """Those that are left for run time."""
    found = []
    for node in plan.graph.nodes:
        if node.role is Role.CONVERSION:
            source, target = converted_formats(node.call)
            found.append({"node": node.name, "value": node.call.inputs["x"], "from": source, "to": target})
    return found
