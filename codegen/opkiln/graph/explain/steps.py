"""What runs, in order."""

from opkiln.graph.explain.wiring import Entry, scheme
from opkiln.graph.plan import GraphPlan, Launch, Transfer
from opkiln.ir.text import spell


def steps(plan: GraphPlan) -> list[Entry]:
    return [
        {"step": position, **(_launch(step) if isinstance(step, Launch) else _copy(step, plan))}
        for position, step in enumerate(plan.steps, 1)
    ]


def copies(plan: GraphPlan) -> list[Entry]:
    return [step for step in steps(plan) if step["kind"] == "copy"]


def _launch(launch: Launch) -> Entry:
    return {
        "kind": "kernel",
        "kernel": launch.kernel,
        "device": str(launch.device),
        "nodes": list(launch.nodes),
        "fused": len(launch.nodes) > 1,
        "reads": list(dict.fromkeys(launch.call.inputs.values())),
        "writes": list(launch.call.outputs.values()),
        "arguments": {var.name: spell(value) for var, value in launch.call.arguments.items() if value != var},
        "parallel": scheme(launch.parallel),
        "notes": list(launch.notes),
    }


def _copy(transfer: Transfer, plan: GraphPlan) -> Entry:
    source, target = plan.buffers[transfer.source], plan.buffers[transfer.target]
    return {
        "kind": "copy",
        "source": source.name,
        "target": target.name,
        "from": str(source.device),
        "to": str(target.device),
    }
