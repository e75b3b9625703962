"""`new`: a spec to start from."""

import re
import shlex
import tempfile
from pathlib import Path

from opkiln.emit.jinja import render
from opkiln.errors import BuildError
from opkiln.frontend import read_ops
from opkiln.spec.diagnostics import SpecError


def write_starter(name: str, folder: Path) -> str:
    """Returns what to tell the user."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise BuildError(f"`{name}` cannot name an op: use snake_case, such as `my_op`, and -o for a folder")
    text = render("starter/op.yaml.j2", name=name)
    _refuse_reserved(name, text)
    path = folder / f"{name}.yaml"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with open(path, "x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        if path.exists():
            raise BuildError(f"{path} already exists: choose another name, or move it away") from None
        raise BuildError(f"cannot write {path}: {error.strerror}") from None
    shown = shlex.quote(str(path))
    return f"Wrote {path}. Next:\n    opkiln verify {shown}\n    opkiln build {shown} -o generated"


def _refuse_reserved(name: str, text: str) -> None:
    """The reader knows which names are taken, so it is asked."""
    with tempfile.TemporaryDirectory() as scratch:
        draft = Path(scratch, "draft.yaml")
        draft.write_text(text, encoding="utf-8")
        try:
            read_ops([draft])
        except SpecError as error:
            raise BuildError(f"`{name}` cannot name an op: {error.diagnostics[0].message}") from None
