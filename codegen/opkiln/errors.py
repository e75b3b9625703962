"""Trouble that is not a mistake in a spec."""

from collections.abc import Iterator
from contextlib import contextmanager

from opkiln.spec.diagnostics import SpecError


class BuildError(Exception):
    """A build cannot go on: a tool is missing, a folder is in the way, or opkiln itself has a bug."""


class BuildWarning(UserWarning):
    """A build succeeded, but gave less than it could have."""


class InternalError(BuildError):
    """A pass failed on a spec that opkiln had accepted. The failure is its `__cause__`."""


@contextmanager
def compiling(op: str) -> Iterator[None]:
    """Turns a failure of the compiler itself into an `InternalError` that names the op."""
    try:
        yield
    except (SpecError, BuildError, OSError, MemoryError, Warning):
        raise
    except Exception as error:
        raise InternalError(
            f"internal error while compiling `{op}`: {error!r}. This is a bug in opkiln, not a mistake in"
            " your spec; please report it with the spec and the traceback"
        ) from error
