"""Tensor statements. Each tensor is made by exactly one of them and never changes afterwards."""

from __future__ import annotations

from dataclasses import dataclass, field

from opkiln.ir.expressions import Expr, Load, Range, Var
from opkiln.spec.diagnostics import Location


@dataclass(frozen=True)
class Source:
    """The text that a statement or a condition was written as."""

    text: str
    location: Location


@dataclass(frozen=True)
class Define:
    """`target[indices] = value`, each index over the whole of its axis. `value` has the target's dtype.

    If `value` loads `target`, this is a recurrence, evaluated in row-major order.
    """

    target: str
    indices: tuple[Var, ...]
    value: Expr
    source: Source


@dataclass(frozen=True)
class Assign:
    """Sets a scalar local. Every read of a local comes after an assignment in the same `Loop`."""

    var: Var
    value: Expr


@dataclass(frozen=True)
class Store:
    tensor: str
    indices: tuple[Expr, ...]
    value: Expr
    location: Location | None = field(default=None, repr=False)


@dataclass(frozen=True)
class For:
    """A pass that makes a loop may know that it `is_independent`, where the subscripts do not show it.

    One that `keeps_apart` has no dependence through memory within one run of it. Each iteration has its own
    `private` tensors, which no statement carries.
    """

    range: Range
    body: tuple[Step, ...]
    is_independent: bool = False
    location: Location | None = field(default=None, compare=False, repr=False)
    keeps_apart: bool = field(default=False, repr=False)
    private: tuple[str, ...] = field(default=(), repr=False)


@dataclass(frozen=True)
class If:
    condition: Expr
    then: tuple[Step, ...]
    otherwise: tuple[Step, ...] = ()


@dataclass(frozen=True)
class Break:
    pass


@dataclass(frozen=True)
class Call:
    """Runs one of a plan's callees on whole tensors, or on one slot of each. Only outlining makes it."""

    callee: int
    inputs: tuple[Load, ...]
    outputs: tuple[Load, ...]
    indices: tuple[Expr, ...]
    can_fail: bool


Step = Assign | Store | For | If | Break | Call


@dataclass(frozen=True)
class Carried:
    """A tensor that a loop stores into. It starts as a copy of `initial`, or as zeros.

    Where the loop `overwrites` every element and reads none, how it starts does not matter.
    """

    tensor: str
    initial: str | None
    overwrites: bool = False


@dataclass(frozen=True)
class Loop:
    """Sequential code. Where it uses `...`, `body` is one `For` of the batch index around all the rest."""

    carried: tuple[Carried, ...]
    body: tuple[Step, ...]
    source: Source


@dataclass(frozen=True)
class Code:
    """Text in a device's language, and where its first line stands in the spec."""

    text: str
    location: Location


@dataclass(frozen=True)
class Opaque:
    """A passthrough body. It may read every input, and writes every workspace, output and `at_most` size."""

    language: str
    function: Code
    logical_type: str | None = None
    isa: str | None = None
    preamble: Code | None = None
    libraries: tuple[str, ...] = ()
    threads: tuple[Expr, ...] = ()
    block: tuple[Expr, ...] = ()
    effects: bool = False


Statement = Define | Loop | Opaque
