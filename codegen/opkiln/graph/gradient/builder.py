"""A gradient graph while it is being made, and the small nodes that join its parts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from opkiln.graph.model import Call, Graph, Node, Value
from opkiln.graph.synthetic import synthetic_call
from opkiln.ir.construct import call, constant, whole_axis
from opkiln.ir.conversion import cast_number, convert
from opkiln.ir.expressions import BATCH_INDEX, BATCH_SIZE, ONE, ZERO, Expr, Load, Reduce, Reducer, Var
from opkiln.ir.names import NameSupply
from opkiln.ir.program import Signature, Tensor
from opkiln.ir.statements import Define, Source
from opkiln.spec.diagnostics import Location
from opkiln.target.devices import Device


@dataclass(frozen=True)
class Origin:
    """What a new node takes from the forward node that it is `like`, for an input that no node reads."""

    name: str
    location: Location
    devices: tuple[Device, ...] = ()
    device_location: Location | None = None
    component: tuple[str, ...] = ()


class Builder:
    def __init__(self, forward: Graph, signature: Signature) -> None:
        self.signature = signature
        self.values = dict(forward.values)
        self.nodes: list[Node] = []
        self._names = NameSupply(node.name for node in forward.nodes)

    def add(
        self, like: Node | Origin, suffix: str, op: str, made: Call, outputs: Mapping[str, Value]
    ) -> Mapping[str, str]:
        """Returns the new value of each port of `outputs`."""
        name = self._names.identifier(f"{like.name}_{suffix}")
        names = {port: f"{name}/{port}" for port in outputs}
        for port, value in outputs.items():
            self.values[names[port]] = reshaped(value, names[port], value.tensor.shape)
        node = Node(name, op, replace(made, outputs=names), like.location, component=like.component)
        self.nodes.append(replace(node, devices=like.devices, device_location=like.device_location))
        return names

    def filled(self, like: Node | Origin, value: Value, number: bool | int | float) -> str:
        dtype = value.tensor.dtype
        element = convert(constant(cast_number(number, dtype), dtype.computed_as), dtype)
        return self._define(like, "fill", value, {}, element, f"y = {number}")

    def copy(self, like: Node | Origin, name: str) -> str:
        value = self.values[name]
        element = Load("x", _indices(value.tensor.shape, "i"), value.tensor.dtype)
        return self._define(like, "copy", value, {"x": name}, element, "y = x")

    def total(self, like: Node | Origin, value: Value, parts: Sequence[str]) -> str:
        """The sum of `parts`, each also over the axes along which `value` was broadcast to its shape."""
        if not parts:
            return self.filled(like, value, 0)
        if len(parts) == 1 and self.values[parts[0]].tensor.shape == value.tensor.shape:
            return parts[0]
        inputs = {f"x{number}": part for number, part in enumerate(parts)}
        terms = [_summed_to(value.tensor, replace(self.values[v].tensor, name=p)) for p, v in inputs.items()]
        while len(terms) > 1:  # in pairs, which keeps the expression shallow
            terms = [_added(terms[n : n + 2]) for n in range(0, len(terms), 2)]
        text = f"the gradient of {value.tensor.name}"
        return self._define(like, "total", value, inputs, convert(terms[0], value.tensor.dtype), text)

    def _define(
        self, like: Node | Origin, op: str, value: Value, inputs: Mapping[str, str], element: Expr, text: str
    ) -> str:
        tensors = [replace(self.values[name].tensor, name=port) for port, name in inputs.items()]
        tensors.append(replace(value.tensor, name="y"))
        define = Define("y", _indices(value.tensor.shape, "i"), element, Source(text, like.location))
        made = synthetic_call(op, like.location, self.signature, inputs, {"y": ""}, tensors, [define])
        return self.add(like, op, op, made, {"y": value})["y"]


def reshaped(value: Value, name: str, shape: tuple[Expr, ...]) -> Value:
    """In the same dtype, and with the same format as long as the rank stays."""
    tensor = Tensor(name, value.tensor.dtype, shape)
    return replace(value, tensor=tensor) if len(shape) == len(value.tensor.shape) else Value(tensor)


def _indices(shape: Sequence[Expr], stem: str) -> tuple[Var, ...]:
    return tuple(BATCH_INDEX if size == BATCH_SIZE else Var(f"{stem}.{n}") for n, size in enumerate(shape))


def _summed_to(target: Tensor, part: Tensor) -> Expr:
    extra = len(part.shape) - len(target.shape)
    sizes = (ONE,) * extra + target.shape
    own: tuple[Expr, ...] = (ZERO,) * extra + _indices(target.shape, "i")
    indices, spans = [], []
    for index, size, other, whole in zip(
        own, sizes, _indices(part.shape, f"{part.name}_k"), part.shape, strict=True
    ):
        is_summed = size == ONE and whole != ONE
        indices.append(other if is_summed else index)
        spans += [whole_axis(other, whole)] * is_summed
    term = convert(Load(part.name, tuple(indices), part.dtype), part.dtype.computed_as)
    return Reduce(Reducer.SUM, tuple(spans), term) if spans else term


def _added(terms: Iterable[Expr]) -> Expr:
    return reduce(lambda a, b: call("add", a, b), terms)
