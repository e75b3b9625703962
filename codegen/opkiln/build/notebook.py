"""The `%%opkiln` cell magic, which `%load_ext opkiln` registers."""

from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand

from opkiln.build.api import load
from opkiln.errors import BuildError
from opkiln.spec.diagnostics import SpecError
from opkiln.spec.files import SpecText


def load_ipython_extension(shell: Any) -> None:
    @no_var_expand
    def opkiln(line: str, cell: str) -> None:
        """Builds the specs in this cell, and defines their functions and classes.

        The first line takes the keywords of `opkiln.load`, as in `%%opkiln gradients=True`.
        """
        try:
            options = shell.ev(f"(lambda **options: options)({line}\n)")
        except (SyntaxError, TypeError):
            raise UsageError("%%opkiln takes the keywords of opkiln.load, such as gradients=True") from None
        try:
            package = load(SpecText(f"\n{cell}", "<cell>"), **options)  # the magic itself is line 1
        except (SpecError, BuildError) as error:
            raise UsageError(f"cannot build this cell\n{error}") from None  # shown without a traceback
        shell.push({name: getattr(package, name) for name in package.__all__})

    shell.register_magic_function(opkiln, "cell")
