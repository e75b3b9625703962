"""Collecting mistakes: all of them, each once, and none that only follows from another."""

import re
from collections.abc import Callable, Iterable
from typing import NoReturn, ParamSpec, TypeVar

from opkiln.spec.diagnostics import Diagnostic, Location

Item = TypeVar("Item")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

# The parts of a message that differ between the variants of one op.
_VARYING = re.compile(r"\b(?:bool|u?int\d+|b?float\d+)\b|-?\d+")


class Mistake(Exception):
    """Raised by a rule that sees only values. Whoever knows the place reports it."""

    def __init__(self, message: str, fix: str) -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


class Abandoned(Exception):
    """This part of the spec has no meaning, for a reason that is already reported."""


class TooLarge(Exception):
    """The op is past a limit, so checking it any further would only waste time."""

    def __init__(self, location: Location, message: str, fix: str) -> None:
        super().__init__(message)
        self.diagnostic = Diagnostic(location, message, fix)


class Reporter:
    def __init__(self) -> None:
        self.found: dict[tuple[Location | None, str], Diagnostic] = {}

    @property
    def diagnostics(self) -> list[Diagnostic]:
        return list(self.found.values())

    def add(self, diagnostic: Diagnostic) -> None:
        self.found.setdefault((diagnostic.location, _VARYING.sub("", diagnostic.message)), diagnostic)

    def report(self, location: Location, message: str, fix: str) -> None:
        self.add(Diagnostic(location, message, fix))

    def fail(self, location: Location, message: str, fix: str) -> NoReturn:
        self.report(location, message, fix)
        raise Abandoned

    def fail_once(self, location: Location, message: str, fix: str) -> NoReturn:
        """For a message that names its cause, such as an unknown name. Only the first use is reported."""
        self.found.setdefault((None, message), Diagnostic(location, message, fix))
        raise Abandoned


def attempt(
    function: Callable[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Result | None:
    """The result, or None after a mistake, so that the caller can go on to look for others."""
    try:
        return function(*args, **kwargs)
    except Abandoned:
        return None


def each(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Like `map`, but it gives up only after every item has had the chance to report."""
    results, complete = [], True
    for item in items:
        try:
            results.append(function(item))
        except Abandoned:
            complete = False
    if not complete:
        raise Abandoned
    return results


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"1 {noun}" if count == 1 else f"{count} {plural or noun + 's'}"
