"""From a graph to the kernels that run it. `_optimise` lists the passes over a run of nodes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from opkiln.graph.model import Graph, Node
from opkiln.graph.placement import place
from opkiln.graph.plan import GraphPlan, Launch, Options, Transfer
from opkiln.graph.planning.arena import assign_slots
from opkiln.graph.planning.canonical import kernel_name
from opkiln.graph.planning.constants import fold_workspaces
from opkiln.graph.planning.gather import Gatherer
from opkiln.graph.planning.groups import form_groups
from opkiln.graph.planning.joining import join_nodes
from opkiln.graph.planning.layers import pack_integer_layers, rewrite_layers
from opkiln.graph.planning.layout import put_columns_last
from opkiln.graph.planning.packing import pack_weights
from opkiln.graph.planning.quantised import pack_quantised, store_data
from opkiln.graph.planning.region import Region
from opkiln.graph.planning.routing import Router
from opkiln.graph.planning.scales import fold_scales
from opkiln.graph.planning.winograd import use_winograd
from opkiln.graph.simplify import simplify
from opkiln.passes.operands import without_tf32
from opkiln.spec.diagnostics import SpecError
from opkiln.target.devices import HOST, Device, DeviceKind
from opkiln.target.dots import GPU_DOTS

__all__ = ["plan_graph", "plans_by_preference"]


def plan_graph(graph: Graph, options: Options, home: Device = HOST) -> GraphPlan:
    graph = simplify(graph)
    return _plan(graph, place(graph, options, home), options, home)


def plans_by_preference(graph: Graph, options: Options, home: Device = HOST) -> list[GraphPlan]:
    """The plan, then those to fall back on where a machine lacks a device that nodes only prefer."""
    graph = simplify(graph)
    placements: list[Mapping[str, Device]] = []
    for placement in _placements(graph, options, home):
        if placement not in placements:
            placements.append(placement)
    return [_plan(graph, placement, options, home) for placement in placements]


def _placements(graph: Graph, options: Options, home: Device) -> Iterator[Mapping[str, Device]]:
    pending = [(options, place(graph, options, home))]
    while pending:
        options, placement = pending.pop(0)
        yield placement
        for lacking in sorted({device.kind for device in placement.values()} - {DeviceKind.CPU, home.kind}):
            fewer = replace(options, devices=tuple(kind for kind in options.devices if kind is not lacking))
            try:
                pending.append((fewer, place(graph, fewer, home)))
            except SpecError:
                continue  # some node requires that device


def _plan(graph: Graph, placement: Mapping[str, Device], options: Options, home: Device) -> GraphPlan:
    gatherer = Gatherer(graph)
    router = Router(graph, home, gatherer)
    if graph.requirements:
        _add_region(gatherer.requirements(), home, router)

    def manner(node: Node) -> tuple[Device, bool]:
        device = placement[node.name]
        # From any other kind of device, `cuda` and `cuda:0` are the same.
        device = (
            replace(device, ordinal=None) if device.kind is not home.kind and not device.ordinal else device
        )
        return device, options.fuse and gatherer.can_fuse(node, device)

    last_reader = {value: node.name for node in graph.nodes for value in node.call.inputs.values()}
    for (device, is_fused), run in groupby(graph.nodes, manner):
        nodes = list(run)
        if is_fused:
            region = gatherer.region(nodes, _results(nodes, graph, last_reader))
            _optimise(region, graph, device, options)
            _add_region(region, device, router)
        else:
            for node in nodes:
                router.add_node(node, device)
    router.finish()
    buffers, slots = assign_slots(router.steps, router.buffers)
    steps = tuple(_scheduled(step, graph) for step in router.steps)
    return GraphPlan(graph, placement, steps, buffers, slots, router.weights, home)


def _scheduled(step: Launch | Transfer, graph: Graph) -> Launch | Transfer:
    """Graphs share kernels by name, so one with choices of its own needs another."""
    if not (graph.schedules and isinstance(step, Launch) and (schedules := graph.schedules.get(step.key))):
        return step
    program = replace(step.call.program, schedules=schedules)
    choices = sorted((plan, *choice) for plan, own in schedules.items() for choice in own.choices.items())
    kernel = kernel_name(program, step.kernel, choices) if choices else step.kernel
    return replace(step, call=replace(step.call, program=program), kernel=kernel)


def _optimise(region: Region, graph: Graph, device: Device, options: Options) -> None:
    is_cpu = device.kind is DeviceKind.CPU
    if is_cpu:
        region.statements = list(map(without_tf32, region.statements))
    pack_integer_layers(region, options.isa.dots if is_cpu else GPU_DOTS)
    fold_workspaces(region, keeps_narrow=True)
    join_nodes(region, edges=graph.values.keys())
    if is_cpu:
        store_data(region)
        pack_quantised(region)
    fold_workspaces(region)
    rewrite_layers(region, fold_scales)
    if is_cpu:
        put_columns_last(region)
        rewrite_layers(region, use_winograd)
        rewrite_layers(region, pack_weights)


def _add_region(region: Region, device: Device, router: Router) -> None:
    for group in form_groups(region):
        router.add_group(group, region, device)


def _results(nodes: Sequence[Node], graph: Graph, last_reader: Mapping[str, str]) -> set[str]:
    inside, outputs = {node.name for node in nodes}, set(graph.outputs.values())
    made = ((value, node.name) for node in nodes for value in node.call.outputs.values())
    return {value for value, maker in made if value in outputs or last_reader.get(value, maker) not in inside}
