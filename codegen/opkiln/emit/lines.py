"""The view of a function's body that `kernel/lines.c.j2` lays out."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Line:
    """`kind` names a macro of the template, and `parts` are its arguments."""

    kind: str
    parts: dict[str, Any] = field(default_factory=dict)


def line(kind: str, /, **parts: Any) -> Line:
    return Line(kind, parts)
