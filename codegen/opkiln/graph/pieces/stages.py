"""Cutting a graph at its annotations, into nodes that fan out and stages that run on one worker each."""

from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace

from opkiln.graph.counts import capacities, counts_made, counts_needed, open_sizes
from opkiln.graph.inline import whole_program
from opkiln.graph.model import Graph, GraphOp, Node, Role, Scheme, Value
from opkiln.graph.pieces.manifest import Stage, Wiring
from opkiln.graph.pieces.routines import Uncuttable, interface
from opkiln.graph.synthetic import port_of
from opkiln.ir.expressions import BATCH_SIZE, Expr, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.program import DerivedSize, Port, Signature
from opkiln.ir.traverse import loads
from opkiln.spec.limits import MAX_GRAPH_PORTS


@dataclass
class Group:
    """A group that `fans_out` is one node. A group that `tests` has the graph's `requires`, and no nodes."""

    nodes: list[Node] = field(default_factory=list)
    host: str | None = None
    fans_out: bool = False
    tests: bool = False


def groups_of(graph: Graph) -> list[Group]:
    """In an order that they can run in. Nodes share a group if they have the same host and component."""
    _refuse_needed_counts(graph)
    groups = [Group(tests=True)] if graph.requirements else []
    latest: dict[tuple[str | None, tuple[str, ...]], int] = {}
    place_of_node: dict[str, int] = {}
    place_of_value: dict[str, int] = {}
    for node in graph.nodes:
        before = [place_of_value.get(value, 0) for value in node.call.inputs.values()]
        before += (place_of_node.get(name, 0) for name in node.after)
        kind = (node.host, node.component[:1])
        if fans_out(node):
            groups.append(Group(fans_out=True))
            place = len(groups) - 1
        elif kind in latest and latest[kind] >= max(before, default=0):
            place = latest[kind]
        else:
            groups.append(Group(host=node.host))
            place = latest[kind] = len(groups) - 1
        groups[place].nodes.append(node)
        place_of_node[node.name] = place
        place_of_value.update(dict.fromkeys(node.call.outputs.values(), place))
    return groups


def _refuse_needed_counts(graph: Graph) -> None:
    """Pieces are given their sizes before any of them runs."""
    if late := sorted(size.name for size in open_sizes(graph.signature)):
        raise Uncuttable(f"the size `{late[0]}` is read from a value")
    if controlled := next((node for node in graph.nodes if node.call.control), None):
        raise Uncuttable(f"the node `{controlled.name}` has `if` or `while`")
    counts = capacities(graph.signature).keys()
    for node in graph.nodes:
        if not node.is_test and (needed := sorted(count.name for count in counts_needed(node.call, counts))):
            raise Uncuttable(f"the node `{node.name}` needs the `at_most` size `{needed[0]}` of another node")


def fans_out(node: Node) -> bool:
    """A node that names its host has its pieces on that worker's threads."""
    is_divided = node.parallel is not None and node.parallel.scheme is not Scheme.NONE
    return is_divided and node.host is None and node.role is Role.OP


def stage_of(name: str, group: Group, graph: Graph, wanted: Set[str]) -> tuple[GraphOp, Stage]:
    """`wanted` are the values that other groups, or the caller, read."""
    requirements = graph.requirements if group.tests else ()
    made = [value for node in group.nodes for value in node.call.outputs.values()]
    read = [value for node in group.nodes for value in node.call.inputs.values()]
    read += (load.tensor for each in requirements for load in loads(each.condition))
    outside = [value for value in dict.fromkeys(read) if value not in made]
    constants = {value: graph.constants[value] for value in outside if value in graph.constants}

    fresh = NameSupply({*graph.signature.names, *graph.values})
    own_inputs = {port.name for port in graph.signature.inputs}
    given = (value for value in outside if value not in constants)
    ports = {value: value if value in own_inputs else fresh.identifier("given") for value in given}
    updated = _updated(group.nodes, ports.keys())
    outputs = {fresh.identifier("result"): value for value in made if value in wanted or value in updated}

    values = {value: graph.values[value] for value in (*constants, *made)}
    values |= {port: _renamed(graph.values[value], port) for value, port in ports.items()}
    declared = replace(
        graph.signature,
        inputs=tuple(_port(port, values[port], graph) for port in ports.values()),
        workspaces=(),
        outputs=tuple(
            replace(_port(port, values[value], graph), updates=ports.get(updated.get(value, "")))
            for port, value in outputs.items()
        ),
    )
    declared = _with_own_counts(declared, group)
    label = f"{graph.signature.name}: "
    callable_form = interface(name, label, declared, graph.choices, fresh, MAX_GRAPH_PORTS)
    if batch_input := callable_form.batch_input:
        values[batch_input.name] = Value(batch_input)

    inside = {node.name for node in group.nodes}
    nodes = tuple(_rewired(node, ports, inside) for node in group.nodes)
    signature = callable_form.signature
    part = Graph(signature, graph.types, graph.choices, values, constants, nodes, outputs, requirements)
    op = GraphOp(signature, (whole_program(part),), (), is_internal=True, graphs=(part,))

    attrs = {attr.var.name: attr.var for attr in graph.signature.attrs}
    scalars: dict[str, Expr] = {n: attrs.get(n, Var(n)) for n in callable_form.routine.keywords.values()}
    wiring = Wiring({port: value for value, port in ports.items()}, outputs, scalars, (BATCH_SIZE,))
    has_effects = any(node.call.has_effects for node in group.nodes)
    return op, Stage(wiring, callable_form.routine, group.host, has_effects)


def _updated(nodes: Sequence[Node], inputs: Set[str]) -> dict[str, str]:
    """The last value in the memory of each input that the nodes update, with that input."""
    origins: dict[str, str] = {}
    for node in nodes:
        for new, old in node.call.updates.items():
            origins[new] = origins.pop(old, old)
    return {value: origin for value, origin in origins.items() if origin in inputs}


def _renamed(value: Value, name: str) -> Value:
    return replace(value, tensor=replace(value.tensor, name=name))


def _port(name: str, value: Value, graph: Graph) -> Port:
    return port_of(replace(value.tensor, name=name), graph.signature.location)


def _rewired(node: Node, ports: dict[str, str], inside: Set[str]) -> Node:
    inputs = {port: ports.get(value, value) for port, value in node.call.inputs.items()}
    after = tuple(name for name in node.after if name in inside)
    return replace(node, call=replace(node.call, inputs=inputs), after=after)


def _with_own_counts(signature: Signature, group: Group) -> Signature:
    """Without the `at_most` sizes that other groups decide."""
    own = {count for node in group.nodes for count in counts_made(node.call).values()}
    counts = (size for size in signature.bindings if isinstance(size, DerivedSize) and size.at_most)
    foreign = [size for size in counts if Var(size.name) not in own]
    return replace(signature, bindings=tuple(each for each in signature.bindings if each not in foreign))
