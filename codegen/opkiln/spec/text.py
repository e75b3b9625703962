"""A string from a spec file that remembers where each of its characters stood."""

import re
from bisect import bisect_right
from dataclasses import dataclass, field, replace

from opkiln.spec.diagnostics import Location

# The line ends that Python's parser and C compilers count.
LINE_END = re.compile(r"\r\n|\r|\n")


@dataclass(frozen=True)
class Run:
    """From `offset` on, the value follows the file character for character, starting at `start`."""

    offset: int
    start: Location


@dataclass(frozen=True)
class Text:
    """A name or a piece of code. Two texts are equal when their values are.

    `location` underlines the value's first line, without quotes. `runs` may be left out where the whole
    value stands at `location`, unchanged.
    """

    value: str
    location: Location = field(compare=False, repr=False)
    runs: tuple[Run, ...] = field(default=(), compare=False, repr=False)

    def __str__(self) -> str:
        return self.value

    def locate(self, line: int, column: int, width: int = 1) -> Location:
        """Where a part of the value stands in the file. Lines count from 1, columns from 0, in characters.

        A position past the end of its line, or of the value, moves back to that end. The caret stops at the
        end of the file's line.
        """
        lines = LINE_END.split(self.value.rstrip("\r\n"))
        if line > len(lines):
            line, column = len(lines), len(lines[-1])
        line = max(line, 1)
        line_starts = [0, *(match.end() for match in LINE_END.finditer(self.value))]
        offset = line_starts[line - 1] + min(max(column, 0), len(lines[line - 1]))

        first, last = self._place(offset), self._place(offset + max(width, 1) - 1)
        end = last.column if last.line == first.line else len(first.text)
        return replace(first, width=max(min(end, len(first.text)) - first.column + 1, 1))

    def _place(self, offset: int) -> Location:
        runs = self.runs or (Run(0, self.location),)
        run = runs[max(bisect_right(runs, offset, key=lambda run: run.offset) - 1, 0)]
        return replace(run.start, column=run.start.column + offset - run.offset)
