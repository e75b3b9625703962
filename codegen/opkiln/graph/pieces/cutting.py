"""What a package needs so that a graph can run on a cluster: internal ops, and a manifest of them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from opkiln.graph.emit.weights import raw_bytes, weights_path
from opkiln.graph.model import Graph, GraphOp, Node
from opkiln.graph.parallel import divide
from opkiln.graph.parallel.model import BatchSplit, LengthSplit, Lookup, Pooling, RowUpdate
from opkiln.graph.pieces.manifest import (
    Fetch,
    Manifest,
    Pool,
    Routine,
    Sharding,
    Split,
    Step,
    Update,
    Variant,
    Wiring,
    manifest_path,
    to_json,
)
from opkiln.graph.pieces.routines import Uncuttable, op_of
from opkiln.graph.pieces.stages import fans_out, groups_of, stage_of
from opkiln.graph.placement.overrides import override
from opkiln.graph.plan import Options
from opkiln.graph.simplify import simplify
from opkiln.ir.program import Op, Program
from opkiln.target.devices import HOST


@dataclass(frozen=True)
class Pieces:
    """`files` are by their path in the package."""

    ops: tuple[Op, ...] = ()
    files: Mapping[str, Any] = field(default_factory=dict, repr=False)


def pieces(op: GraphOp, options: Options) -> Pieces:
    """A graph that has no node to fan out, and no two hosts, runs whole.

    Components alone do not cut it: imported models are full of them, and each cut is compiled anew.
    """
    nodes = [node for graph in op.graphs for node in graph.nodes]
    whole = Manifest(has_effects=any(node.call.has_effects for node in nodes))
    path, hosts = manifest_path(op.signature.name), {node.host for node in nodes}
    if len(hosts) < 2 and not any(map(fans_out, nodes)):
        whole = replace(whole, host=next(iter(hosts), None))
        return Pieces(files={} if whole == Manifest() else {path: to_json(whole)})

    cutter = _Cutter(op.signature.name)
    try:
        variants = tuple(cutter.variant(_placed(simplify(graph), options)) for graph in op.graphs)
    except Uncuttable as reason:
        return Pieces(files={path: to_json(replace(whole, refusal=str(reason)))})
    manifest = replace(whole, bindings=op.signature.bindings, variants=variants)
    return Pieces(tuple(cutter.ops), {**cutter.weights, path: to_json(manifest)})


def _placed(graph: Graph, options: Options) -> Graph:
    """`--place` names components that a piece may lack, so it becomes part of the nodes."""
    devices = (override(node, options) for node in graph.nodes)
    pairs = zip(graph.nodes, devices, strict=True)
    return replace(graph, nodes=tuple(replace(n, devices=(device,)) if device else n for n, device in pairs))


@dataclass
class _Cutter:
    name: str
    ops: list[Op] = field(default_factory=list)
    weights: dict[str, memoryview] = field(default_factory=dict)

    def variant(self, graph: Graph) -> Variant:
        groups = groups_of(graph)
        readers = Counter(value for node in graph.nodes for value in node.call.inputs.values())
        readers.update(graph.outputs.values())
        steps: list[Step] = []
        for group in groups:
            if group.fans_out:
                steps.append(self._fan_out(group.nodes[0]))
                continue
            inside = Counter(value for node in group.nodes for value in node.call.inputs.values())
            wanted = {v for node in group.nodes for v in node.call.outputs.values() if readers[v] > inside[v]}
            op, stage = stage_of(self._next_name(), group, graph, wanted)
            self.ops.append(op)
            steps.append(stage)

        exchanged = [port.name for port in graph.signature.inputs] + list(graph.outputs.values())
        exchanged += (
            v for step in steps for v in (*step.wiring.inputs.values(), *step.wiring.outputs.values())
        )
        values = {name: graph.values[name].tensor for name in exchanged if name in graph.values}
        constants = {
            name: self._store(graph.constants[name].array) for name in values if name in graph.constants
        }
        types = {name: str(dtype) for name, dtype in graph.types.items()}
        return Variant(types, graph.choices, values, constants, tuple(steps), graph.outputs)

    def _next_name(self) -> str:
        return f"{self.name}__piece{len(self.ops)}"

    def _store(self, array: Any) -> str:
        """A large constant has this very file already, for the graph's own use."""
        data = raw_bytes(array)
        path = weights_path(data)
        self.weights[path] = data
        return path

    def _fan_out(self, node: Node) -> Step:
        call, parallel = node.call, node.parallel
        assert parallel

        def routine(program: Program) -> Routine:
            label = f"{self.name}: node '{node.name}': {program.signature.name}: "
            op, made = op_of(self._next_name(), label, program)
            self.ops.append(op)
            return made

        def sharding(key: str, tables: tuple[str, ...], per_key: tuple[str, ...] = ()) -> Sharding:
            tensors = call.program.tensors
            beyond = {port: len(tensors[port].shape) - len(tensors[key].shape) for port in per_key}
            return Sharding(key, tables, tensors[tables[0]].shape[0], parallel.parts, beyond)

        is_off_host = node.devices and HOST not in node.devices
        scalars = {var.name: value for var, value in call.arguments.items()}
        wiring = Wiring(
            call.inputs, call.outputs, scalars, call.batch, str(node.devices[0]) if is_off_host else None
        )
        ranks = {port.name: len(port.shape) for port in call.program.signature.inputs}
        match divide(call, parallel):
            case BatchSplit(piece, rows, origin, whole):
                return Split(wiring, routine(piece), parallel.parts, ranks, rows, origin, whole)
            case LengthSplit(piece, length, segments, keys):
                return Split(
                    wiring, routine(piece), parallel.parts, ranks, segments, length=length, keys=keys
                )
            case Pooling(key, tables, sizes, shard, per_key, combine, identities):
                partials = {port.name: len(port.shape) for port in shard.signature.outputs}
                return Pool(
                    wiring,
                    routine(shard),
                    sharding(key, tables, per_key),
                    sizes,
                    partials,
                    identities,
                    routine(combine),
                )
            case RowUpdate(key, tables, sizes, shard, per_key):
                return Update(wiring, routine(shard), sharding(key, tables, per_key), sizes)
            case Lookup(key, tables, slot, fetched, rest):
                return Fetch(wiring, routine(rest), sharding(key, tables), slot, fetched)
