"""A call as statements in the graph's own names, and a whole graph as one program."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from opkiln.graph.counts import counts_made
from opkiln.graph.model import Call, Graph, Node, Value
from opkiln.ir.checks import Guard
from opkiln.ir.construct import plus, product, whole_axis
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, ONE, ZERO, Const, Expr, Load, Range, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Program, Requirement, Tensor
from opkiln.ir.renaming import Renaming
from opkiln.ir.statements import Define, Loop, Source
from opkiln.ir.traverse import substitute, tensors_written
from opkiln.spec.dtypes import DType

_LITERAL_DTYPES = {bool: DType.BOOL, int: DType.INT64, float: DType.FLOAT64}


@dataclass(frozen=True)
class Inlined:
    """`tensors` are those that the statements make beside the call's outputs."""

    statements: tuple[Define | Loop, ...]
    tensors: tuple[Tensor, ...]
    requirements: tuple[Requirement, ...]
    guards: tuple[Guard, ...]


def inline_call(call: Call, values: Mapping[str, Value], fresh: NameSupply) -> Inlined:
    program = call.program
    names = {**call.inputs, **call.outputs}
    ports = {port.name for port in program.signature.inputs} | names.keys()
    counts = counts_made(call)
    tensors = []
    for name, tensor in program.tensors.items():
        if name not in ports:
            names[name] = counts[name].name if name in counts else fresh.name(name)
            tensors.append(Tensor(names[name], tensor.dtype, shape_in_graph(tensor, call)))

    def inliner() -> _Inliner:
        return _Inliner(call, values, names, fresh)

    return Inlined(
        tuple(inliner().statement(s) for s in program.statements if isinstance(s, Define | Loop)),
        tuple(tensors),
        tuple(replace(each, condition=inliner().expr(each.condition)) for each in program.requirements),
        tuple(inliner().guard(guard) for guard in program.guards or ()),
    )


def shape_in_graph(tensor: Tensor, call: Call) -> tuple[Expr, ...]:
    """Of one of the program's tensors, with `...` spelt out and not broadcast."""
    own = (substitute(size, call.arguments) for size in tensor.shape[tensor.batched :])
    return (*(call.batch if tensor.batched else ()), *own)


def default_of(program: Program, port: str) -> Expr:
    """What an omitted input reads as."""
    value = next(each.default for each in program.signature.inputs if each.name == port)
    assert value is not None
    return convert(Const(value, _LITERAL_DTYPES[type(value)]), program.tensors[port].dtype)


def omitted_tensor(call: Call, port: str) -> Tensor:
    """An input that is left out, in the graph's sizes and without `...`."""
    tensor = call.program.tensors[port]
    return replace(tensor, shape=shape_in_graph(tensor, call)[len(call.batch) * tensor.batched :])


def copy_statement(target: Tensor, source: str, fresh: NameSupply, text: Source) -> Define:
    indices = tuple(BATCH_INDEX if size == BATCH_SIZE else fresh.var("i") for size in target.shape)
    return Define(target.name, indices, Load(source, indices, target.dtype), text)


def whole_program(graph: Graph) -> Program:
    """It has no statements if a node has no `compute`."""
    whole = _Whole(graph)
    for node in graph.nodes:
        whole.add(node)
    return whole.program()


class _Whole:
    def __init__(self, graph: Graph) -> None:
        self.graph, self.fresh = graph, NameSupply()
        self.statements: list[Define | Loop] = []
        self.requirements = list(graph.requirements)
        self.values = dict(graph.values)
        self.final_after: dict[str, str] = {}
        # An output may be named like a constant, which the program must then know by another name.
        self.moved = {
            name: self._like(graph.values[name].tensor).name
            for name in graph.constants
            if name in graph.outputs
        }

    def add(self, node: Node) -> None:
        call = node.call
        inputs = {port: self.moved.get(value, value) for port, value in call.inputs.items()}
        omitted = (port.name for port in call.program.signature.inputs if port.name not in call.inputs)
        inputs |= {port: self._filled(node, port) for port in omitted}
        self._extend(inline_call(replace(call, inputs=inputs), self.values, self.fresh))
        for count in counts_made(call).values() if call.program.statements else ():
            self.final_after[count.name] = tensors_written(self.statements[-1])[0]

    def program(self) -> Program:
        graph = self.graph
        for port in graph.signature.outputs:
            value = graph.outputs[port.name]
            source = self.moved.get(value, value)
            tensor = self._declare(replace(self.values[source].tensor, name=port.name))
            text = Source(f"{port.name} = {value}", port.location)
            self.statements.append(copy_statement(tensor, source, self.fresh, text))

        is_computable = all(node.call.program.statements for node in graph.nodes)
        return Program(
            graph.signature,
            graph.types,
            graph.choices,
            {name: value.tensor for name, value in self.values.items()},
            tuple(self.requirements if is_computable else graph.requirements),
            tuple(self.statements) if is_computable else (),
            (),
            {self.moved.get(name, name): constant.array for name, constant in graph.constants.items()},
            final_after=self.final_after if is_computable else {},
        )

    def _extend(self, inlined: Inlined) -> None:
        self.statements += inlined.statements
        self.requirements += inlined.requirements
        for tensor in inlined.tensors:
            self._declare(tensor)

    def _declare(self, tensor: Tensor) -> Tensor:
        self.values[tensor.name] = Value(tensor)
        return tensor

    def _like(self, tensor: Tensor) -> Tensor:
        return self._declare(replace(tensor, name=self.fresh.name(tensor.name)))

    def _filled(self, node: Node, port: str) -> str:
        """An omitted input is still a tensor, which a subscript can leave."""
        program = node.call.program
        tensor = self._like(omitted_tensor(node.call, port))
        indices = tuple(self.fresh.var("i") for _ in tensor.shape)
        text = Source(f"{port} = default", node.location)
        self.statements.append(Define(tensor.name, indices, default_of(program, port), text))
        return tensor.name


class _Inliner(Renaming):
    """For one statement. The program's `...` becomes an index for each axis of the call's batch."""

    def __init__(
        self, call: Call, values: Mapping[str, Value], names: Mapping[str, str], fresh: NameSupply
    ) -> None:
        self.call, self.values, self.names, self.fresh = call, values, names, fresh
        self.batch = tuple(BATCH_INDEX if size == BATCH_SIZE else fresh.var("i") for size in call.batch)
        self.variables: dict[Var, Expr] = dict(call.arguments)

    def variable(self, var: Var) -> Expr:
        if var not in self.variables:
            self.variables[var] = self._new(var)
        return self.variables[var]

    def tensor(self, name: str) -> str:
        return self.names[name]

    def subscripts(self, tensor: str, indices: Sequence[Expr]) -> tuple[Expr, ...]:
        if not self.call.program.tensors[tensor].batched:
            return super().subscripts(tensor, indices)
        assert indices[0] == BATCH_INDEX
        own = super().subscripts(tensor, indices[1:])
        if tensor not in self.call.inputs:
            return (*self.batch, *own)
        shape = self.values[self.names[tensor]].tensor.shape
        leading = shape[: len(shape) - len(own)]
        along = self.batch[len(self.batch) - len(leading) :]
        return (*(ZERO if size == ONE else index for size, index in zip(leading, along, strict=True)), *own)

    def ranges(self, span: Range) -> tuple[Range, ...]:
        if span.var == BATCH_INDEX:
            # A reduction needs a range, even where `...` is no axes at all.
            return tuple(map(whole_axis, self.batch, self.call.batch)) or (
                whole_axis(self.fresh.var("i"), ONE),
            )
        return super().ranges(span)

    def expr(self, expr: Expr) -> Expr:
        if isinstance(expr, Load) and expr.tensor not in self.names:
            return default_of(self.call.program, expr.tensor)
        return super().expr(expr)

    def _new(self, var: Var) -> Expr:
        if var == BATCH_SIZE:
            return product(self.call.batch)
        if var != BATCH_INDEX:
            return self.fresh.var(var.name, var.dtype)
        position: Expr = ZERO
        for index, size in zip(self.batch, self.call.batch, strict=True):
            position = plus(product([position, size]), index)
        return position
