"""`opkiln.build` and `opkiln.load`. Nothing here imports the generator until a fingerprint misses."""

import importlib
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

from opkiln.build.cache import Cache, Record, key_of
from opkiln.build.folder import install
from opkiln.build.request import Request, check_supported, choose_sets
from opkiln.errors import BuildError, BuildWarning
from opkiln.settings import cache_folder
from opkiln.targets.toolchain import Toolchain

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Built(os.PathLike[str]):
    """A package on disk. `changed` is false where the folder was already up to date."""

    folder: Path
    ops: tuple[str, ...]
    isas: tuple[str, ...]
    changed: bool

    def __fspath__(self) -> str:
        return str(self.folder)


def build(
    specs: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    devices: Iterable[str] = ("cpu",),
    gradients: bool = False,
    portable: bool = False,
    isa: str | None = None,
    ops: Iterable[str] = (),
) -> Built:
    """Compiles spec files, or folders of them, into a self-contained package in the folder `output`.

    The kernels are for this CPU, unless `portable` asks for every instruction set of its architecture, or
    `isa` for one by name. `ops` limits the package to the ops named.

    Raises `SpecError` for mistakes in the specs and `BuildError` for anything else. Either leaves `output` as
    it was.
    """
    request = _request(specs, devices, gradients, portable, isa, ops)
    with _file_errors_explained():
        cache = Cache(cache_folder())
        package = _package(request, cache)
        changed = install(package.files, cache, Path(output))
    importlib.invalidate_caches()
    return Built(
        Path(output), tuple(package.notes["ops"]), tuple(each.name for each in request.isas), changed
    )


def load(
    specs: StrPath | Iterable[StrPath],
    *,
    devices: Iterable[str] = ("cpu",),
    gradients: bool = False,
    portable: bool = False,
    isa: str | None = None,
    ops: Iterable[str] = (),
) -> ModuleType:
    """Builds as `build` does, into the cache, and imports the package.

    After a spec is edited, loading it gives a new module. The old one goes on working.
    """
    from opkiln.build.loaded import import_package, packages_folder

    request = _request(specs, devices, gradients, portable, isa, ops)
    with _file_errors_explained():
        cache = Cache(cache_folder())
        package = _package(request, cache)
        folder = packages_folder() / f"ops_{key_of(package.files)[:20]}"
        install(package.files, cache, folder)
    importlib.invalidate_caches()
    return import_package(folder)


def _request(
    specs: StrPath | Iterable[StrPath],
    devices: Iterable[str],
    gradients: bool,
    portable: bool,
    isa: str | None,
    ops: Iterable[str],
) -> Request:
    check_supported(devices, gradients)
    paths = tuple(os.fspath(path) for path in ([specs] if isinstance(specs, str | os.PathLike) else specs))
    if not paths:
        raise BuildError("no specs were named: give a .yaml file, or a folder of them")
    names = tuple(sorted({ops} if isinstance(ops, str) else set(ops)))
    return Request(paths, names, choose_sets(portable, isa), Toolchain.find())


def _package(request: Request, cache: Cache) -> Record:
    package = cache.recall(request.fingerprint(request.spec_digests()))
    if package is None or ("serial" in package.notes and _has_openmp(request.toolchain, cache)):
        from opkiln.build.pipeline import make_package

        package = make_package(request, cache)
    if "serial" in package.notes:
        message = (
            f"'{request.toolchain}' has no OpenMP, so the kernels run on one thread: "
            "use gcc, or install libomp (Debian: apt install libomp-dev)"
        )
        warnings.warn(message, BuildWarning, stacklevel=3)
    return package


def _has_openmp(toolchain: Toolchain, cache: Cache) -> bool:
    from opkiln.build.compiler import Compiler
    from opkiln.build.openmp import start_probe

    with Compiler(toolchain, cache) as compiler:
        return start_probe(compiler)()


@contextmanager
def _file_errors_explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        place = os.path.abspath(error.filename) if isinstance(error.filename, str | Path) else ""
        in_cache = Path(place).is_relative_to(cache_folder())
        hint = ": set OPKILN_CACHE_DIR to a folder that you can write" if in_cache else ""
        raise BuildError(f"cannot use {place or 'the disk'} ({error.strerror or error}){hint}") from error
