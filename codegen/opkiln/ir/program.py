"""An op after checking: one signature, and one typed program for each combination of dtypes and choices."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from opkiln.ir.checks import Guard
from opkiln.ir.expressions import BATCH_SIZE, Const, Expr, Var
from opkiln.ir.schedule import Schedule
from opkiln.ir.statements import Define, Loop, Opaque, Source, Statement
from opkiln.ir.traverse import bound_vars, free_vars, inner_vars, statement_expressions
from opkiln.spec.diagnostics import Location
from opkiln.spec.dtypes import DType
from opkiln.spec.limits import MAX_OPEN_SIZE
from opkiln.spec.model import Autocast, Document

Choice = str | int | float


@dataclass(frozen=True)
class Port:
    """A declared input, workspace or output.

    `dtype` is a `DType` or the name of a type variable. `shape` leaves out `...`; `shape_text` spells the
    same axes as the user did. An output that `updates` an input has that input's dtype and shape.

    With a blocked `format`, `shape` is the stored one, and `logical_shape` the NCHW shape that was declared.
    A `hidden` output updates an input of a graph, and is not among the call's results. These come last.
    In a program's own signature a complex port `is_paired`: its shape ends in an axis for its two parts.
    """

    name: str
    dtype: DType | str
    batched: bool
    shape: tuple[Expr, ...]
    shape_text: tuple[str, ...]
    location: Location
    doc: str = ""
    format: str = "ND"
    default: bool | int | float | None = None
    updates: str | None = None
    materialize: bool = True
    logical_shape: tuple[Expr, ...] | None = None
    logical_text: tuple[str, ...] = ()
    hidden: bool = False
    is_paired: bool = False


@dataclass(frozen=True)
class Attr:
    """A run-time scalar: int64, float64 or bool. `default` is a `Const`, or an expression of sizes.

    One that `is_hidden` is set by the package itself, and is no parameter of the op's function.
    """

    var: Var
    default: Expr | None
    default_text: str = ""
    doc: str = ""
    is_hidden: bool = False


@dataclass(frozen=True)
class ChoiceAttr:
    """Compiled in. A number can size tensors, so the signature may use it as `Var(name)`."""

    name: str
    choices: tuple[Choice, ...]
    doc: str = ""


@dataclass(frozen=True)
class SolvedSize:
    """A size read from an axis of a required input, where `length == factor * size + offset`.

    `axis` does not count `...`. `factor` and `offset` use only attrs and sizes that come earlier.
    """

    name: str
    input: str
    axis: int
    factor: Expr
    offset: Expr


@dataclass(frozen=True)
class DerivedSize:
    """An entry of `dims`. With `at_most`, `Var(name)` is the capacity, and the body gives the final size."""

    name: str
    value: Expr
    text: str
    at_most: bool = False
    is_open: ClassVar[bool] = False

    @property
    def meaning(self) -> str:
        return f"at most {self.text}" if self.at_most and not self.is_open else self.text


@dataclass(frozen=True)
class OpenSize(DerivedSize):
    """A graph's size that a node gives. No memory is planned for its capacity, which is only a limit."""

    is_open: ClassVar[bool] = True

    @staticmethod
    def named(name: str, source: str) -> "OpenSize":
        return OpenSize(name, Const(MAX_OPEN_SIZE, DType.INT64), f"from {source}", at_most=True)


@dataclass(frozen=True)
class Requirement:
    condition: Expr
    source: Source


@dataclass(frozen=True)
class Signature:
    """What all of an op's kernels share.

    `bindings` gives every size, and every attr whose default is an expression, in an order in which each
    needs only those before it. `requirements` are those on sizes and attrs alone.

    A program that only graphs call has no plan: it has `given_sizes` in place of `bindings`.
    The signature of `<op>_grad` names that op in `gradient_of`. Its hidden attrs have a bit for each of the
    `skippable` ports, in order. A result whose bit is set may be left unwritten, and such a seed is zeros.
    `hints` are usual values of sizes and integer attrs. They guide schedules, and change no meaning.
    """

    name: str
    doc: str
    location: Location
    types: Mapping[str, tuple[DType, ...]]
    attrs: tuple[Attr, ...]
    choices: tuple[ChoiceAttr, ...]
    inputs: tuple[Port, ...]
    workspaces: tuple[Port, ...]
    outputs: tuple[Port, ...]
    bindings: tuple[SolvedSize | DerivedSize | Attr, ...]
    requirements: tuple[Requirement, ...]
    given_sizes: tuple[str, ...] = ()
    gradient_of: str | None = None
    skippable: tuple[str, ...] = field(default=(), kw_only=True)
    hints: Mapping[str, int] = field(default_factory=dict)

    @property
    def sizes(self) -> tuple[str, ...]:
        """In the order of `ok_call.sizes`."""
        bound = (size.name for size in self.bindings if not isinstance(size, Attr))
        return (BATCH_SIZE.name, *bound, *self.given_sizes)

    @cached_property
    def late_sizes(self) -> frozenset[Var]:
        """The open sizes, and those whose formulas need one."""
        late: set[Var] = set()
        for size in self.bindings:
            if isinstance(size, DerivedSize) and (size.is_open or (late and late & free_vars(size.value))):
                late.add(Var(size.name))
        return frozenset(late)

    def is_late(self, *expressions: Expr) -> bool:
        """Whether an open size decides any of them."""
        return bool(self.late_sizes) and any(self.late_sizes & free_vars(expr) for expr in expressions)

    def dtypes(self, port: Port) -> tuple[DType, ...]:
        """Those that the port can have."""
        return (port.dtype,) if isinstance(port.dtype, DType) else self.types[port.dtype]

    @property
    def names(self) -> set[str]:
        """All that it declares."""
        ports = (port.name for port in (*self.inputs, *self.workspaces, *self.outputs))
        attrs = (*(attr.var.name for attr in self.attrs), *(choice.name for choice in self.choices))
        return {*self.types, *self.sizes, *ports, *attrs}


@dataclass(frozen=True)
class Tensor:
    """A value of a program. With `...`, its first axis is `BATCH_SIZE`, and inputs are already broadcast.

    A port that `is_packed` always comes in row-major order, aligned to 64 bytes, so its strides are known.
    """

    name: str
    dtype: DType
    shape: tuple[Expr, ...]
    is_packed: bool = False

    @property
    def batched(self) -> bool:
        return self.shape[:1] == (BATCH_SIZE,)


@dataclass(frozen=True)
class Program:
    """One kernel's meaning, with dtypes and choices filled in.

    `tensors` holds every port under its own name, which means its final value. Beside them stand:
    - earlier values of a tensor that several statements write, as `y.1`, `y.2`;
    - locals that outlive a statement, as tensors of shape `[]` or `[...]`;
    - each `at_most` size, as an int64 tensor of shape `[]` under the size's name.

    No tensor or expression is complex: see `ir/pairs.py`.
    A 16-bit float workspace is float32 here, unless the op has only passthrough bodies.
    `requirements` are those that read tensors or reduce. `statements` is `compute`, and empty without one.

    In the program of a whole graph, `constants` holds the arrays of the tensors that no statement makes, and
    a requirement may read any tensor: it is tested as soon as those exist. There an `at_most` size means
    its final value once the tensor that `final_after` names for it is made, and tensors are cut to it.

    Once its subscripts are checked, `guards` are the tests on sizes that are still to be made, among them
    that `limited_attrs` fit in 32 bits. Until then it is None.

    `schedules` take the place of the default ones, each for the plan that its key names, such as `cpu fused`.
    """

    signature: Signature
    types: Mapping[str, DType]
    choices: Mapping[str, Choice]
    tensors: Mapping[str, Tensor]
    requirements: tuple[Requirement, ...]
    statements: tuple[Statement, ...]
    passthrough: tuple[Opaque, ...]
    constants: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    guards: tuple[Guard, ...] | None = None
    limited_attrs: frozenset[Var] = frozenset()
    schedules: Mapping[str, Schedule] = field(default_factory=dict)
    final_after: Mapping[str, str] = field(default_factory=dict)

    @property
    def computed(self) -> list[Define | Loop]:
        """The statements, where none is a passthrough body."""
        return [statement for statement in self.statements if not isinstance(statement, Opaque)]

    @property
    def names(self) -> set[str]:
        """Of all its tensors and variables."""
        expressions = [requirement.condition for requirement in self.requirements]
        expressions += (expr for statement in self.computed for expr in statement_expressions(statement))
        bound = (var for statement in self.computed for var in bound_vars(statement))
        inner = (var for expr in expressions for var in inner_vars(expr))
        return {*self.tensors, *self.signature.sizes, *(var.name for var in (*bound, *inner))}

    @property
    def declared_dtypes(self) -> dict[str, DType]:
        """Of inputs, outputs and workspaces, in that order. A 16-bit workspace is not widened here."""
        ports = (*self.signature.inputs, *self.signature.outputs, *self.signature.workspaces)
        return {p.name: p.dtype if isinstance(p.dtype, DType) else self.types[p.dtype] for p in ports}

    @property
    def label(self) -> str:
        """Such as `T=float32, mode=fast`."""
        return ", ".join(f"{name}={value}" for name, value in {**self.types, **self.choices}.items())


@dataclass(frozen=True)
class Example:
    """An entry of `examples`: given `inputs` and expected `outputs`, or `sizes` and `ranges` to draw from.

    Arrays are nested lists. `batch` is the shape of `...`. A range is `(low, high)`, without `high`.
    """

    location: Location
    attrs: Mapping[str, bool | Choice]
    types: Mapping[str, DType]
    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]
    sizes: Mapping[str, int]
    batch: tuple[int, ...] | None
    ranges: Mapping[str, tuple[Expr, Expr]]


@dataclass(frozen=True)
class Op:
    """`programs` is the product of `signature.types`, then `signature.choices`; the last varies fastest.

    An op that `is_internal` serves the package itself, which does not export it.
    `autocast`, `documents` and `is_private` are its spec's.
    """

    signature: Signature
    programs: tuple[Program, ...]
    examples: tuple[Example, ...]
    gradient: str | None = None
    is_internal: bool = False
    gradient_location: Location | None = None
    autocast: Autocast | None = None
    is_private: bool = False
    documents: tuple[Document, ...] = field(default=(), compare=False, repr=False)
