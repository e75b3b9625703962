"""Which files a list of paths stands for. Cached loads call this, so it imports nothing heavy."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

SUFFIXES = (".yaml", ".yml")
SCHEDULES_SUFFIX = ".schedules"  # follows the whole name of a spec


@dataclass(frozen=True)
class SpecText(os.PathLike[str]):
    """Stands for a file in the current folder that holds `text`."""

    text: str
    name: str = "<string>"

    def __fspath__(self) -> str:
        return self.name


def spec_files(paths: Iterable[str | os.PathLike[str]]) -> list[Path | SpecText]:
    """The paths in the order given, each folder replaced by its spec files in sorted order, each file once.

    Hidden files and folders inside a folder are skipped. A path that is missing, or a folder that cannot be
    listed, stays in the list, so that whoever reads it reports the cause. A schedule file stands for its
    spec, so that a shell's `specs/*` may match both.
    """
    files: dict[str, Path | SpecText] = {}
    for path in paths:
        if isinstance(path, SpecText):
            files[path.name] = path
            continue
        spec = Path(os.fspath(path).removesuffix(SCHEDULES_SUFFIX) or path)
        named = spec if spec.suffix.lower() in SUFFIXES else Path(path)
        for file in _files_under(Path(path), set()) if os.path.isdir(Path(path)) else [named]:
            files.setdefault(os.path.realpath(file), file)
    return list(files.values())


def schedules_path(spec: str) -> str:
    """Where `opkiln tune` keeps the schedules of a spec: beside the real file."""
    return (os.path.realpath(spec) if os.path.islink(spec) else spec) + SCHEDULES_SUFFIX


def _files_under(folder: Path, visited: set[str]) -> Iterator[Path]:
    real = os.path.realpath(folder)
    if real in visited:  # Symbolic links can form a cycle.
        return
    visited.add(real)
    try:
        children = sorted(child for child in folder.iterdir() if not child.name.startswith("."))
    except OSError:
        yield folder
        return
    for child in children:
        if os.path.isdir(child):
            yield from _files_under(child, visited)
        elif child.suffix.lower() in SUFFIXES:
            yield child
