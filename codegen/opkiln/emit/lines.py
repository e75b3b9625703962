"""The view of a function's body. Each kind of line has the macro of its name in `kernel/lines.c.j2`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from opkiln.emit.printer import C

Text = C | str


@dataclass(frozen=True)
class Line:
    pass


@dataclass(frozen=True)
class Variable(Line):
    type: str
    name: str
    value: Text
    is_const: bool = True


@dataclass(frozen=True)
class Pointer(Line):
    type: str
    name: str
    value: Text
    is_written: bool


@dataclass(frozen=True)
class Array(Line):
    type: str
    name: str
    lengths: Sequence[int]
    fill: Text | None = None


@dataclass(frozen=True)
class Assignment(Line):
    target: Text
    value: Text


@dataclass(frozen=True)
class Call(Line):
    call: Text


@dataclass(frozen=True)
class Branch(Line):
    condition: Text
    then: Sequence[Line]
    otherwise: Sequence[Line] = ()


@dataclass(frozen=True)
class Leave(Line):
    unless: Text | None = None


@dataclass(frozen=True)
class Test(Line):
    fails: Text
    arguments: Sequence[str]


@dataclass(frozen=True)
class LaneTest(Line):
    type: str
    failing: Text
    arguments: Sequence[str]
    at_edge_only: bool


@dataclass(frozen=True)
class ScalarLoop(Line):
    """With `cycles`, it is charged so many for each iteration, and polls for an interrupt."""

    var: str
    start: C
    stop: C
    step: C | None
    copies: int
    is_tiny: bool
    body: Sequence[Line]
    cycles: int = 0


@dataclass(frozen=True)
class VectorLoop(Line):
    """Vectors between `low` and `high` take the fast path, if all of `strides` are 1.

    If `overlaps`, the last of them may begin before the one before it ends.
    """

    var: str
    start: C
    stop: C
    lanes: int
    copies: int
    macro: str
    strides: Sequence[C]
    low: C
    high: C
    overlaps: str
    body: Sequence[Line]


@dataclass(frozen=True)
class EachCopy(Line):
    var: str
    counter: str
    is_rolled: bool
    body: Sequence[Line]


@dataclass(frozen=True)
class Matrix(Line):
    side: str
    fields: Sequence[Text]


@dataclass(frozen=True)
class Argument(Line):
    """`axes` has the length and then the stride of each."""

    port: int
    start: C
    axes: Sequence[C]


@dataclass(frozen=True)
class Invocation(Line):
    callee: int
    indices: Sequence[C]
