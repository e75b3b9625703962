"""What forward and reverse mode over a graph share."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from opkiln.autodiff import NoGradient, gradient_name
from opkiln.autodiff.signatures import float_ports, is_variant_of
from opkiln.graph.gradient.builder import Builder, reshaped
from opkiln.graph.gradient.calls import Derived, written_backward
from opkiln.graph.inline import shape_in_graph, whole_program
from opkiln.graph.model import Graph, GraphOp, Node, Value
from opkiln.ir.expressions import ONE
from opkiln.ir.pairs import paired_signature
from opkiln.ir.program import Op, Requirement, Signature
from opkiln.ir.traverse import substitute


def derived_graphs(op: GraphOp, signature: Signature, derive: Callable[[Graph, Signature], Graph]) -> GraphOp:
    if op.callees:
        raise NoGradient("one of its nodes has `if` or `while`")
    signature = replace(signature, workspaces=())
    graphs = tuple(
        derive(graph, paired_signature(signature, graph.types))
        for graph, program in zip(op.graphs, op.programs, strict=True)
        if is_variant_of(program, signature)
    )
    return GraphOp(
        signature, tuple(map(whole_program, graphs)), (), graphs=graphs, ops=op.ops, files=op.files
    )


class Derivation:
    """A derivative of `forward` while it is being made. It starts with a copy of each forward node."""

    def __init__(self, forward: Graph, signature: Signature, ops: Mapping[str, Op]) -> None:
        self._forward = forward
        self._ops = ops
        self._new = Builder(forward, signature)
        self._requirements = list(forward.requirements)
        for node in forward.nodes:
            self._repeat(node)

    def _finished(self, outputs: Mapping[str, str]) -> Graph:
        """Without the nodes that no output needs."""
        forward, new = self._forward, self._new
        nodes = _needed(new.nodes, set(outputs.values()))
        if effectful := [
            node for node in nodes if node.call.has_effects and node.name in _names(forward.nodes)
        ]:
            raise NoGradient(
                f"`{effectful[0].name}` has effects, and its gradient would have to run it again"
            )
        used = {name for node in nodes for name in (*node.call.inputs.values(), *node.call.outputs.values())}
        used.update(port.name for port in new.signature.inputs)
        return replace(
            forward,
            signature=new.signature,
            values={name: value for name, value in new.values.items() if name in used},
            constants={name: constant for name, constant in forward.constants.items() if name in used},
            nodes=nodes,
            outputs=outputs,
            requirements=tuple(self._requirements),
        )

    def _add_input(self, name: str, like: str) -> None:
        value = self._new.values[like]
        self._new.values[name] = reshaped(value, name, value.tensor.shape)

    def _repeat(self, node: Node) -> None:
        """The gradient reads values as they were before an update, so nothing is updated in place."""
        call, program = node.call, node.call.program
        if call.updates and program.statements:
            outputs = tuple(replace(port, updates=None) for port in program.signature.outputs)
            signature = replace(program.signature, outputs=outputs)
            call = replace(call, program=replace(program, signature=signature, passthrough=()))
        elif call.updates:
            updated = (port.updates for port in program.signature.outputs if port.updates)
            copies = {port: self._new.copy(node, call.inputs[port]) for port in updated}
            call = replace(call, inputs={**call.inputs, **copies})
        self._new.nodes.append(replace(node, call=call, after=(), parallel=None, host=None))

    def _written_op(self, node: Node) -> Op | None:
        op = self._ops.get(node.op)
        if op and op.gradient and op.signature.name == node.call.program.signature.name:
            return self._ops[op.gradient]
        return None

    def _written(self, node: Node, written: Op, seeds: Mapping[str, str]) -> Derived:
        call, forward = node.call, node.call.program.signature
        values = {**call.inputs, **call.outputs}
        values |= {gradient_name(port): name for port, name in seeds.items()}
        declared = {port.name for port in written.signature.inputs}
        for port in forward.inputs:
            if port.name in declared and port.name not in values and port.default is not None:
                values[port.name] = self._new.filled(node, self._full_gradient(node, port.name), port.default)
        for port in float_ports(forward.outputs, forward):
            if (name := gradient_name(port.name)) in declared and name not in values:
                values[name] = self._new.filled(node, self._new.values[call.outputs[port.name]], 0)
        backward = written_backward(call, written, values)
        self._requirements += (
            Requirement(substitute(each.condition, backward.call.arguments), each.source)
            for each in written.signature.requirements
        )
        return backward

    def _full_gradient(self, node: Node, port: str) -> Value:
        """Like the value at an input, once it is broadcast."""
        tensor = node.call.program.tensors[port]
        shape = shape_in_graph(tensor, node.call)
        if port not in node.call.inputs:
            return Value(replace(tensor, shape=shape))
        value = self._new.values[node.call.inputs[port]]
        own = (ONE,) * (len(shape) - len(value.tensor.shape)) + value.tensor.shape
        leading = len(node.call.batch) if tensor.batched else 0
        batch = (whole if size == ONE else size for size, whole in zip(own[:leading], shape, strict=False))
        return reshaped(value, port, (*batch, *own[leading:]))


def _names(nodes: Sequence[Node]) -> set[str]:
    return {node.name for node in nodes}


def _needed(nodes: Sequence[Node], wanted: set[str]) -> tuple[Node, ...]:
    kept = []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.call.outputs.values()):
            kept.append(node)
            wanted.update(node.call.inputs.values())
    return tuple(reversed(kept))
