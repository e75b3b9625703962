"""The gradient of a graph is a graph: the forward nodes that it needs, and then each node's gradient."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

from opkiln.autodiff import NoGradient, gradient_name
from opkiln.autodiff.signatures import float_ports, gradient_signature, is_variant_of
from opkiln.graph.gradient.builder import Builder, Origin, reshaped
from opkiln.graph.gradient.calls import Backward, derived_backward, written_backward
from opkiln.graph.inline import shape_in_graph, whole_program
from opkiln.graph.model import Graph, GraphOp, Node, Value
from opkiln.ir.expressions import ONE
from opkiln.ir.pairs import paired_signature
from opkiln.ir.program import Op, Requirement, Signature
from opkiln.ir.traverse import substitute
from opkiln.spec.limits import MAX_GRAPH_PORTS


def graph_gradient(op: GraphOp) -> GraphOp:
    """Raises `NoGradient`."""
    signature = replace(gradient_signature(op, MAX_GRAPH_PORTS), workspaces=())
    variants = [
        g for g, program in zip(op.graphs, op.programs, strict=True) if is_variant_of(program, signature)
    ]
    graphs = tuple(
        _Reversal(graph, paired_signature(signature, graph.types), op.ops).graph() for graph in variants
    )
    return GraphOp(
        signature, tuple(map(whole_program, graphs)), (), graphs=graphs, ops=op.ops, files=op.files
    )


class _Reversal:
    def __init__(self, forward: Graph, signature: Signature, ops: Mapping[str, Op]) -> None:
        self._forward = forward
        self._ops = ops
        self._new = Builder(forward, signature)
        self._parts: dict[str, list[str]] = defaultdict(list)  # for each value, the terms of its gradient
        self._requirements = list(forward.requirements)
        self._inputs = [port.name for port in float_ports(forward.signature.inputs, forward.signature)]
        self._active = set(self._inputs)
        for node in forward.nodes:
            if not self._active.isdisjoint(node.call.inputs.values()):
                self._active.update(
                    v for v in node.call.outputs.values() if forward.values[v].tensor.dtype.is_float
                )

    def graph(self) -> Graph:
        forward, new = self._forward, self._new
        for port in float_ports(forward.signature.outputs, forward.signature):
            self._seed(gradient_name(port.name), forward.outputs[port.name])
        for node in forward.nodes:
            self._repeat(node)
        for node in reversed(forward.nodes):
            self._reverse(node)
        outputs = {gradient_name(name): self._input_gradient(name) for name in self._inputs}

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

    def _seed(self, name: str, output: str) -> None:
        if name in self._new.values:
            raise NoGradient(f"an output's gradient is called `{name}`, so that constant needs another name")
        value = self._new.values[output]
        self._new.values[name] = reshaped(value, name, value.tensor.shape)
        self._parts[output].append(name)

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

    def _reverse(self, node: Node) -> None:
        call, new = node.call, self._new
        reached = {p: v for p, v in call.outputs.items() if v in self._active and self._parts[v]}
        if not reached:
            return
        seeds = {port: new.total(node, new.values[name], self._parts[name]) for port, name in reached.items()}
        op = self._ops.get(node.op)
        if op and op.gradient and op.signature.name == call.program.signature.name:
            backward = self._written(node, self._ops[op.gradient], seeds)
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

    def _written(self, node: Node, written: Op, seeds: Mapping[str, str]) -> Backward:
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

    def _input_gradient(self, name: str) -> str:
        forward = self._forward
        first = next((node for node in forward.nodes if name in node.call.inputs.values()), None)
        like = first or Origin(name, forward.signature.location)
        return self._new.total(like, forward.values[name], self._parts[name])


def _names(nodes: Sequence[Node]) -> set[str]:
    return {node.name for node in nodes}


def _needed(nodes: Sequence[Node], wanted: set[str]) -> tuple[Node, ...]:
    kept = []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.call.outputs.values()):
            kept.append(node)
            wanted.update(node.call.inputs.values())
    return tuple(reversed(kept))
