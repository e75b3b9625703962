"""The parent of the packages that `opkiln.load` imports from the cache.

Each is named after its contents. So an edited spec gives a new module beside the old one, and another process
that shares the cache can import it by name, which is all that pickle needs.
"""

import importlib
import sys
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType

from opkiln.build.leases import Lease
from opkiln.settings import cache_folder


def packages_folder() -> Path:
    return cache_folder() / "packages"


__path__ = [str(packages_folder())]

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


class _Leaser:
    """On `sys.meta_path`, to lease a package that pickle imports by name. It leaves the finding to Python."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> None:
        parent, _, package = name.rpartition(".")
        for folder in map(Path, __path__ if parent == __name__ else ()):
            _lease(folder.parent).hold([package])
            if (folder / package).exists():
                break


sys.meta_path.insert(0, _Leaser)
