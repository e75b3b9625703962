"""The graph that a model becomes, before its parts have names."""

import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass, field
from itertools import count
from typing import Any, ClassVar, Protocol, TypeAlias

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

    what: ClassVar[str] = "sequence values"


@dataclass(frozen=True, eq=False, kw_only=True)
class TensorSequence(Placeholder):
    """A sequence."""

    items: tuple[Tensor, ...] = ()


class Subgraph(Protocol):
    """An attribute that is a graph."""

    def __call__(
        self,
        inputs: Sequence[Tensor],
        *,
        speculative: bool = False,
        into: "Draft | None" = None,
        unless: frozenset[str] | None = None,
    ) -> list[Tensor]:
        """Adds its nodes. If speculative, what it refuses is raised as `Unsupported`, and not reported.

        With the values of the inputs in `unless`, it might never run, and then nothing in it is refused.
        """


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
class Control:
    """The two branches of a node, whose condition is its input `if`, or the step of its loop.

    A loop goes on while the first input that it carries is true.
    """

    drafts: tuple["Draft", ...]
    carry: Mapping[str, str]
    shapes: dict[str, Shape]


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
    control: Control | None = None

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


@dataclass(frozen=True)
class Dequantization:
    """The operands of a DequantizeLinear in blocks. Its `axis` is not negative."""

    x: Tensor
    scale: Tensor
    zero: Tensor | None
    axis: int
    block_size: int


@dataclass
class Draft:
    """`inputs` and `outputs` go by the model's names. `sizes` are the names in the inputs' shapes.

    `dims` has the name of each size whose formula is too long to repeat. `open_sizes` has the value that
    each open size is read from, and `opened` the size of each element that has become one. One that is an
    axis of a branch or a loop is read from a value of that node with no port.

    The draft of a subgraph may use its `outer_sizes`, of which it takes `attrs` from its node. The data
    decides those among its `varying_sizes`.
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
    outer_sizes: frozenset[str] = frozenset()
    varying_sizes: set[str] = field(default_factory=set)
    attrs: list[str] | None = None
    # For each value that is `sum(exp(x))`: `x`, and the axes of the sum.
    sums_of_exponentials: dict[Tensor, tuple[Tensor, list[int]]] = field(default_factory=dict)
    nonzeros: dict[Tensor, Tensor] = field(default_factory=dict)  # the result of NonZero for each value
    dequantizations: dict[Tensor, Dequantization] = field(default_factory=dict)  # by their results
    # Constants that were rearranged at import, by the original and the way.
    derived: dict[tuple[Tensor, Hashable], Tensor] = field(default_factory=dict)

    def named(self, size: Size, stem: str) -> Size:
        """For a size that is never negative. No input's has an underscore in its name."""
        return Size.named(self.dims.setdefault(size, self._new_size(stem)))

    def open_size(self, source: Tensor, stem: str) -> Size:
        name = self._new_size(stem)
        self.open_sizes[name] = source
        return Size.named(name)

    def varying_size(self) -> Size:
        """An axis of a value that a loop carries."""
        self.sizes.append(name := self._new_size("Length"))
        self.varying_sizes.add(name)
        return Size.named(name)

    def _new_size(self, stem: str) -> str:
        taken = self.size_names
        names = (f"{stem}_{n}" for n in count(len(self.dims) + len(self.open_sizes) + 1))
        return next(name for name in names if name not in taken)

    @property
    def size_names(self) -> set[str]:
        return {*self.outer_sizes, *self.sizes, *self.dims.values(), *self.open_sizes}

    def inner(self) -> "Draft":
        """For a subgraph. Its nodes may read any value of this one."""
        return Draft(
            opened=dict(self.opened),
            nonzeros=dict(self.nonzeros),
            dequantizations=dict(self.dequantizations),
            derived=self.derived,
            random_streams=self.random_streams,
            outer_sizes=frozenset(self.size_names),
            varying_sizes={name for name in self.size_names if self.is_late(Size.named(name))},
        )

    @contextmanager
    def tentatively(self) -> Iterator[None]:
        """If what is added inside is refused, nothing of it stays."""
        before = {name: copy(value) for name, value in vars(self).items()}
        try:
            yield
        except Unsupported:
            vars(self).update(before)
            raise

    def foreign_values(self) -> list[Tensor]:
        """Those of outer graphs that it reads."""
        own, nodes = set(self.inputs.values()), self.live_nodes()
        read = [x for node in nodes for x in node.operands]
        read += (*self.open_sizes.values(), *(y for _, y in self.outputs))
        made = set(nodes)
        return [x for x in read if x.data is None and x not in own and x.node not in made]

    def mentioned_names(self) -> set[str]:
        """Among them are all the sizes that it uses."""
        parts: list[object] = [*self.requires, *self.dims]
        parts += (size for x in self.inputs.values() for size in x.shape)
        for node in self.live_nodes():
            values = (*node.attrs.values(), *(node.control.shapes.values() if node.control else ()))
            parts += (each for v in values for each in (v if isinstance(v, list | tuple) else [v]))
        return set(re.findall(r"\w+", " ".join(map(str, parts))))

    def is_late(self, *sizes: Dim) -> bool:
        """Whether the data decides any of them."""
        names = {name for size in sizes for name in names_in(size)}
        for formula, name in reversed(self.dims.items()):
            if name in names:
                names |= names_in(formula)
        return not names.isdisjoint({*self.open_sizes, *self.varying_sizes})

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

    def nested_nodes(self) -> Iterator[Node]:
        """The live nodes, with those of their branches and loops."""
        for node in self.live_nodes():
            yield node
            for draft in node.control.drafts if node.control else ():
                yield from draft.nested_nodes()
