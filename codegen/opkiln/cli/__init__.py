"""The `opkiln` command."""

import sys
import traceback
import warnings
from collections.abc import Sequence

from opkiln.cli.app import app
from opkiln.errors import BuildError, BuildWarning, InternalError
from opkiln.settings import collecting_rarely
from opkiln.spec.diagnostics import SpecError


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 1 for a failure and 2 for wrong usage. Only opkiln's own bugs show a traceback."""
    try:
        with warnings.catch_warnings(), collecting_rarely():
            warnings.simplefilter("default", BuildWarning)
            warnings.showwarning = lambda message, *_, **__: print(f"note: {message}", file=sys.stderr)
            app(arguments, prog_name="opkiln")
    except SpecError as error:
        from opkiln.cli.display import show_mistakes

        show_mistakes(error)
        sys.exit(1)
    except BuildError as error:
        if isinstance(error, InternalError):
            traceback.print_exception(error.__cause__)
        print(f"opkiln: {error}", file=sys.stderr)
        sys.exit(1)
