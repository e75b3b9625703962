"""`import-onnx`: specs from a model."""

import re
import shlex
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from opkiln.errors import BuildError


def import_onnx_file(
    file: Path, folder: Path, name: str | None, sizes: Sequence[str] = (), specs: Sequence[Path] = ()
) -> str:
    """Returns what to tell the user."""
    if find_spec("onnx") is None:
        raise BuildError("reading ONNX needs the onnx package: in opkiln's folder, pip install '.[onnx]'")
    from opkiln.onnx.importer import write_model

    name = _name_from(file) if name is None else name
    try:
        written = write_model(file, folder, name, dict(map(_fixed_size, sizes)), specs)
    except OSError as error:
        raise BuildError(f"cannot use {error.filename or folder}: {error.strerror}") from None
    shown = shlex.join(map(str, [folder, *specs]))
    done = f"Wrote the graph {name} into {folder}. Next:\n    opkiln build {shown} -o generated"
    return "\n".join([*written.messages, done])


def _fixed_size(text: str) -> tuple[str, int]:
    name, _, number = text.rpartition("=")
    if not name or not number.isdecimal():
        raise BuildError(f"--size takes a name and a number, such as batch=1, not {text!r}")
    return name, int(number)


def _name_from(file: Path) -> str:
    name = "_".join(re.findall(r"[a-z0-9]+", file.stem.lower()))
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")
