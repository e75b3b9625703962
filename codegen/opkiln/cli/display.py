"""Colour for terminals. Users' text goes in as `Text`, so that `[i]` in a spec is never taken for markup."""

from rich.console import Console
from rich.text import Text

from opkiln.cli.words import count
from opkiln.spec.diagnostics import SpecError


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, soft_wrap=True, highlight=False, markup=False, emoji=False)


def show_mistakes(error: SpecError) -> None:
    errors = console(stderr=True)
    for diagnostic in error.diagnostics:
        text = Text(f"{diagnostic}\n".encode(errors="replace").decode())
        text.highlight_regex(r"\A.*", "bold")
        text.highlight_regex(r"(?m)^ +\^+$", "bold red")
        text.highlight_regex(r"(?m)^ +fix:", "green")
        errors.print(text)
    errors.print(f"Found {count(len(error.diagnostics), 'mistake')}.")
