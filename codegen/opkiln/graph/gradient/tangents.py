"""The tangent of a graph is a graph: each node's tangent, and the forward nodes that those read."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from opkiln.autodiff import NoGradient, gradient_name
from opkiln.autodiff.signatures import TangentPorts, tangent_ports
from opkiln.graph.gradient.builder import Origin
from opkiln.graph.gradient.calls import Derived, derived_backward, derived_tangent
from opkiln.graph.gradient.derivation import Derivation, derived_graphs
from opkiln.graph.model import Graph, GraphOp, Node
from opkiln.ir.program import Op
from opkiln.spec.limits import MAX_GRAPH_PORTS


def graph_tangent(op: GraphOp, name: str, by: Collection[str]) -> GraphOp:
    """Forward mode along the inputs `by`. Raises `NoGradient`."""
    ports = tangent_ports(op, name, by, MAX_GRAPH_PORTS, (each for g in op.graphs for each in g.values))
    return derived_graphs(
        op, ports.signature, lambda graph, own: _Tangent(graph, replace(ports, signature=own), op.ops).graph()
    )


class _Tangent(Derivation):
    def __init__(self, forward: Graph, ports: TangentPorts, ops: Mapping[str, Op]) -> None:
        super().__init__(forward, ports.signature, ops)
        self._results = ports.outputs
        self._tangents = dict(ports.inputs)
        for name, tangent in ports.inputs.items():
            self._add_input(tangent, name)

    def graph(self) -> Graph:
        forward = self._forward
        useful = {forward.outputs[port] for port in self._results}
        for node in reversed(forward.nodes):
            if not useful.isdisjoint(node.call.outputs.values()):
                useful.update(v for v in node.call.inputs.values() if forward.values[v].tensor.dtype.is_float)
        for node in forward.nodes:
            seeds = {port: self._tangents[v] for port, v in node.call.inputs.items() if v in self._tangents}
            wanted = [port for port, value in node.call.outputs.items() if value in useful]
            if seeds and wanted:
                self._differentiate(node, seeds, wanted)
        return self._finished({name: self._output(port) for port, name in self._results.items()})

    def _differentiate(self, node: Node, seeds: Mapping[str, str], wanted: Collection[str]) -> None:
        try:
            if written := self._written_op(node):
                derived = self._transposed(node, written, seeds, wanted)
            else:
                derived = derived_tangent(node.call, seeds, wanted)
        except NoGradient as reason:
            if node.name == self._forward.signature.name:  # the op itself, as a graph
                raise
            raise NoGradient(f"its node `{node.name}` ({node.op}) has none: {reason}") from None
        if set(seeds.values()).isdisjoint(derived.call.inputs.values()):  # the node is flat, as `floor` is
            return
        values = {result: node.call.outputs[port] for result, port in derived.results.items()}
        shapes = {result: self._new.values[value] for result, value in values.items()}
        made = self._new.add(node, "jvp", derived.call.program.signature.name, derived.call, shapes)
        self._tangents |= {value: made[result] for result, value in values.items()}

    def _transposed(
        self, node: Node, written: Op, seeds: Mapping[str, str], wanted: Collection[str]
    ) -> Derived:
        """A hand-written gradient is linear in each `d_<output>`. Its gradient there is the tangent."""
        call = self._written(node, written, {}).call
        if not call.program.statements:
            name = written.signature.name
            raise NoGradient(f"its gradient `{name}` has only passthrough bodies; add `compute` to that op")
        outputs = {gradient_name(port): port for port in wanted if gradient_name(port) in call.inputs}
        derived = derived_backward(call, {gradient_name(port): v for port, v in seeds.items()}, outputs)
        return replace(derived, results={result: outputs[port] for result, port in derived.results.items()})

    def _output(self, port: str) -> str:
        forward = self._forward
        value = forward.outputs[port]
        if value in self._tangents:
            return self._tangents[value]
        maker = next((node for node in forward.nodes if value in node.call.outputs.values()), None)
        return self._new.filled(maker or Origin(port, forward.signature.location), forward.values[value], 0)
