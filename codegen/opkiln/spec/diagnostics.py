"""Places in spec files, and the error that users see."""

from collections.abc import Iterable
from dataclasses import dataclass

# Of a longer line, a message shows this many characters around the caret.
_SHOWN = 200


@dataclass(frozen=True, order=True)
class Location:
    """Lines and columns count from 1. `text` is the whole line, and `width` the length of the caret.

    Line 0 stands for a path as a whole, such as one that does not exist.
    """

    file: str
    line: int
    column: int
    text: str = ""
    width: int = 1

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}" if self.line else self.file

    def excerpt(self) -> tuple[str, ...]:
        """The line, and the caret beneath it."""
        if not self.line:
            return ()
        text, start = self.text, self.column - 1
        if len(text) > _SHOWN:
            cut = max(start - _SHOWN // 2, 0)
            text, start = text[cut : cut + _SHOWN], start - cut
        # Tabs stay tabs in both lines, so that the caret lines up at any tab width.
        margin = "".join(c if c == "\t" else " " for c in text[:start]).ljust(start)
        shown = "".join(c if c == "\t" or c.isprintable() else "\N{REPLACEMENT CHARACTER}" for c in text)
        return shown, margin + "^" * min(self.width, max(_SHOWN - start, 1))


@dataclass(frozen=True, order=True)
class Diagnostic:
    location: Location
    message: str
    fix: str

    def __str__(self) -> str:
        lines = (f"{self.location}: {self.message}", *self.location.excerpt(), f"fix: {self.fix}")
        return "\n    ".join(lines)


class SpecError(Exception):
    """One or more mistakes in spec files."""

    def __init__(self, diagnostics: Iterable[Diagnostic]) -> None:
        self.diagnostics = tuple(sorted(set(diagnostics)))
        super().__init__(self.diagnostics)

    def __str__(self) -> str:
        return "\n\n".join(map(str, self.diagnostics))
