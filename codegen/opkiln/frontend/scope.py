"""What a name can stand for."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from opkiln.frontend.promotion import Value
from opkiln.ir.expressions import Const, Var
from opkiln.ir.program import Choice, ChoiceAttr, Tensor
from opkiln.ir.statements import Step
from opkiln.spec.dtypes import DType

if TYPE_CHECKING:
    from opkiln.frontend.lowering import Lowerer

BATCH = "..."  # In a scope, this name says whether `...` may be used.


@dataclass(frozen=True)
class TensorName:
    """`axes` spells the declared ones. An `at_most` size is a weak tensor of rank 0."""

    tensor: Tensor
    axes: tuple[str, ...] = ()
    weak: bool = False

    @property
    def declaration(self) -> str:
        return f"[{', '.join([BATCH] * self.tensor.batched + list(self.axes))}]"

    @property
    def element(self) -> str:
        """An example of how to subscript it."""
        indices = [BATCH] * self.tensor.batched + list("ijklmnpq"[: len(self.axes)])
        return f"{self.tensor.name}[{', '.join(indices) or '()'}]"


@dataclass(frozen=True)
class ChoiceName:
    """`chosen` is None in the signature, which serves every choice."""

    attr: ChoiceAttr
    chosen: Choice | None = None

    @property
    def is_named(self) -> bool:
        return any(isinstance(choice, str) for choice in self.attr.choices)

    @property
    def var(self) -> Var:
        is_float = any(isinstance(choice, float) for choice in self.attr.choices)
        return Var(self.attr.name, DType.FLOAT64 if is_float else DType.INT64)

    def encode(self, choice: Choice) -> Const:
        """The value of `var` for a choice: the number itself, or a name's position."""
        if isinstance(choice, str):
            return Const(self.attr.choices.index(choice), DType.INT64)
        return Const(float(choice) if self.var.dtype.is_float else choice, self.var.dtype)


@dataclass(frozen=True)
class TypeName:
    """`dtype` is None in the signature."""

    dtype: DType | None = None


@dataclass(frozen=True)
class Refused:
    """A name that exists, but has no value here."""

    message: str
    fix: str


@dataclass(frozen=True)
class Broken:
    """A name whose declaration has a mistake. Whatever uses it is skipped in silence."""


BROKEN = Broken()

Binding = Value | TensorName | ChoiceName | TypeName | Refused | Broken


@dataclass(frozen=True)
class Helper:
    """`earlier` holds the helpers that it may call."""

    definition: ast.FunctionDef
    earlier: Mapping[str, Helper | Broken]


@dataclass(frozen=True)
class Procedure(Helper):
    """A helper that is no single expression. `expand` gives one call's steps, and then its `results`."""

    results: int
    expand: Callable[[Lowerer, Sequence[Binding]], tuple[Sequence[Step], Sequence[Value]]]
