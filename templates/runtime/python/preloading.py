"""Modules that can be imported after their files have gone.

A package imports an op, or a part of its run time, when a call first needs it. By then a rebuild may have
removed the file, or the cache may have been deleted. Reading a source is quick, so that is done at once.
"""

import os
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from typing import Any


def preload(folder: str) -> Collection[str]:
    """Has imports from `folder` use its sources as they are now, and returns their modules' names."""
    sources = {}
    with suppress(FileNotFoundError):  # a frozen application has no sources
        for name in os.listdir(folder):
            if name.endswith(".py"):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    sources[name.removesuffix(".py")] = os.fstat(file.fileno()).st_mtime, file.read()
    if sources:
        sys.path_importer_cache[folder] = _Finder(folder, sources)
    return sources.keys()


class _Finder(FileFinder):
    def __init__(self, folder: str, sources: Mapping[str, tuple[float, bytes]]) -> None:
        super().__init__(folder)
        self._sources = sources

    def find_spec(self, fullname: str, target: Any = None) -> ModuleSpec | None:
        name = fullname.rpartition(".")[2]
        if name not in self._sources:
            return None
        loader = _Loader(fullname, os.path.join(self.path, f"{name}.py"), *self._sources[name])
        spec = ModuleSpec(fullname, loader, origin=loader.path)
        spec.has_location = True
        return spec


class _Loader(SourceFileLoader):
    """Bytecode is cached as usual, while the source is still on disk."""

    def __init__(self, name: str, path: str, modified: float, source: bytes) -> None:
        super().__init__(name, path)
        self._modified, self._source = modified, source

    def get_data(self, path: str) -> bytes:
        return self._source if path == self.path else super().get_data(path)

    def path_stats(self, path: str) -> Mapping[str, Any]:
        return {"mtime": self._modified, "size": len(self._source)}

    def set_data(self, path: str, data: Any, **options: Any) -> None:
        if os.path.exists(self.path):
            super().set_data(path, data, **options)
