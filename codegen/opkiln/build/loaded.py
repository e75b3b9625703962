"""The parent of the packages that `opkiln.load` imports from the cache.

Each is named after its contents. So an edited spec gives a new module beside the old one, and another process
that shares the cache can import it by name, which is all that pickle needs.
"""

import importlib
from pathlib import Path
from types import ModuleType

from opkiln.settings import cache_folder


def packages_folder() -> Path:
    return cache_folder() / "packages"


__path__ = [str(packages_folder())]


def import_package(folder: Path) -> ModuleType:
    if str(folder.parent) not in __path__:
        __path__.insert(0, str(folder.parent))
    return importlib.import_module(f"{__name__}.{folder.name}")
