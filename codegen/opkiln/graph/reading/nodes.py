"""Adds the node of an op to a draft, with the conversions and transposes that it needs around it."""

from collections.abc import Mapping
from dataclasses import replace

from opkiln.graph.formats import BLOCKED_FORMATS, nchw_shape
from opkiln.graph.model import Call, GraphOp, Role, Value
from opkiln.graph.reading.draft import Draft, Operand, Shape, Site, declared_shape, new_value
from opkiln.graph.reading.movement import Mover
from opkiln.graph.reading.nesting import add_nested, expected_formats
from opkiln.graph.reading.programs import program_number
from opkiln.graph.reading.settings import AXIS, Settings
from opkiln.graph.reading.shapes import fixed_integer, is_batched, named_axes, position_of
from opkiln.graph.reading.solving import Solution, solve
from opkiln.graph.reading.wiring import WiredNode, output_key
from opkiln.graph.synthetic import sizing_call
from opkiln.ir.expressions import ONE, Var
from opkiln.ir.program import Op, Port, Program


def add_op(node: WiredNode, op: Op, settings: Settings, draft: Draft) -> None:
    _OpNode(node, op, settings, draft).add()


def add_size(node: WiredNode, size: Var, draft: Draft) -> None:
    x = draft.operand(node.inputs["x"])
    if x.dtype.is_float or x.dtype.is_complex or any(length != ONE for length in x.shape):
        message = f"`{size.name}` must be read from one integer or bool, but {x.described} is {x.dtype}"
        draft.reporter.fail(x.text.location, message, "pick or reduce its elements, and `cast` a float")
    call, done = sizing_call(x.value.tensor, size, node.name, node.spec.location)
    draft.add_value(done)
    draft.add_call(Site.of(node), "size", call, Role.OP)
    draft.ends[node.name] = (node.name,)


class _OpNode:
    def __init__(self, node: WiredNode, op: Op, settings: Settings, draft: Draft) -> None:
        self.node, self.op, self.settings, self.draft = node, op, settings, draft
        self.site, self.updates = Site.of(node), node.updates
        self.ports = [port for port in op.signature.inputs if port.name in node.inputs]

    def add(self) -> None:
        node, op, draft = self.node, self.op, self.draft
        given = {port.name: draft.operand(node.inputs[port.name]) for port in self.ports}
        number = program_number(node.name, op.signature, self.settings, given, draft)
        expected = expected_formats(op.graphs[number]) if isinstance(op, GraphOp) else {}
        formatted = self._in_formats(given, expected)
        axis = self._axis(formatted)
        operands = {port.name: self._prepared(port, formatted, axis) for port in self.ports}

        solution = solve(self.site, op.programs[number], self.settings, operands, draft)
        if isinstance(op, GraphOp):
            results = add_nested(node, op.graphs[number], operands, solution, draft)
        else:
            results = self._call(op.programs[number], operands, solution)
        for port in op.signature.outputs:
            value = results[port.name]
            if not port.updates:
                value = self._with_format(self._axis_restored(port, value, axis), port, given, formatted)
            draft.by_key[output_key(node.name, port.name)] = value.tensor.name

    def _call(
        self, program: Program, operands: Mapping[str, Operand], solution: Solution
    ) -> dict[str, Value]:
        node, draft, results = self.node, self.draft, {}
        for port in program.signature.outputs:
            name, dtype = output_key(node.name, port.name), program.declared_dtypes[port.name]
            if port.updates:
                old = draft.values[operands[port.updates].name]
                value = replace(old, tensor=replace(old.tensor, name=name))
            else:
                value = new_value(name, dtype, solution.shapes[port.name], port.format)
            results[port.name] = draft.add_value(value)
        inputs = {port: operand.name for port, operand in operands.items()}
        outputs = {port: value.tensor.name for port, value in results.items()}
        call = Call(program, inputs, outputs, solution.arguments, solution.batch)
        draft.add_call(self.site, program.signature.name, call, Role.OP, draft.after(node))
        draft.ends[node.name] = (node.name,)
        return results

    def _in_formats(self, given: Mapping[str, Operand], expected: Mapping[str, str]) -> dict[str, Operand]:
        """`ND` ports that are declared alike pair their elements up, so they get the format of the first."""
        shared: dict[tuple[bool, Shape], str] = {}
        formatted = {}
        # What is updated in place cannot be converted, so it goes first.
        for port in sorted(self.ports, key=lambda port: port.name not in self.updates):
            operand, format = given[port.name], expected.get(port.name, port.format)
            own = operand.value.format
            if format == "ND" and (blocked := self._blocked_format(port, given)):
                stored = self.draft.in_format(operand, blocked, self.site, port.name)
                if stored is not operand:
                    self._refuse_update(port, operand, f"it is {own}, and the other ports take {blocked}")
                formatted[port.name] = replace(stored, value=Value(stored.value.tensor))
                continue
            if format == "ND" and own != "ND":
                format = shared.setdefault(
                    (port.batched, port.shape), "NCHW" if own in BLOCKED_FORMATS else own
                )
            formatted[port.name] = self.draft.in_format(operand, format, self.site, port.name)
            if formatted[port.name] is not operand:
                self._refuse_update(port, operand, f"it is {own}, and the port takes {format}")
        return {port.name: formatted[port.name] for port in self.ports}

    def _blocked_format(self, port: Port, given: Mapping[str, Operand]) -> str | None:
        """The blocked format that an `ND` port sees as it is stored, where NCHW could not serve."""
        value = given[port.name].value
        if value.logical_shape and len(value.logical_shape) < len(port.shape):
            return value.format
        is_elementwise = all(each.batched and not each.shape for each in self.ports)
        has_results = any(not each.updates for each in self.op.signature.outputs)
        if isinstance(self.op, GraphOp) or has_results or not is_elementwise or not value.tensor.shape:
            return None
        updated = (given[name].value for name in self.updates)
        blocked = next((each for each in updated if each.logical_shape), None)
        # Padding would hide a broadcast, or channels that differ in number.
        tensors = (each.value for each in given.values() if each.shape)
        if blocked and all(
            len(declared_shape(each)) == 4 and nchw_shape(each) == blocked.logical_shape for each in tensors
        ):
            return blocked.format
        return None

    def _refuse_update(self, port: Port, operand: Operand, problem: str) -> None:
        if port.name in self.updates:
            message = f"`{self.node.name}.{port.name}` cannot update `{operand.text}` in place: {problem}"
            self.draft.reporter.fail(
                operand.text.location, message, "keep it in the layout that the op works in"
            )

    def _axis(self, operands: Mapping[str, Operand]) -> int:
        """Counted from the end of the inputs as they are once broadcast."""
        if AXIS not in self.settings.scalars:
            return -1
        location = self.settings.locations[AXIS]
        axis = fixed_integer(self.settings.scalars[AXIS], AXIS, location, self.draft)
        shapes = [
            (operands[port.name].shape + (ONE,) * (not port.shape), operands[port.name])
            for port in self.ports
            if port.batched
        ]
        shape, widest = max(shapes, key=lambda entry: (is_batched(entry[0]), len(entry[0])))
        return position_of(axis, shape, widest.described, location, self.draft) - len(shape)

    def _prepared(self, port: Port, operands: Mapping[str, Operand], axis: int) -> Operand:
        operand = operands[port.name]
        place = _place_of(axis, port, operand.shape)
        if place is not None:
            self._refuse_update(port, operand, "`axis` would transpose it")
            order = [*(n for n in range(len(operand.shape)) if n != place), place]
            value = Mover(self.draft, self.site.beside(f"{port.name}_axis")).transpose(operand.value, order)
            return replace(operand, value=value)
        if port.name not in self.updates and any(
            operands[other].name == operand.name for other in self.updates
        ):
            # A kernel takes its ports to be apart, and this one must keep the old values.
            value = Mover(self.draft, self.site.beside(f"{port.name}_copy")).copy(operand.value)
            return replace(operand, value=value)
        return operand

    def _axis_restored(self, port: Port, value: Value, axis: int) -> Value:
        place = _place_of(axis, port, value.tensor.shape)
        if place is None:
            return value
        order = list(range(len(value.tensor.shape) - 1))
        order.insert(place, len(order))
        return Mover(self.draft, self.site.beside(f"{port.name}_axis")).transpose(value, order)

    def _with_format(
        self, value: Value, port: Port, given: Mapping[str, Operand], formatted: Mapping[str, Operand]
    ) -> Value:
        """An `ND` output takes the format of an input whose shape it has."""
        if value.format != "ND" or value.tensor.dtype.is_complex:
            return value
        for source in self.ports:
            operand = formatted[source.name]
            format = operand.value.format if source.format == "ND" else source.format
            if format in ("ND", *BLOCKED_FORMATS) or operand.shape != declared_shape(value):
                continue
            value = self.draft.add_value(replace(value, format=format))
            original = given[source.name].value.format
            if source.format == "ND" and original in BLOCKED_FORMATS:
                return self.draft.in_format(
                    replace(operand, value=value), original, self.site, port.name
                ).value
            break
        return value


def _place_of(axis: int, port: Port, shape: Shape) -> int | None:
    """Where the port's own axis stands in the graph's value, unless that is last."""
    if axis == -1 or not port.batched or not port.shape or named_axes(shape) < 2:
        return None
    return max(len(shape) + axis, int(is_batched(shape)))
