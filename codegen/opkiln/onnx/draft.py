"""The graph that a model becomes, before its parts have names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import ml_dtypes
import numpy as np
from onnx import TensorProto

from opkiln.ir.program import Signature
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.sizes import Dim, Shape, Size, at_most, names_in, sides
from opkiln.spec.dtypes import DType

Array: TypeAlias = np.ndarray[Any, Any]
Document: TypeAlias = dict[str, Any]

# Tensors of up to this many elements may be shapes, so what is done to them is worked out at import.
SHAPE_ELEMENTS = 64
# The attr of a graph that draws random numbers.
SEED = "seed"

_ONNX_NAMES = {DType.FLOAT32: "FLOAT", DType.FLOAT64: "DOUBLE"}
ELEMENT_TYPES = {
    dtype: int(getattr(TensorProto, _ONNX_NAMES.get(dtype, dtype.name)))
    for dtype in DType
    if not dtype.is_complex
}
_DTYPES = {number: dtype for dtype, number in ELEMENT_TYPES.items()}


def dtype_of(element_type: int) -> DType:
    if element_type not in _DTYPES:
        known = element_type in TensorProto.DataType.values()
        name = TensorProto.DataType.Name(element_type).lower() if known else element_type
        raise Unsupported(f"the dtype {name} is not supported")
    return _DTYPES[element_type]


def numpy_dtype(dtype: DType) -> np.dtype[Any]:
    return np.dtype(ml_dtypes.bfloat16 if dtype is DType.BFLOAT16 else dtype.value)


@dataclass(frozen=True, eq=False)
class Tensor:
    """An input, a node's output, or else a constant with `data`. Shape arithmetic puts `Size`s in `data`.

    `sources` are the model's inputs on whose values it depends. `name` is the model's, where it has one.
    """

    dtype: DType
    shape: Shape
    data: Array | None = field(default=None, repr=False)
    node: "Node | None" = field(default=None, repr=False)
    port: str = ""
    name: str = ""
    sources: frozenset[str] = frozenset()

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_symbolic(self) -> bool:
        return self.data is not None and self.data.dtype == object

    @property
    def folded(self) -> Array | None:
        """Its elements, if they are known and few."""
        return self.data if self.data is not None and self.data.size <= SHAPE_ELEMENTS else None


@dataclass(frozen=True, eq=False, kw_only=True)
class Placeholder(Tensor):
    """A value of the model that is no single tensor of the graph. No node can read it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class TensorSequence(Placeholder):
    """A sequence."""

    items: tuple[Tensor, ...] = ()


class Subgraph(Protocol):
    """An attribute that is a graph."""

    def __call__(self, inputs: Sequence[Tensor], *, speculative: bool = False) -> list[Tensor]:
        """Adds its nodes. If speculative, what it refuses is raised as `Unsupported`, and not reported."""


def constant(values: Any, dtype: DType, name: str = "") -> Tensor:
    """`values` may hold `Size`s."""
    array = np.asarray(values)
    if array.dtype != object or not any(isinstance(each, Size) for each in array.flat):
        with np.errstate(all="ignore"):
            array = array.astype(numpy_dtype(dtype), copy=False)
    return Tensor(dtype, array.shape, array, name=name)


@dataclass(frozen=True, eq=False)
class Origin:
    """The model's node that some of the draft's come from."""

    name: str
    component: tuple[str, ...] = ()


@dataclass(frozen=True)
class Callee:
    """An op that the model holds itself. It `is_users` if it is among the specs that the user named.

    `documents` go into the import, the op's own first. There are none if a build finds it by name.
    """

    signature: Signature
    documents: tuple[Document, ...] = ()
    is_users: bool = False


@dataclass(frozen=True, eq=False)
class Node:
    """`op` is a library op or a view, or else the name hint for the generated op `spec`, or for `callee`."""

    op: str
    inputs: Mapping[str, Tensor | Sequence[Tensor]]
    attrs: Mapping[str, Any]
    origin: Origin
    spec: Document | None = None
    output_count: int = 1
    callee: Callee | None = None
    after: tuple["Node", ...] = ()

    @property
    def operands(self) -> list[Tensor]:
        return [
            each for port in self.inputs.values() for each in ([port] if isinstance(port, Tensor) else port)
        ]


@dataclass(frozen=True)
class Element:
    """One of a tensor's, by its position in row-major order."""

    tensor: Tensor
    position: int


@dataclass
class Draft:
    """`inputs` and `outputs` go by the model's names. `sizes` are the names in the inputs' shapes.

    `dims` has the name of each size whose formula is too long to repeat. `open_sizes` has the value that
    each open size is read from, and `opened` the size of each element that has become one.
    """

    doc: str = ""
    inputs: dict[str, Tensor] = field(default_factory=dict)
    sizes: list[str] = field(default_factory=list)
    dims: dict[Size, str] = field(default_factory=dict)
    open_sizes: dict[str, Tensor] = field(default_factory=dict)
    opened: dict[Element, Size] = field(default_factory=dict)
    requires: list[str] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[tuple[str, Tensor]] = field(default_factory=list)
    random_streams: int = 0
    # For each value that is `sum(exp(x))`: `x`, and the axes of the sum.
    sums_of_exponentials: dict[Tensor, tuple[Tensor, list[int]]] = field(default_factory=dict)
    nonzeros: dict[Tensor, Tensor] = field(default_factory=dict)  # the result of NonZero for each value

    def named(self, size: Size, stem: str) -> Size:
        """For a size that is never negative. No input's has an underscore in its name."""
        return Size.named(self.dims.setdefault(size, f"{stem}_{len(self.dims) + 1}"))

    def is_late(self, *sizes: Dim) -> bool:
        """Whether the data decides any of them."""
        names = {name for size in sizes for name in names_in(size)}
        for formula, name in reversed(self.dims.items()):
            if name in names:
                names |= names_in(formula)
        return not names.isdisjoint(self.open_sizes)

    @property
    def deciding_inputs(self) -> frozenset[str]:
        """Those whose values decide an open size."""
        return frozenset[str]().union(*(source.sources for source in self.open_sizes.values()))

    def require(self, condition: str) -> None:
        if condition not in self.requires:
            self.requires.append(condition)

    def require_at_most(self, small: Dim, large: Dim) -> None:
        if not at_most(small, large):
            self.require("{} <= {}".format(*sides(small - large)))

    def live_nodes(self) -> list[Node]:
        needed = {tensor.node for _, tensor in self.outputs}
        needed.update(source.node for source in self.open_sizes.values())
        for node in reversed(self.nodes):
            if node in needed:
                needed.update(operand.node for operand in node.operands)
                needed.update(node.after)
        return [node for node in self.nodes if node in needed]
