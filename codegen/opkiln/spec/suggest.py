"""Suggestions for misspelt names."""

from collections.abc import Iterable
from difflib import get_close_matches
from itertools import takewhile
from operator import eq
from unicodedata import normalize


def did_you_mean(name: str, candidates: Iterable[str]) -> str | None:
    """The candidate closest to `name`, ignoring case and width, or None if none is close."""
    by_folded = {str(c).casefold(): str(c) for c in sorted(candidates, reverse=True) if c != name}
    matches = get_close_matches(normalize("NFKC", name).casefold(), by_folded, n=1, cutoff=0.65)
    return by_folded[matches[0]] if matches else None


def is_one_slip_from(name: str, candidate: str) -> bool:
    """Whether one letter is added, dropped or changed, or two neighbours are swapped."""
    a, b = name.casefold(), candidate.casefold()
    for _ in ("prefix", "suffix"):
        shared = len(list(takewhile(bool, map(eq, a, b))))
        a, b = a[shared:][::-1], b[shared:][::-1]
    return max(len(a), len(b)) <= 1 or (len(a) == 2 and a == b[::-1])


def spelling_fix(name: str, candidates: Iterable[str], otherwise: str = "") -> str:
    """A diagnostic's fix: "did you mean `x`?", else `otherwise`, else the list of candidates."""
    names = list(candidates)
    if match := did_you_mean(name, names):
        return f"did you mean `{match}`?"
    return otherwise or f"use {listing(names)}"


def listing(names: Iterable[object], conjunction: str = "or") -> str:
    """Such as "`a`, `b` or `c`"."""
    quoted = [f"`{name}`" for name in names]
    if len(quoted) < 2:
        return "".join(quoted)
    return f"{', '.join(quoted[:-1])} {conjunction} {quoted[-1]}"
