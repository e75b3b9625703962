"""Places in spec files, and the error that users see."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True, order=True)
class Location:
    """Lines and columns count from 1. `text` is the whole line, and `width` the length of the caret."""

    file: str
    line: int
    column: int
    text: str = ""
    width: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True, order=True)
class Diagnostic:
    location: Location
    message: str
    fix: str

    def __str__(self) -> str:
        caret = " " * (self.location.column - 1) + "^" * self.location.width
        return f"{self.location}: {self.message}\n    {self.location.text}\n    {caret}\n    fix: {self.fix}"


class SpecError(Exception):
    """One or more mistakes in spec files."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(sorted(set(diagnostics)))
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))
