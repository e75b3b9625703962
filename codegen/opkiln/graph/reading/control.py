"""Adds a node with `if` or `while`. Its graphs are not flattened, but called by a kernel of their own."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NoReturn

from opkiln.frontend.mistakes import counted, each
from opkiln.graph.model import Call, Callee, Control, GraphOp, Role
from opkiln.graph.reading.draft import Draft, Operand, Shape, Site, new_value
from opkiln.graph.reading.programs import program_number
from opkiln.graph.reading.settings import Settings
from opkiln.graph.reading.shapes import is_batched
from opkiln.graph.reading.wiring import CONDITION, Flow, WiredNode, output_key
from opkiln.graph.synthetic import port_of
from opkiln.ir.construct import call, integer
from opkiln.ir.expressions import ONE, ZERO, Const, Expr, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Attr, DerivedSize, Port, Program, Signature, Tensor
from opkiln.ir.statements import Code, Opaque
from opkiln.ir.text import spell
from opkiln.ir.traverse import free_vars
from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType
from opkiln.spec.limits import MAX_CONTROL_PORTS, MAX_CORE_RANK, MAX_OPEN_SIZE

_WRAP_IT = "wrap it in a graph that has none"


def add_control(node: WiredNode, flow: Flow, settings: Settings, draft: Draft) -> None:
    _ControlNode(node, flow, settings, draft).add()


class _ControlNode:
    def __init__(self, node: WiredNode, flow: Flow, settings: Settings, draft: Draft) -> None:
        self.node, self.flow, self.settings, self.draft = node, flow, settings, draft
        self.site, self.signature = Site.of(node), flow.graphs[0].signature
        self.made: dict[Var, None] = {}  # its open sizes
        self.steps: Expr | None = None

    def add(self) -> None:
        node, draft = self.node, self.draft
        each(self._check_graph, self.flow.graphs)
        names = [port.name for port in self.signature.inputs] + [CONDITION] * (CONDITION in node.inputs)
        if missing := [name for name in names if name not in node.inputs]:
            self._fail(
                f"`{node.name}` leaves out `{missing[0]}`", "with `if` or `while`, connect every input"
            )
        operands = {name: self._operand(name) for name in names}
        callees = tuple(self._callee(graph, operands) for graph in self.flow.graphs)
        results = [self._result(port, callees, operands) for port in self.signature.outputs]
        control = Control(callees, self._condition(operands), self.flow.carry, tuple(self.settings.scalars))

        values = {y.name: new_value(output_key(node.name, y.name), y.dtype, y.shape) for y in results}
        for value in values.values():
            draft.by_key[value.tensor.name] = draft.add_value(value).tensor.name
        inputs = [replace(operand.value.tensor, name=port) for port, operand in operands.items()]
        program, arguments = self._program(control, inputs, results)
        wiring = {port: operand.name for port, operand in operands.items()}
        outputs = {port: value.tensor.name for port, value in values.items()}
        made = Call(program, wiring, outputs, arguments, control=control)
        draft.add_call(self.site, self.signature.name, made, Role.OP, draft.after(node))
        draft.ends[node.name] = (node.name,)

    def _fail(self, message: str, fix: str, location: Location | None = None) -> NoReturn:
        self.draft.reporter.fail(location or self.site.location, message, fix)

    def _check_graph(self, graph: GraphOp) -> None:
        signature = graph.signature
        ports = (*signature.inputs, *signature.outputs)
        cannot = f"`{signature.name}` cannot run under `if` or `while`"
        for port in ports:
            if port.batched or port.updates or port.format != "ND":
                what = "`...`" if port.batched else "an update in place" if port.updates else "a format"
                self._fail(f"{cannot}, since `{port.name}` has {what}", _WRAP_IT)
            if any(dtype.is_complex for dtype in signature.dtypes(port)):
                self._fail(f"{cannot}, since `{port.name}` is complex", "pass its two parts")
        if len(ports) > MAX_CONTROL_PORTS:
            message = f"{cannot}: it has {len(ports)} ports, and the limit is {MAX_CONTROL_PORTS}"
            self._fail(message, "stack tensors of one shape")
        if _interface(signature) != _interface(self.signature):
            message = f"`{signature.name}` and `{self.signature.name}` must declare the same names"
            self._fail(message, "give both the same types, attrs, inputs and outputs, in the same order")

    def _operand(self, port: str) -> Operand:
        operand = self.draft.operand(self.node.inputs[port])
        if is_batched(operand.shape):
            message = f"{operand.described} has `...`, which a node with `if` or `while` cannot take"
            self._fail(message, "name these axes in the graph's inputs", operand.text.location)
        return self.draft.in_format(operand, "ND", self.site, port)

    def _callee(self, graph: GraphOp, operands: Mapping[str, Operand]) -> Callee:
        for port in graph.signature.inputs:
            if len((x := operands[port.name]).shape) != len(port.shape):
                axes = counted(len(port.shape), "axis", "axes")
                message = (
                    f"{x.described} does not fit `{port.name}` of `{graph.signature.name}`, which has {axes}"
                )
                self._fail(message, "change its rank with a `reshape` node", x.text.location)
        return Callee(
            graph, program_number(self.node.name, graph.signature, self.settings, operands, self.draft)
        )

    def _condition(self, operands: Mapping[str, Operand]) -> str:
        port = self.flow.repeated_while or CONDITION
        x = operands[port]
        if x.dtype is not DType.BOOL or any(size != ONE or port != CONDITION for size in x.shape):
            message = f"a condition must be `bool[]`, but {x.described} is {x.dtype}"
            self._fail(message, "compare it with something, and reduce or reshape that", x.text.location)
        return port

    def _result(self, port: Port, callees: Iterable[Callee], operands: Mapping[str, Operand]) -> Tensor:
        """Its axes are the constants that all which it may be agree on, and else open sizes."""
        graphs = (callee.op.graphs[callee.number] for callee in callees)
        candidates = [graph.values[graph.outputs[port.name]].tensor for graph in graphs]
        starts = [operands[x].value.tensor for x, output in self.flow.carry.items() if output == port.name]
        first, *others = (*candidates, *starts)
        for other in others:
            if (other.dtype, len(other.shape)) != (first.dtype, len(first.shape)):
                kinds = (f"{x.dtype} with {counted(len(x.shape), 'axis', 'axes')}" for x in (first, other))
                message = "`{}.{}` may be {} or {}".format(self.node.name, port.name, *kinds)
                self._fail(message, "give both one dtype and one rank")
        is_stacked = bool(self.flow.repeated_while) and not starts
        if (rank := len(first.shape) + is_stacked) > MAX_CORE_RANK:
            self._fail(f"stacked, `{port.name}` has more than {MAX_CORE_RANK} axes", "merge some of them")
        if port.name in self.flow.shapes:
            return Tensor(port.name, first.dtype, self._declared(port.name, rank))
        shape = [
            size if isinstance(size, Const) and all(x.shape[axis] == size for x in others) else None
            for axis, size in enumerate(first.shape)
        ]
        axes: list[Expr] = [size or self._opened(f"{port.name}_{axis}") for axis, size in enumerate(shape)]
        if is_stacked:
            self.steps = self.steps or self._opened("Steps")
            axes.insert(0, self.steps)
        return Tensor(port.name, first.dtype, tuple(axes))

    def _opened(self, hint: str) -> Var:
        size = self.draft.sizes.opened(self.node.name, hint, self.site.location)
        self.made[size] = None
        return size

    def _declared(self, output: str, rank: int) -> Shape:
        location, written = self.flow.shapes[output]
        if len(written) != rank:
            message = f"`{self.node.name}.{output}` has {counted(rank, 'axis', 'axes')}, not {len(written)}"
            self._fail(message, "list each axis; a stacked output has the steps first", location)
        shape = tuple(map(self.draft.sizes.fold_written, written))
        for size in shape:
            if isinstance(size, Var) and size in self.flow.sizes:
                self.made[size] = None
            elif not self.draft.sizes.require(call("ge", size, ZERO), self.node.name, "a shape", location):
                self._fail(f"`shapes` holds the negative size {spell(size)}", "correct it", location)
        return shape

    def _program(
        self, control: Control, inputs: list[Tensor], outputs: list[Tensor]
    ) -> tuple[Program, dict[Var, Expr]]:
        """To all but the emitter it is a passthrough, whose text tells it from others."""
        sizes, location = self.draft.sizes, self.site.location
        tensors = {x.name: x for x in (*inputs, *outputs)}
        used = {var for x in tensors.values() for size in x.shape for var in free_vars(size)}
        fresh = NameSupply([*tensors, *(var.name for var in used)])
        passed = {
            Var(fresh.identifier(name), value.dtype): sizes.fold_written(value)
            for name, value in self.settings.scalars.items()
        }
        graph_attrs = [attr.var for attr in sizes.signature.attrs if attr.var in used]
        signature = Signature(
            "while" if self.flow.repeated_while else "if",
            "",
            location,
            {},
            tuple(Attr(var, None) for var in (*passed, *graph_attrs)),
            (),
            tuple(port_of(x, location) for x in inputs),
            (),
            tuple(port_of(y, location) for y in outputs),
            tuple(DerivedSize(size.name, integer(MAX_OPEN_SIZE), "", at_most=True) for size in self.made),
            (),
            tuple(name for name in sizes.signature.sizes if Var(name) in used - self.made.keys()),
        )
        has_effects = any(n.call.has_effects for c in control.callees for n in c.op.graphs[c.number].nodes)
        numbers = [callee.number for callee in control.callees]
        text = Code(f"{control.summary} {numbers} {control.attrs}", location)
        body = Opaque("c", text, logical_type=signature.name.title(), effects=has_effects)
        tensors |= {size.name: Tensor(size.name, DType.INT64, ()) for size in self.made}
        return Program(signature, {}, {}, tensors, (), (), (body,)), {**{var: var for var in used}, **passed}


def _interface(signature: Signature) -> object:
    ports = [[port.name for port in each] for each in (signature.inputs, signature.outputs)]
    return ports, list(signature.types), [attr.var for attr in signature.attrs], signature.choices
