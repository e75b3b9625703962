"""Where a graph's time goes: by step of its plan, and by component."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, takewhile

from opkiln.build.machine import why_unusable
from opkiln.graph.model import Graph
from opkiln.graph.plan import GraphPlan, Launch, Options, Transfer
from opkiln.graph.planning import plans_by_preference
from opkiln.target.devices import Device


@dataclass(frozen=True)
class StepTiming:
    """Fused nodes share a step, and `component` is the group that holds them all. A copy has no nodes."""

    name: str
    nodes: tuple[str, ...]
    component: str
    device: str
    seconds: float


@dataclass(frozen=True)
class ComponentTiming:
    """It includes the components inside it, whose names begin with its own and a slash."""

    name: str
    seconds: float


def plan_that_runs(graph: Graph, options: Options, home: Device) -> GraphPlan:
    """The first whose devices this machine has."""
    plans = plans_by_preference(graph, options, home)
    usable = (plan for plan in plans if not any(map(why_unusable, set(plan.placement.values()) - {home})))
    return next(usable, plans[-1])


def step_timings(plan: GraphPlan, seconds: Sequence[float]) -> tuple[StepTiming, ...]:
    components = {node.name: node.component for node in plan.graph.nodes}

    def timing(step: Launch | Transfer, time: float) -> StepTiming:
        if isinstance(step, Transfer):
            source, target = plan.buffers[step.source], plan.buffers[step.target]
            return StepTiming(f"copy {source.name}", (), "", f"{source.device} to {target.device}", time)
        levels = zip(*(components.get(name, ()) for name in step.nodes), strict=False)
        shared = [names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels)]
        name = ", ".join(step.nodes) or f"copy {', '.join(step.call.inputs.values())}"
        return StepTiming(name, step.nodes, "/".join(shared), str(step.device), time)

    return tuple(timing(step, float(time)) for step, time in zip(plan.steps, seconds, strict=True))


def component_timings(plan: GraphPlan, steps: Sequence[StepTiming]) -> tuple[ComponentTiming, ...]:
    """A step that fuses several components is divided among them by their numbers of nodes."""
    components = {node.name: node.component for node in plan.graph.nodes}
    totals: defaultdict[str, float] = defaultdict(float)
    for step in steps:
        for node in step.nodes:
            for name in accumulate(components.get(node, ()), lambda outer, inner: f"{outer}/{inner}"):
                totals[name] += step.seconds / len(step.nodes)
    return tuple(ComponentTiming(name, totals[name]) for name in sorted(totals, key=lambda n: n.split("/")))
