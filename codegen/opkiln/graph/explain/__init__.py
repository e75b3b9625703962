"""A graph's plan as data, and as text for people."""

from typing import Any

from opkiln.emit.jinja import render
from opkiln.graph.explain.formulas import Sizes, example_sizes
from opkiln.graph.explain.kernels import Kernels
from opkiln.graph.explain.memory import memory
from opkiln.graph.explain.steps import copies, steps
from opkiln.graph.explain.wiring import conversions, edges, nodes, ports
from opkiln.graph.model import GraphOp
from opkiln.graph.plan import GraphPlan, Options
from opkiln.graph.planning import plan_graph
from opkiln.target.devices import Device
from opkiln.target.isa import InstructionSet


def explain(op: GraphOp, options: Options, home: Device, isa: InstructionSet) -> dict[str, Any]:
    return _explain(op, options, home, isa, as_text=False)


def explain_text(op: GraphOp, options: Options, home: Device, isa: InstructionSet) -> str:
    return render("graph/explain.txt.j2", **_explain(op, options, home, isa, as_text=True))


def _explain(
    op: GraphOp, options: Options, home: Device, isa: InstructionSet, *, as_text: bool
) -> dict[str, Any]:
    variants = []
    for graph, program in zip(op.graphs, op.programs, strict=True):
        plan = plan_graph(graph, options, home)
        variant = _variant(plan, Kernels(plan, isa, as_text=as_text), example_sizes(op, program))
        variants.append({"variant": program.label, **variant})
    return {
        "op": op.signature.name,
        "kind": "graph",
        "device": str(home),
        "isa": isa.name,
        "ports": ports(op.signature),
        "variants": variants,
    }


def _variant(plan: GraphPlan, kernels: Kernels, sizes: Sizes) -> dict[str, Any]:
    return {
        "nodes": nodes(plan),
        "edges": edges(plan.graph),
        "conversions": conversions(plan),
        "copies": copies(plan),
        "steps": steps(plan),
        "kernels": list(kernels.described.values()),
        "memory": memory(plan, kernels.workspaces(), sizes),
        "notes": list(dict.fromkeys(plan.graph.notes)),
    }
