"""The parent of the packages that `opkiln.load` imports from the cache.

Each is named after its contents. So an edited spec gives a new module beside the old one, and another process
that shares the cache can import it by name, which is all that pickle needs.

A package imports most of its run time only when a call needs it, and the cache may have been deleted by then.
So those sources are read with the package, and imported from memory.
"""

import importlib
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from opkiln.build.leases import Lease
from opkiln.settings import cache_folder


def packages_folder() -> Path:
    return cache_folder() / "packages"


__path__ = [str(packages_folder())]

_loaders: dict[str, "_Loader"] = {}
_rebuilders: dict[Path, Callable[[], None]] = {}


def import_package(folder: Path, rebuild: Callable[[], None] | None = None) -> ModuleType:
    """`rebuild` writes the folder again."""
    if str(folder.parent) not in __path__:
        __path__.insert(0, str(folder.parent))
    if rebuild:
        _rebuilders[folder] = rebuild
    _lease(folder.parents[1]).hold([folder.name])
    return importlib.import_module(f"{__name__}.{folder.name}")


def restore(folder: Path) -> None:
    """For those who need a package's files: builds a loaded one again if it has been deleted."""
    if folder in _rebuilders and not folder.exists():
        _rebuilders[folder]()


@cache
def _lease(folder: Path) -> Lease:
    """It lasts as long as the process, as modules do."""
    return Lease(folder)


class _Loader(SourceFileLoader):
    """Reads a source at once. Its bytecode is cached as usual, while the source is still on disk."""

    def __init__(self, name: str, path: str) -> None:
        super().__init__(name, path)
        self._source, self._stats = super().get_data(path), super().path_stats(path)

    def get_data(self, path: str) -> bytes:
        return self._source if path == self.path else super().get_data(path)

    def path_stats(self, path: str) -> Mapping[str, Any]:
        return self._stats

    def set_data(self, path: str, data: Any, **options: Any) -> None:
        if os.path.exists(self.path):
            super().set_data(path, data, **options)


class _Finder:
    """On `sys.meta_path`, so that it also serves a process that imports a package by name."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        parent, _, last = name.rpartition(".")
        if parent == __name__:
            for folder in (Path(each, last) for each in __path__):
                _lease(folder.parents[1]).hold([last])
                if (folder / "__init__.py").exists():
                    _read_runtime(name, folder)
                    break
        if name not in _loaders:
            return None
        return spec_from_file_location(name, _loaders[name].path, loader=_loaders[name])


def _read_runtime(package: str, folder: Path) -> None:
    for source in folder.glob("_runtime_*/*.py"):
        name = f"{package}.{source.parent.name}.{source.stem}".removesuffix(".__init__")
        _loaders[name] = _Loader(name, str(source))


sys.meta_path.insert(0, _Finder)
