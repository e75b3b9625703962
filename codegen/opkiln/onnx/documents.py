"""From a draft to spec documents: everything gets its name, and equal generated ops become one."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opkiln.onnx.carried import name_in_import
from opkiln.onnx.draft import SEED, Array, Document, Draft, Node, Tensor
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
    return _Naming(draft, name).specs()


class _Naming:
    def __init__(self, draft: Draft, name: str) -> None:
        self._draft, self._name = draft, name
        self._names, self._op_names = Namespace(), Namespace()
        self._named: dict[object, str] = {}
        self._constants: Document = {}
        self._weights: dict[str, Array] = {}
        self._ops: dict[str, Document] = {}

    def specs(self) -> Specs:
        draft = self._draft
        attrs = {SEED: {"type": "int", "default": 0}} if draft.random_streams else {}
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

        graph = {"graph": self._name, "doc": draft.doc, "attrs": attrs, "inputs": inputs}
        dims: Document = {name: {"from": self._value(x, name)} for name, x in draft.open_sizes.items()}
        dims |= {name: str(size) for size, name in draft.dims.items()}
        graph |= {"dims": dims, "requires": draft.requires}
        graph |= {"constants": self._constants, "nodes": nodes, "outputs": results}
        kept = {key: value for key, value in graph.items() if value or key == "nodes"}
        return Specs(self._name, kept, tuple(self._ops.values()), self._weights)

    def _node(self, node: Node) -> Document:
        def wired(port: str, operand: Tensor | Sequence[Tensor]) -> str | list[str]:
            hint = f"{self._named[node]}_{port}"
            return (
                self._value(operand, hint)
                if isinstance(operand, Tensor)
                else [self._value(x, hint) for x in operand]
            )

        entry = {
            "op": self._op(node),
            "inputs": {port: wired(port, operand) for port, operand in node.inputs.items()},
            "attrs": {name: _plain(value) for name, value in node.attrs.items()},
            "after": [self._named[each] for each in node.after],
            "component": list(node.origin.component),
        }
        return {key: value for key, value in entry.items() if value}

    def _op(self, node: Node) -> str:
        if node.callee:
            return name_in_import(node.callee, self._name, self._op_names, self._ops)
        if node.spec is None:
            return node.op
        key = repr((node.op, node.spec))
        if key not in self._ops:
            # With the graph's name before it, an op hides none of the library's, nor another model's.
            self._ops[key] = {"op": self._op_names.fresh(f"{self._name}_{node.op}"), **node.spec}
        return str(self._ops[key]["op"])

    def _value(self, tensor: Tensor, hint: str) -> str:
        if tensor.node is not None:
            return self._named[tensor.node] + (f".{tensor.port}" if tensor.node.output_count > 1 else "")
        if tensor.data is None:
            return self._named[tensor]
        data = tensor.data
        is_inline = 0 < data.size <= (1 if tensor.name else _INLINE_ELEMENTS)
        # A named constant is a weight that someone may edit, so only unnamed duplicates are merged.
        key = (tensor.name, tensor.dtype, data.shape, data.tobytes()) if tensor.folded is not None else tensor
        if key not in self._named:
            name = self._named[key] = self._names.fresh(_constant_name(tensor, hint))
            if is_inline:
                source = {"value": _literal(data)}
            else:
                self._weights[name] = np.asarray(data, order="C")
                source = {"file": f"{self._name}.safetensors", "key": name}
            self._constants[name] = {"type": _type_text(tensor), **source}
        return self._named[key]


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
