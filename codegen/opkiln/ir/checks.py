"""Conditions that a kernel tests while it runs, and what it says when one fails."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import PurePath

from opkiln.ir.expressions import Apply, Const, Expr, Range
from opkiln.ir.statements import Assign, Define, For, Loop, Step
from opkiln.ir.traverse import reductions, statement_expressions, walk, walk_steps
from opkiln.spec.diagnostics import Location


class Error(StrEnum):
    INDEX = "index"
    VALUE = "value"


@dataclass(frozen=True)
class Failure:
    """`message` has a `{}` for each of `values`."""

    error: Error
    message: str
    values: tuple[Expr, ...] = ()


@dataclass(frozen=True)
class Guard:
    """A statement that fails the call unless `condition` holds at every position of `ranges`."""

    condition: Expr
    failure: Failure
    ranges: tuple[Range, ...] = ()
    sources: tuple[str, ...] = ()


@dataclass(frozen=True)
class Checked(Apply):
    """The first operand, after a test that it is at least 0 and less than the second.

    `message` has a `{}` for each operand. `place` follows it, and does not tell equal checks apart.
    """

    message: str
    place: str = field(default="", compare=False)

    def with_operands(self, operands: tuple[Expr, ...]) -> Checked:
        return replace(self, operands=operands)


@dataclass(frozen=True)
class Asserted(Checked):
    """True, after a test that its one operand is. If not, the call fails with a ValueError."""


def checked(index: Expr, limit: Expr, message: str, location: Location | None = None) -> Checked:
    return Checked("checked", (index, limit), message, place_of(location))


def place_of(location: Location | None) -> str:
    """How a message ends. It has no folders, so that generated code is the same wherever the spec lies."""
    return (
        f" ({verbatim(PurePath(location.file).name)}:{location.line})" if location and location.line else ""
    )


def asserted(condition: Expr, text: str, location: Location) -> Asserted:
    return Asserted("asserted", (condition,), verbatim(text) + place_of(location))


def has_assertions(steps: Iterable[Step]) -> bool:
    return any(isinstance(step, Assign) and isinstance(step.value, Asserted) for step in walk_steps(steps))


def has_checks(expr: Expr) -> bool:
    return any(isinstance(node, Checked) for node in walk(expr))


def can_fail(statement: Define | Loop) -> bool:
    """Whether it checks a subscript, asserts, or has a range whose step may be 0."""
    expressions = statement_expressions(statement)
    spans = [span for expr in expressions for reduction in reductions(expr) for span in reduction.ranges]
    if isinstance(statement, Loop):
        spans += (step.range for step in walk_steps(statement.body) if isinstance(step, For))
    has_sure_steps = all(isinstance(span.step, Const) and span.step.value for span in spans)
    return not has_sure_steps or any(map(has_checks, expressions))


def verbatim(text: str) -> str:
    """Users' text as part of a message."""
    return " ".join(text.split()).replace("{", "{{").replace("}", "}}")
