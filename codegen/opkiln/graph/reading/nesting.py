"""Flattens a node whose op is a graph: its nodes are copied in, with the sizes that they have here."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from opkiln.graph.formats import BLOCKED_FORMATS
from opkiln.graph.inline import default_of
from opkiln.graph.model import Graph, Node, Role, Value
from opkiln.graph.reading.draft import Draft, Operand, Shape, Site, declared_shape, new_value
from opkiln.graph.reading.movement import Mover
from opkiln.graph.reading.solving import Solution
from opkiln.graph.reading.wiring import WiredNode, output_key
from opkiln.graph.synthetic import requiring_call
from opkiln.ir.expressions import BATCH_SIZE, ONE, Const, Expr
from opkiln.ir.pairs import unpaired_tensor
from opkiln.ir.program import Port, Program
from opkiln.ir.traverse import loads, substitute

_CHECK = ":requires"


def expected_formats(graph: Graph) -> dict[str, str]:
    """The plain format that the nodes of a graph take each of its `ND` inputs to be in, if they agree.

    So a value is converted for a nested graph as it would be for the same nodes written out.
    """
    taken: defaultdict[str, set[str]] = defaultdict(set)
    for port in graph.signature.outputs:
        taken[graph.outputs[port.name]] |= {port.format} - {"ND", *BLOCKED_FORMATS}
    for node in reversed(graph.nodes):
        signature, call = node.call.program.signature, node.call
        heirs = [call.outputs[port.name] for port in signature.outputs if port.format == "ND"]
        for port in (port for port in signature.inputs if port.name in call.inputs):
            value = graph.values[call.inputs[port.name]].tensor
            if node.role is Role.CONVERSION or port.format != "ND":
                taken[value.name].add("NCHW" if port.format == "ND" else port.format)
            elif node.role is Role.OP:
                alike = (heir for heir in heirs if graph.values[heir].tensor.shape == value.shape)
                taken[value.name].update(*(taken[heir] for heir in alike))
    inputs = (port.name for port in graph.signature.inputs if port.format == "ND")
    return {name: taken[name].pop() for name in inputs if len(taken[name]) == 1}


def add_nested(
    node: WiredNode, inner: Graph, operands: Mapping[str, Operand], solution: Solution, draft: Draft
) -> dict[str, Value]:
    """Returns the value of each output."""
    return _Flattener(node, inner, solution, draft).flatten(operands)


class _Flattener:
    def __init__(self, node: WiredNode, inner: Graph, solution: Solution, draft: Draft) -> None:
        self.node, self.inner, self.solution, self.draft = node, inner, solution, draft
        self.site = Site.of(node)
        self.names: dict[str, str] = {}  # of the inner graph's values, here
        self.sizes: dict[Expr, Expr] = {}

    def flatten(self, operands: Mapping[str, Operand]) -> dict[str, Value]:
        inner, draft = self.inner, self.draft
        for port in inner.signature.inputs:
            self.names[port.name] = self._input(port, operands.get(port.name)).tensor.name
        for name, constant in inner.constants.items():
            if constant not in draft.shared_constants:
                draft.shared_constants[constant] = self._add_value(inner.values[name])
                draft.constants[draft.shared_constants[constant]] = constant
            self.names[name] = draft.shared_constants[constant]

        start = len(draft.nodes)
        first = draft.after(self.node)
        if inner.requirements:
            check, verdict = _requirements_node(inner)
            self._add_value(verdict)
            self._add_node(check, first)
            first = (draft.nodes[-1].name,)
        made: set[str] = set()
        for each in inner.nodes:
            is_first = not each.after and made.isdisjoint(each.call.inputs.values())
            made.update(each.call.outputs.values())
            for name in each.call.outputs.values():
                self._add_value(inner.values[name])
            self._add_node(each, first if is_first else ())
        results = self._results(made, first)
        draft.ends[self.node.name] = _last_nodes(draft.nodes[start:]) or first
        return results

    def _input(self, port: Port, operand: Operand | None) -> Value:
        """A graph's inputs are whole tensors: omitted ones are filled, and smaller ones broadcast."""
        own = unpaired_tensor(self.inner.values[port.name].tensor, port)
        shape = self._shape(own.shape)
        mover = Mover(self.draft, self.site.beside(f"{port.name}_whole"))
        if operand is None:
            program = Program(self.inner.signature, {}, {}, {port.name: own}, (), (), ())
            return mover.fill(default_of(program, port.name), shape)
        given = operand.value.tensor.shape
        if len(given) < len(shape) or any(a == ONE != b for a, b in zip(given, shape, strict=True)):
            return mover.broadcast(operand.value, shape)
        return operand.value

    def _results(self, made: set[str], after: tuple[str, ...]) -> dict[str, Value]:
        """Each is a tensor of its own, as an op's are, so that updating one changes nothing else."""
        results = {}
        for port in sorted(self.inner.signature.outputs, key=lambda port: not port.updates):
            source = self.inner.outputs[port.name]
            value = self.draft.values[self.names[source]]
            if port.is_paired and not value.tensor.dtype.is_complex:
                value = self.draft.add_value(Value(unpaired_tensor(value.tensor, port)))
            if source not in made:
                value = Mover(self.draft, self.site.beside(f"{port.name}_copy"), after).copy(value)
            made.discard(source)
            if not port.updates and port.format not in BLOCKED_FORMATS:
                value = self.draft.add_value(replace(value, format=port.format))
            results[port.name] = value
        return results

    def _size(self, size: Expr) -> Expr:
        if isinstance(size, Const):
            return size
        if size not in self.sizes:
            self.sizes[size] = self.draft.sizes.fold(substitute(size, self.solution.arguments))
        return self.sizes[size]

    def _shape(self, shape: Shape) -> Shape:
        if shape[:1] == (BATCH_SIZE,):
            return (*self.solution.batch, *map(self._size, shape[1:]))
        return tuple(map(self._size, shape))

    def _inside(self, name: str) -> str:
        return output_key(self.node.name, name)

    def _add_value(self, value: Value) -> str:
        name = self.names[value.tensor.name] = self._inside(value.tensor.name)
        self.draft.add_value(
            new_value(name, value.tensor.dtype, self._shape(declared_shape(value)), value.format)
        )
        return name

    def _add_node(self, node: Node, after: tuple[str, ...]) -> None:
        call = replace(
            node.call,
            inputs={port: self.names[value] for port, value in node.call.inputs.items()},
            outputs={port: self.names[value] for port, value in node.call.outputs.items()},
            arguments={var: self._size(value) for var, value in node.call.arguments.items()},
            batch=self._shape(node.call.batch),
        )
        after = (*after, *map(self._inside, node.after))
        copy = replace(node, name=self._inside(node.name), call=call, after=after)
        self.draft.add_node(self.node.annotations.given_to(copy))


def _requirements_node(graph: Graph) -> tuple[Node, Value]:
    """A node that only tests what a graph requires of the values of its inputs."""
    signature = graph.signature
    read = {load.tensor for each in graph.requirements for load in loads(each.condition)}
    inputs = [graph.values[port.name].tensor for port in signature.inputs if port.name in read]
    call, verdict = requiring_call(signature, graph.requirements, inputs, _CHECK)
    return Node(_CHECK, signature.name, call, signature.location, Role.VIEW), verdict


def _last_nodes(nodes: list[Node]) -> tuple[str, ...]:
    read = {value for node in nodes for value in node.call.inputs.values()}
    awaited = {name for node in nodes for name in node.after}
    return tuple(n.name for n in nodes if n.name not in awaited and read.isdisjoint(n.call.outputs.values()))
