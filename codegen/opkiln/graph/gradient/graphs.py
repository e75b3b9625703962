"""The gradient of a graph is a graph: the forward nodes that it needs, and then each node's gradient."""

from collections import defaultdict
from collections.abc import Collection, Mapping

from opkiln.autodiff import NoGradient, gradient_name
from opkiln.autodiff.signatures import float_ports, gradient_signature
from opkiln.autodiff.skipping import with_skips
from opkiln.graph.gradient.builder import Origin
from opkiln.graph.gradient.calls import derived_backward
from opkiln.graph.gradient.derivation import Derivation, derived_graphs
from opkiln.graph.model import Graph, GraphOp, Node
from opkiln.ir.program import Op, Signature
from opkiln.spec.limits import MAX_GRAPH_PORTS


def graph_gradient(op: GraphOp, by: Collection[str] | None = None) -> GraphOp:
    """`by` names the inputs that get a gradient, if not all floats do. Raises `NoGradient`."""
    signature = gradient_signature(op, MAX_GRAPH_PORTS, by)
    signature = signature if by else with_skips(signature, op.signature, op.programs)
    return derived_graphs(op, signature, lambda graph, own: _Reversal(graph, own, op.ops).graph())


class _Reversal(Derivation):
    def __init__(self, forward: Graph, signature: Signature, ops: Mapping[str, Op]) -> None:
        super().__init__(forward, signature, ops)
        self._parts: dict[str, list[str]] = defaultdict(list)  # for each value, the terms of its gradient
        results = {port.name for port in signature.outputs}
        self._inputs = [port.name for port in forward.signature.inputs if gradient_name(port.name) in results]
        self._active = set(self._inputs)
        for node in forward.nodes:
            if not self._active.isdisjoint(node.call.inputs.values()):
                self._active.update(
                    v for v in node.call.outputs.values() if forward.values[v].tensor.dtype.is_float
                )

    def graph(self) -> Graph:
        forward = self._forward
        for port in float_ports(forward.signature.outputs, forward.signature):
            self._seed(gradient_name(port.name), forward.outputs[port.name])
        for node in reversed(forward.nodes):
            self._reverse(node)
        outputs = {gradient_name(name): self._input_gradient(name) for name in self._inputs}

        return self._finished(outputs)

    def _seed(self, name: str, output: str) -> None:
        if name in self._new.values:
            raise NoGradient(f"an output's gradient is called `{name}`, so that constant needs another name")
        self._add_input(name, output)
        self._parts[output].append(name)

    def _reverse(self, node: Node) -> None:
        call, new = node.call, self._new
        reached = {p: v for p, v in call.outputs.items() if v in self._active and self._parts[v]}
        if not reached:
            return
        seeds = {port: new.total(node, new.values[name], self._parts[name]) for port, name in reached.items()}
        if written := self._written_op(node):
            backward = self._written(node, written, seeds)
        else:
            wanted = [port for port, name in call.inputs.items() if name in self._active]
            try:
                backward = derived_backward(call, seeds, wanted)
            except NoGradient as reason:
                raise NoGradient(f"its node `{node.name}` ({node.op}) has none: {reason}") from None
            if not backward.call.inputs:  # the node is flat, as `floor` is
                return
        shapes = {result: self._full_gradient(node, port) for result, port in backward.results.items()}
        made = new.add(node, "grad", backward.call.program.signature.name, backward.call, shapes)
        for result, port in backward.results.items():
            if call.inputs.get(port) in self._active:
                self._parts[call.inputs[port]].append(made[result])

    def _input_gradient(self, name: str) -> str:
        forward = self._forward
        first = next((node for node in forward.nodes if name in node.call.inputs.values()), None)
        like = first or Origin(name, forward.signature.location)
        return self._new.total(like, forward.values[name], self._parts[name])
