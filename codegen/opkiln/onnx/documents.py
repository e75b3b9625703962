"""From a draft to spec documents: everything gets its name, and equal generated ops become one."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opkiln.onnx.carried import name_in_import
from opkiln.onnx.draft import SEED, Array, Control, Document, Draft, Node, Tensor
from opkiln.onnx.names import Namespace, is_descriptive, snake_case
from opkiln.onnx.sizes import Size

# Constants of up to this many elements are written in the spec, unless they are named weights.
_INLINE_ELEMENTS = 8


@dataclass(frozen=True)
class Specs:
    """A graph, the ops that were generated for it, and the arrays of its safetensors file."""

    name: str
    graph: Document
    ops: tuple[Document, ...]
    weights: dict[str, Array]


def specs_of(draft: Draft, name: str) -> Specs:
    shared = _Shared(name)
    graph = _Naming(draft, shared).graph(name)
    return Specs(name, graph, tuple(shared.ops.values()), shared.weights)


@dataclass
class _Shared:
    """What a graph has in common with those of its branches and loops. `keys` are in the weights' file."""

    name: str
    op_names: Namespace = field(default_factory=Namespace)
    ops: dict[str, Document] = field(default_factory=dict)
    key_names: Namespace = field(default_factory=Namespace)
    keys: dict[object, str] = field(default_factory=dict)
    weights: dict[str, Array] = field(default_factory=dict)


class _Naming:
    def __init__(self, draft: Draft, shared: _Shared) -> None:
        self._draft, self._shared = draft, shared
        self._names = Namespace()
        self._named: dict[object, str] = {}
        self._constants: Document = {}

    def graph(self, title: str) -> Document:
        draft = self._draft
        attrs: Document = {name: {"type": "int"} for name in draft.attrs or ()}
        if draft.attrs is None and draft.random_streams:
            attrs[SEED] = {"type": "int", "default": 0}
        for size in (*attrs, *draft.sizes):
            self._names.fresh(size)
        inputs = {}
        for name, tensor in draft.inputs.items():
            self._named[tensor] = self._names.fresh(snake_case(name, "input"))
            inputs[self._named[tensor]] = _type_text(tensor)
        outputs = [self._names.fresh(snake_case(name, "output")) for name, _ in draft.outputs]

        live = draft.live_nodes()
        # Where one ONNX node became several, they are told apart by their ops.
        siblings = Counter(node.origin for node in live)
        nodes = {}
        for node in live:
            is_helper = siblings[node.origin] > 1 and node.op not in node.origin.name
            hint = f"{node.origin.name}_{node.op}" if is_helper else node.origin.name
            self._named[node] = self._names.fresh(snake_case(hint, "node"))
            nodes[self._named[node]] = self._node(node)
        results = {name: self._value(x, name) for name, (_, x) in zip(outputs, draft.outputs, strict=True)}

        graph = {"graph": title, "doc": draft.doc, "attrs": attrs, "inputs": inputs}
        dims: Document = {name: {"from": self._value(x, name)} for name, x in draft.open_sizes.items()}
        dims |= {name: str(size) for size, name in draft.dims.items()}
        graph |= {"dims": dims, "requires": draft.requires}
        graph |= {"constants": self._constants, "nodes": nodes, "outputs": results}
        return {key: value for key, value in graph.items() if value or key == "nodes"}

    def _node(self, node: Node) -> Document:
        def wired(port: str, operand: Tensor | Sequence[Tensor]) -> str | list[str]:
            hint = f"{self._named[node]}_{port}"
            return (
                self._value(operand, hint)
                if isinstance(operand, Tensor)
                else [self._value(x, hint) for x in operand]
            )

        inputs = {port: wired(port, operand) for port, operand in node.inputs.items()}
        callees = self._control(node, node.control, inputs.pop("if", None)) if node.control else {}
        entry = {
            **(callees or {"op": self._op(node)}),
            "inputs": inputs,
            "attrs": {name: _plain(value) for name, value in node.attrs.items()},
            "after": [self._named[each] for each in node.after],
            "component": list(node.origin.component),
        }
        return {key: value for key, value in entry.items() if value}

    def _control(self, node: Node, control: Control, condition: object) -> Document:
        shared, names = self._shared, []
        for draft, role in zip(control.drafts, ["step"] if control.carry else ["then", "else"], strict=True):
            names.append(shared.op_names.fresh(f"{shared.name}_{node.op}_{role}"))
            shared.ops[names[-1]] = {"graph": names[-1], "private": True} | _Naming(draft, shared).graph(
                names[-1]
            )
        keys: Document = {"if": condition, "else": names[-1]}
        if control.carry:
            keys = {"while": next(iter(control.carry)), "carry": dict(control.carry)}
        return {
            "op": names[0],
            **keys,
            "shapes": {y: _plain([*shape]) for y, shape in control.shapes.items()},
        }

    def _op(self, node: Node) -> str:
        name, ops = self._shared.name, self._shared.ops
        if node.callee:
            return name_in_import(node.callee, name, self._shared.op_names, ops)
        if node.spec is None:
            return node.op
        key = repr((node.op, node.spec))
        if key not in ops:
            # With the graph's name before it, an op hides none of the library's, nor another model's.
            ops[key] = {"op": self._shared.op_names.fresh(f"{name}_{node.op}"), "private": True, **node.spec}
        return str(ops[key]["op"])

    def _value(self, tensor: Tensor, hint: str) -> str:
        if tensor.data is None:
            if tensor in self._named or tensor.node is None:
                return self._named[tensor]
            has_choice = tensor.port and tensor.node.output_count > 1
            return self._named[tensor.node] + (f".{tensor.port}" if has_choice else "")
        data = tensor.data
        is_inline = 0 < data.size <= (1 if tensor.name else _INLINE_ELEMENTS)
        # A named constant is a weight that someone may edit, so only unnamed duplicates are merged.
        key = (tensor.name, tensor.dtype, data.shape, data.tobytes()) if tensor.folded is not None else tensor
        if key not in self._named:
            name = self._named[key] = self._names.fresh(_constant_name(tensor, hint))
            if is_inline:
                source = {"value": _literal(data)}
            else:
                source = {"file": f"{self._shared.name}.safetensors", "key": self._stored(key, name, data)}
            self._constants[name] = {"type": _type_text(tensor), **source}
        return self._named[key]

    def _stored(self, identity: object, hint: str, data: Array) -> str:
        shared = self._shared
        if identity not in shared.keys:
            key = shared.keys[identity] = shared.key_names.fresh(hint)
            shared.weights[key] = np.asarray(data, order="C")
        return shared.keys[identity]


def _constant_name(tensor: Tensor, hint: str) -> str:
    """A nameless scalar may be shared, so it is called after its value and not its first use."""
    if is_descriptive(tensor.name):
        return snake_case(tensor.name, "constant")
    if tensor.data is not None and tensor.rank == 0:
        number = _literal(tensor.data)
        text = f"{number:.4g}" if isinstance(number, float) and math.isfinite(number) else str(number)
        return snake_case(f"{tensor.dtype}_{text}".replace("-", "_minus_").replace(".", "p"), "constant")
    return snake_case(hint, "constant")


def _type_text(tensor: Tensor) -> str:
    return f"{tensor.dtype}[{', '.join(map(str, tensor.shape))}]"


def _literal(array: Array) -> Any:
    """Floats get the fewest digits that give them back."""
    if array.ndim:
        return [_literal(np.asarray(row)) for row in array]
    return float(str(array[()])) if array.dtype == np.float32 else array.item()


def _plain(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_plain, value))
    return str(value) if isinstance(value, Size) else value
