"""What the mapping of an operator builds with: library ops, views and generated ops."""

import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from opkiln.onnx.draft import (
    SHAPE_ELEMENTS,
    Array,
    Document,
    Draft,
    Element,
    Node,
    Origin,
    Placeholder,
    Tensor,
    constant,
)
from opkiln.onnx.errors import NotKnown, Unsupported
from opkiln.onnx.library import declared_type, library_spec, takes
from opkiln.onnx.recovery import recovered
from opkiln.onnx.sizes import Dim, Shape, Size, at_most, evaluate, product
from opkiln.spec.dtypes import DType
from opkiln.spec.limits import MAX_CORE_RANK

Inputs = Mapping[str, tuple[Tensor | None, str]]
Results = Mapping[str, tuple[DType, str]]


@dataclass(frozen=True)
class Builder:
    """Adds the nodes of one ONNX node. `version` is the opset in which its operator last changed."""

    draft: Draft
    origin: Origin
    version: int = 0
    output_count: int = 1

    # What must be known at import

    def elements(self, tensor: Tensor, what: str) -> Array:
        """The elements of a tensor that decides a shape. They may be `Size`s."""
        data = recovered(tensor, self.draft) if tensor.data is None else tensor.data
        if data is None or (tensor.data is None and any(isinstance(each, Element) for each in data.flat)):
            raise NotKnown(f"{what} must be a constant, or come from shapes", tensor.sources)
        return data

    def sizes(self, tensor: Tensor, what: str) -> list[Dim]:
        return [each if isinstance(each, Size) else int(each) for each in self.elements(tensor, what).flat]

    def numbers(self, tensor: Tensor, what: str) -> list[Any]:
        if tensor.data is None or tensor.is_symbolic:
            raise NotKnown(f"{what} must be a constant", tensor.sources)
        return list(tensor.data.ravel().tolist())

    def fixed(self, size: Dim, what: str) -> int:
        if isinstance(size, Size):
            raise NotKnown(f"{what} must be a fixed size, not {size}")
        return size

    # What the data may decide

    def known_sizes(self, tensor: Tensor, what: str) -> list[int | Size | None]:
        """None for each element that only the run gives."""
        return [None if isinstance(each, Element) else each for each in self._few(tensor, what)]

    def lengths(self, tensor: Tensor, what: str, stem: str) -> list[Dim]:
        """An element that only the run gives becomes an open size, and so must not be negative."""
        return [self._size_of(e, stem) if isinstance(e, Element) else e for e in self._few(tensor, what)]

    def opened(self, tensor: Tensor, stem: str, position: int = 0) -> Size:
        """An open size that is read from one element."""
        return self._size_of(Element(tensor, position), stem)

    def element(self, tensor: Tensor, position: int) -> Tensor:
        if product(tensor.shape) != 1:
            tensor = self.slice(self.reshape(tensor, [product(tensor.shape)]), 0, position, 1)
        return self.reshape(tensor, ())

    def _few(self, tensor: Tensor, what: str) -> Sequence[int | Size | Element]:
        if tensor.data is not None:
            return self.sizes(tensor, what)
        if (found := recovered(tensor, self.draft)) is None:
            raise NotKnown(f"{what} must have a fixed length of at most {SHAPE_ELEMENTS}", tensor.sources)
        return [each if isinstance(each, Size | Element) else int(each) for each in found.flat]

    def _size_of(self, element: Element, stem: str) -> Size:
        if element not in self.draft.opened:
            source = self.stored(self.element(element.tensor, element.position))
            self.draft.opened[element] = self.draft.open_size(source, stem)
        return self.draft.opened[element]

    # What each call must meet

    def limited(self, size: Dim, limit: Dim) -> Dim:
        """The lesser of the two. Where sizes decide which that is, calls must make it `size`."""
        if at_most(limit, size):
            return limit
        self.draft.require_at_most(size, limit)
        return size

    def same(self, a: Dim, b: Dim) -> Dim:
        """One size for two that must be equal."""
        if a != b:
            if isinstance(a - b, int):
                raise Unsupported(f"the sizes {a} and {b} must be equal")
            a, b = sorted((a, b), key=lambda size: (isinstance(size, Size), len(str(size)), str(size)))
            self.draft.require(f"{b} == {a}")
        return a

    def common_shape(self, shapes: Iterable[Sequence[Dim]]) -> Shape:
        """Broadcasts shapes. Only an axis that is 1 in every call stretches."""
        backwards = [shape[::-1] for shape in shapes]
        rank = max(map(len, backwards), default=0)
        columns = ([s[axis] for s in backwards if axis < len(s) and s[axis] != 1] for axis in range(rank))
        return tuple(reduce(self.same, column or [1]) for column in columns)[::-1]

    # Ops

    def library(self, op: str, attrs: Mapping[str, Any] | None = None, **inputs: Tensor | None) -> Tensor:
        given = {port: tensor for port, tensor in inputs.items() if tensor is not None}
        return self._call(op, library_spec(op), given, attrs or {}, is_generated=False)[0]

    def generate(
        self,
        name: str,
        doc: str,
        inputs: Inputs,
        outputs: Results,
        compute: str | Iterable[str],
        *,
        attrs: Mapping[str, Any] | None = None,
        dims: Mapping[str, Any] | None = None,
        workspaces: Results | None = None,
        requires: Sequence[str] = (),
    ) -> list[Tensor]:
        """Calls a new op. Each port comes with its axes, such as `"..., D"`; omitted inputs are left out."""
        given = {port: tensor for port, (tensor, _) in inputs.items() if tensor is not None}
        pieces = [compute] if isinstance(compute, str) else compute
        spec = {
            "doc": doc,
            "attrs": {attr: {"type": _attr_type(value)} for attr, value in (attrs or {}).items()},
            "inputs": {port: f"{tensor.dtype}[{inputs[port][1]}]" for port, tensor in given.items()},
            "requires": list(requires),
            "dims": {size: str(value) for size, value in (dims or {}).items()},
            "workspaces": {port: f"{dtype}[{axes}]" for port, (dtype, axes) in (workspaces or {}).items()},
            "outputs": {port: f"{dtype}[{axes}]" for port, (dtype, axes) in outputs.items()},
            "compute": "".join(
                textwrap.dedent(piece).strip("\n").rstrip() + "\n" for piece in pieces if piece
            ),
        }
        spec = {key: value for key, value in spec.items() if value}
        return self._call(name, spec, given, attrs or {}, is_generated=True)

    def map(
        self,
        name: str,
        formula: str,
        inputs: Mapping[str, Tensor],
        dtype: DType | None = None,
        attrs: Mapping[str, Any] | None = None,
    ) -> Tensor:
        """An op on single elements, whose `formula` names its inputs with no subscripts."""
        body = re.sub(rf"\b({'|'.join(inputs)})\b", r"\1[...]", formula)
        ports = {port: (tensor, "...") for port, tensor in inputs.items()}
        result = {"y": (dtype or next(iter(inputs.values())).dtype, "...")}
        return self.generate(name, f"Elementwise {formula}.", ports, result, f"y[...] = {body}", attrs=attrs)[
            0
        ]

    def cast(self, x: Tensor, dtype: DType) -> Tensor:
        if x.dtype is dtype:
            return x
        if x.folded is not None and (not x.is_symbolic or dtype in (DType.INT32, DType.INT64)):
            return constant(x.folded, dtype, x.name)
        if dtype is DType.FLOAT32 and takes("cast", x.dtype, "From"):
            return self.library("cast", x=x)
        return self.map(f"to_{dtype}", "x != 0" if dtype is DType.BOOL else f"{dtype}(x)", {"x": x}, dtype)

    def stored(self, tensor: Tensor) -> Tensor:
        """A tensor that a node can read: sizes are written out by an op."""
        if isinstance(tensor, Placeholder):
            raise Unsupported(f"{tensor.what} are not supported here")
        if tensor.data is None or not tensor.is_symbolic:
            return tensor
        attrs = {f"size{n}": size for n, size in enumerate(self.sizes(tensor, "a shape"))}
        body = "y[i] = " + "".join(f"{attr} if i == {n} else " for n, attr in enumerate(list(attrs)[:-1]))
        result = {"y": (tensor.dtype, str(len(attrs)))}
        (flat,) = self.generate(
            "sizes", "Sizes as a tensor.", {}, result, body + list(attrs)[-1], attrs=attrs
        )
        return self.reshape(flat, tensor.shape)

    # Views

    def reshape(self, x: Tensor, shape: Iterable[Dim]) -> Tensor:
        shape = tuple(shape)
        self.same(product(x.shape), product(shape))
        if x.folded is not None and (fixed := _fixed_shape(shape)) is not None:
            return constant(x.folded.reshape(fixed), x.dtype, x.name)
        if x.node is not None and x.node.op == "reshape" and x.node.spec is None:
            (x,) = x.node.operands
        return x if shape == x.shape else self._view("reshape", x, shape, shape=list(shape))

    def broadcast(self, x: Tensor, shape: Iterable[Dim]) -> Tensor:
        shape = self.common_shape([tuple(shape), x.shape])
        fixed = _fixed_shape(shape)
        if x.folded is not None and fixed is not None and np.prod(fixed) <= SHAPE_ELEMENTS:
            return constant(np.broadcast_to(x.folded, fixed), x.dtype, x.name)
        return x if shape == x.shape else self._view("broadcast", x, shape, shape=list(shape))

    def transpose(self, x: Tensor, axes: Iterable[int]) -> Tensor:
        axes = list(axes)
        if sorted(axes) != list(range(x.rank)):
            raise Unsupported(f"{axes} is no permutation of {x.rank} axes")
        if x.folded is not None:
            return constant(x.folded.transpose(axes), x.dtype, x.name)
        shape = tuple(x.shape[axis] for axis in axes)
        return x if axes == sorted(axes) else self._view("transpose", x, shape, axes=axes)

    def slice(self, x: Tensor, axis: int, start: Dim, count: Dim, step: int = 1) -> Tensor:
        """`count` elements of an axis, which must all lie inside it."""
        if (start, count, step) == (0, x.shape[axis], 1):
            return x
        if count == 0:
            start, step = 0, 1
        if x.folded is not None and isinstance(start, int) and isinstance(count, int):
            return constant(x.folded.take(start + step * np.arange(count), axis), x.dtype, x.name)
        shape = (*x.shape[:axis], count, *x.shape[axis + 1 :])
        if step < 0:
            backwards = self._view("slice", x, x.shape, axis=axis, step=-1)
            return self.slice(backwards, axis, x.shape[axis] - 1 - start, count, -step)
        # A count that turns out to be 0 must not give a negative stop, which would count from the end.
        span = (count - 1) * step + 1 if isinstance(count, int) else count * step
        bounds = {"start": start, "stop": start + span}
        return self._view("slice", x, shape, axis=axis, **bounds, **({"step": step} if step > 1 else {}))

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        if len({part.rank for part in parts}) > 1:
            raise Unsupported("the parts must have one rank")
        arrays = [part.folded for part in parts if part.folded is not None]
        if len(arrays) == len(parts):
            return constant(np.concatenate(arrays, axis), parts[0].dtype)
        columns = enumerate(zip(*(part.shape for part in parts), strict=True))
        shape = tuple(sum(sizes) if n == axis else reduce(self.same, sizes) for n, sizes in columns)
        node = self._add(Node("concat", {"x": list(map(self.stored, parts))}, {"axis": axis}, self.origin))
        return _output(node, "y", parts[0].dtype, shape)

    def _view(self, op: str, x: Tensor, result: Shape, **attrs: Any) -> Tensor:
        if len(result) > MAX_CORE_RANK:
            raise Unsupported(f"tensors of more than {MAX_CORE_RANK} axes are not supported")
        return _output(self._add(Node(op, {"x": self.stored(x)}, attrs, self.origin)), "y", x.dtype, result)

    def _add(self, node: Node) -> Node:
        self.draft.nodes.append(node)
        return node

    def _call(
        self,
        op: str,
        spec: Document,
        inputs: Mapping[str, Tensor],
        attrs: Mapping[str, Any],
        is_generated: bool,
    ) -> list[Tensor]:
        """Works out the outputs' types from the op's declarations, as a call would."""
        dtypes = {variable: DType(options[0]) for variable, options in spec.get("types", {}).items()}
        sizes: dict[str, Dim] = dict(attrs)
        leading, lengths = [], list[tuple[str, Dim]]()
        for port, tensor in inputs.items():
            variable, axes = declared_type(spec["inputs"][port])
            dtypes[variable] = tensor.dtype
            named = [axis for axis in axes if axis != "..."]
            if tensor.rank < len(named) or (tensor.rank > len(named) and named == axes):
                raise Unsupported(f"an input has {tensor.rank} axes where {len(named)} are expected")
            leading.append(tensor.shape[: tensor.rank - len(named)])
            lengths += zip(named, tensor.shape[len(leading[-1]) :], strict=True)
        for axis, size in sorted(lengths, key=lambda pair: not pair[0].isidentifier()):
            known = sizes.setdefault(axis, size) if axis.isidentifier() else evaluate(axis, sizes)
            self.same(known, size)
        batch = self.common_shape(leading)
        for name, text in spec.get("dims", {}).items():
            sizes[name] = evaluate(text, sizes)

        stored = {port: self.stored(tensor) for port, tensor in inputs.items()}
        node = Node(op, stored, attrs, self.origin, spec if is_generated else None, len(spec["outputs"]))
        outputs = []
        for port, declaration in spec["outputs"].items():
            dtype, axes = declared_type(declaration)
            shape = tuple(size for a in axes for size in (batch if a == "..." else [evaluate(a, sizes)]))
            if any(isinstance(size, int) and size < 0 for size in shape):
                raise Unsupported("the result would have an axis of negative length")
            outputs.append(_output(node, port, dtypes.get(dtype) or DType(dtype), shape))
        self._add(node)
        return outputs


def _output(node: Node, port: str, dtype: DType, shape: Shape) -> Tensor:
    sources = frozenset[str]().union(*(operand.sources for operand in node.operands))
    return Tensor(dtype, shape, node=node, port=port, sources=sources)


def _fixed_shape(shape: Shape) -> tuple[int, ...] | None:
    fixed = tuple(size for size in shape if isinstance(size, int))
    return fixed if len(fixed) == len(shape) else None


def _attr_type(value: object) -> str:
    return "bool" if isinstance(value, bool) else "float" if isinstance(value, float) else "int"
