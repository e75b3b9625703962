"""Nodes of the domain `opkiln`, which `torch.onnx.export` writes, as calls of the ops that they stand for.

`templates/runtime/python/torch_onnx.py` describes such a node.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import AttributeProto, helper

from opkiln.frontend.scope import ChoiceName
from opkiln.graph.formats import BLOCKED_FORMATS
from opkiln.ir.algebra import Polynomial
from opkiln.ir.conversion import convert
from opkiln.ir.expressions import FALSE, Const, Expr, Var
from opkiln.ir.facts import Facts
from opkiln.ir.program import Attr, DerivedSize, Port, Signature, SolvedSize
from opkiln.ir.sizes import SizeRules
from opkiln.ir.traverse import free_vars, substitute
from opkiln.onnx.builder import Builder
from opkiln.onnx.carried import Callees
from opkiln.onnx.draft import ELEMENT_TYPES, Callee, Node, Tensor
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.names import snake_case
from opkiln.onnx.sizes import Dim, Shape, Size
from opkiln.package.interface import has_axis, keyword_types
from opkiln.passes.folding import SizeFolder
from opkiln.spec.dtypes import DType

DOMAIN, VERSION = "opkiln", 1


def exported_call(
    g: Builder,
    name: str,
    inputs: Sequence[Tensor | None],
    attributes: Mapping[str, AttributeProto],
    callees: Callees,
) -> list[Tensor]:
    if g.version != VERSION:
        raise Unsupported(f"version {g.version} of the domain {DOMAIN} is not supported, only {VERSION}")
    if g.origin.name.startswith("symbolic_multi_out"):  # torch's name for any such node
        g = replace(g, origin=replace(g.origin, name=snake_case(name, "node")))
    values = dict(attributes)
    callee = callees.find(name, values.pop("_spec", AttributeProto()).s)
    symbolic = [each.decode() for each in values.pop("_symbolic_attrs", AttributeProto()).strings]
    count = len(inputs) - len(symbolic)
    keywords = {key: _keyword(callee.signature, key, attribute) for key, attribute in values.items()}
    for key, tensor in zip(symbolic, inputs[count:], strict=True):
        if tensor is None or Var(key) not in (attr.var for attr in callee.signature.attrs):
            raise Unsupported(f"`{key}` depends on sizes, as only an int attr may; export with fixed shapes")
        (keywords[key],) = g.sizes(tensor, f"the attr `{key}`")
    if count > len(callee.signature.inputs):
        raise Unsupported(f"it cannot have {count} inputs")
    if g.output_count > len(callee.signature.outputs):
        raise Unsupported(f"it cannot have {g.output_count} outputs")
    given = {port.name: x for port, x in zip(callee.signature.inputs, inputs[:count], strict=False) if x}
    return _Call(g, callee, given, keywords).outputs()


def _keyword(signature: Signature, name: str, attribute: AttributeProto) -> Any:
    """Its value, as a graph's node gives it."""
    value = helper.get_attribute_value(attribute)
    value = value.decode(errors="replace") if isinstance(value, bytes) else value
    value = float(str(np.float32(value))) if isinstance(value, float) else value
    options: dict[str, Sequence[Any]] = {choice.name: choice.choices for choice in signature.choices}
    options |= {key: [dtype.value for dtype in signature.types[key]] for key in keyword_types(signature)}
    dtypes = {attr.var.name: attr.var.dtype for attr in signature.attrs}
    dtypes |= {"axis": DType.INT64} if has_axis(signature) else {}
    if name in options and value in options[name]:
        return options[name][options[name].index(value)]
    if name not in options and name not in dtypes:
        raise Unsupported(f"it has no attribute `{name}`")
    if dtypes.get(name) is DType.FLOAT64 and isinstance(value, int | float | str):
        return float(value)
    if name in dtypes and isinstance(value, int):
        return bool(value) if dtypes[name] is DType.BOOL else value
    raise Unsupported(f"the attribute `{name}` cannot be {value!r:.40}")


class _Call:
    """Solves the op's sizes as a call would, since the nodes after it need its results' shapes."""

    def __init__(
        self, g: Builder, callee: Callee, inputs: dict[str, Tensor], keywords: dict[str, Any]
    ) -> None:
        self._g, self._callee, self._inputs, self._keywords = g, callee, inputs, keywords
        self._signature = signature = callee.signature
        self._ports = {port.name: port for port in signature.inputs if port.name in inputs}
        self._known: dict[Var, Expr] = {}
        for port in (*signature.inputs, *signature.outputs):
            if port.format in BLOCKED_FORMATS:
                raise Unsupported(f"the format {port.format} of `{port.name}` is not supported")
        for port in signature.inputs:
            if port.default is None and port.name not in inputs:
                raise Unsupported(f"the input `{port.name}` is missing")
        for port in self._ports.values():
            rank = inputs[port.name].rank
            if rank < len(port.shape) or (rank > len(port.shape) and not port.batched):
                raise Unsupported(f"`{port.name}` has {rank} axes where {len(port.shape)} are expected")

    def outputs(self) -> list[Tensor]:
        g, signature = self._g, self._signature
        types, axis = self._types(), self._axis()
        split = {name: _split(port, self._inputs[name].shape, axis) for name, port in self._ports.items()}
        batch = g.common_shape(leading for leading, _ in split.values())
        self._solve({name: core for name, (_, core) in split.items()})

        operands = {name: self._operand(port) for name, port in self._ports.items()}
        # No mapping may take it for the library's op of that name.
        op = f"{DOMAIN}.{signature.name}"
        count = sum(not port.hidden for port in signature.outputs)
        node = Node(op, operands, self._keywords, g.origin, None, count, self._callee)
        g.draft.nodes.append(node)
        sources = frozenset[str]().union(*(x.sources for x in operands.values()))
        results = []
        for port in signature.outputs:
            dtype = port.dtype if isinstance(port.dtype, DType) else types[port.dtype]
            if dtype not in ELEMENT_TYPES:
                raise Unsupported(f"the dtype {dtype} is not supported")
            shape = _joined(port, batch, tuple(map(self._size, port.shape)), axis)
            if any(isinstance(length, int) and length < 0 for length in shape):
                raise Unsupported("the result would have an axis of negative length")
            if port.hidden:
                # An update that is not among a graph's outputs shows in its input, to the nodes after it.
                results.append(self._whole_view(operands[str(port.updates)], sources, node))
            else:
                y = Tensor(dtype, shape, node=node, port=port.name, sources=sources)
                results.append(self._without_format(port, y))
        return results

    def _types(self) -> dict[str, DType]:
        signature = self._signature
        types = {name: DType(self._keywords[name]) for name in signature.types if name in self._keywords}
        for name, port in self._ports.items():
            dtype = self._inputs[name].dtype
            fixed = dtype if isinstance(port.dtype, DType) else types.setdefault(port.dtype, dtype)
            if dtype is not fixed or dtype not in signature.dtypes(port):
                raise Unsupported(f"the input `{name}` cannot be {dtype}")
        return {name: types.get(name, dtypes[0]) for name, dtypes in signature.types.items()}

    def _axis(self) -> int:
        """Counted from the end."""
        ranks = (self._inputs[p.name].rank - len(p.shape) + 1 for p in self._ports.values() if p.batched)
        rank, axis = max(ranks, default=1), int(self._keywords.pop("axis", -1))
        if not -rank <= axis < rank:
            raise Unsupported(f"there is no axis {axis} among {rank}")
        if (axis := axis % rank - rank) != -1:
            self._keywords["axis"] = axis
        return axis

    def _solve(self, cores: Mapping[str, Shape]) -> None:
        signature, known = self._signature, self._known
        for choice in map(ChoiceName, signature.choices):
            known[choice.var] = choice.encode(self._keywords.get(choice.attr.name, choice.attr.choices[0]))
        for attr in signature.attrs:
            if (value := self._keywords.get(attr.var.name)) is not None:
                known[attr.var] = (
                    value.value.expr if isinstance(value, Size) else Const(value, attr.var.dtype)
                )
            elif attr.default is None:
                raise Unsupported(f"it needs the attribute `{attr.var.name}`")
            elif isinstance(attr.default, Const):
                known[attr.var] = attr.default
        for binding in signature.bindings:
            match binding:
                case SolvedSize(name, source, axis, factor, offset):
                    size = (cores[source][axis] - self._size(offset)) // self._size(factor)
                    known[Var(name)] = size.value.expr if isinstance(size, Size) else Const(size, DType.INT64)
                case DerivedSize(name, at_most=True):
                    raise Unsupported(f"the data decides its size {name}, which is not supported")
                case DerivedSize(name, formula):
                    known[Var(name)] = self._folded(formula)
                case Attr(var, default) if var not in known and default is not None:
                    known[var] = self._folded(convert(default, var.dtype))
        for name, core in cores.items():
            for declared, length in zip(self._ports[name].shape, core, strict=True):
                self._g.same(self._size(declared), length)
        for requirement in signature.requirements:
            if self._folded(requirement.condition) == FALSE:
                raise Unsupported(f"it requires `{requirement.source.text}`")

    def _folded(self, expr: Expr) -> Expr:
        expr = substitute(expr, self._known)
        names = sorted(free_vars(expr), key=lambda var: var.name)
        facts = Facts({}, frozenset(), frozenset(), tuple(map(Polynomial.of, names))).with_symbols(*names)
        return SizeFolder(SizeRules(facts, cancels=True), {}).fold(expr)

    def _size(self, expr: Expr) -> Dim:
        return Size(Polynomial.of(self._folded(expr))) + 0

    def _operand(self, port: Port) -> Tensor:
        """A model's values never change, so the op updates a copy."""
        x = self._g.stored(self._inputs[port.name])
        if any(output.updates == port.name for output in self._signature.outputs):
            x = self._g.map("copy", "x", {"x": x})
        return self._without_format(port, x)

    def _without_format(self, port: Port, x: Tensor) -> Tensor:
        """A graph would convert between two formats, where the exported calls did not. A view has none."""
        return x if port.format == "ND" else self._whole_view(x, x.sources)

    def _whole_view(self, x: Tensor, sources: frozenset[str], *after: Node) -> Tensor:
        """Not a `reshape`, which a later one would look through."""
        view = Node("broadcast", {"x": x}, {"shape": list(x.shape)}, self._g.origin, after=after)
        self._g.draft.nodes.append(view)
        return Tensor(x.dtype, x.shape, node=view, port="y", sources=sources)


def _place(port: Port, rank: int, axis: int) -> int:
    """Where the declared axes start. An array that is too short for `axis` has them first."""
    return max(rank + axis, 0) if port.batched and len(port.shape) == 1 else rank - len(port.shape)


def _split(port: Port, shape: Shape, axis: int) -> tuple[Shape, Shape]:
    """The lengths of `...`, and the declared ones."""
    start = _place(port, len(shape), axis)
    return (*shape[:start], *shape[start + len(port.shape) :]), shape[start : start + len(port.shape)]


def _joined(port: Port, batch: Shape, core: Shape, axis: int) -> Shape:
    start = _place(port, len(batch) + len(core), axis)
    return (*batch[:start], *core, *batch[start:]) if port.batched else core
