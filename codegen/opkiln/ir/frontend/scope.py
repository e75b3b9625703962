"""What a name can stand for, and the supply of unique names."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import count

from opkiln.ir.expressions import Const, Var
from opkiln.ir.frontend.promotion import Value
from opkiln.ir.program import Choice, ChoiceAttr, Tensor
from opkiln.spec.dtypes import DType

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


class Namer:
    """Hands out `d`, `d.2`, `d.3`: each name once in a program."""

    def __init__(self, declared: Iterable[str]) -> None:
        self._taken = set(declared)
        self._suffixes: dict[str, int] = {}

    def fresh(self, name: str) -> str:
        # Locals and indices may be spelt in ways that the back ends' languages reserve or lack.
        stem = re.sub(r"^[_\d]+", "", re.sub(r"\W", "", name.partition(".")[0], flags=re.ASCII)) or "v"
        if stem in self._taken:
            return self._numbered(stem, first=2)
        self._taken.add(stem)
        return stem

    def version(self, tensor: str) -> str:
        return self._numbered(tensor, first=1)

    def _numbered(self, stem: str, first: int) -> str:
        suffixes = count(self._suffixes.get(stem, first))
        suffix = next(suffix for suffix in suffixes if f"{stem}.{suffix}" not in self._taken)
        self._suffixes[stem] = suffix + 1
        self._taken.add(f"{stem}.{suffix}")
        return f"{stem}.{suffix}"
