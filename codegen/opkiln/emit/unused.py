"""Drops what a function opens with but never uses, such as the stride of an axis whose subscript is 0."""

import re
from collections.abc import Iterator, Sequence

from opkiln.emit.lines import Line, Variable

_WORD = re.compile(r"\w+")


def without_unused(prologue: Sequence[Line], body: Sequence[Line]) -> list[Line]:
    used = _words(body)
    kept = []
    for line in reversed(prologue):
        if not isinstance(line, Variable) or line.name in used:
            kept.append(line)
            used |= _words([line])
    return kept[::-1]


def _words(lines: Sequence[Line]) -> set[str]:
    return set(_WORD.findall(" ".join(_texts(lines))))


def _texts(part: object) -> Iterator[str]:
    if isinstance(part, Line):
        part = list(vars(part).values())
    if isinstance(part, list | tuple):
        for item in part:
            yield from _texts(item)
    else:
        yield str(part)
