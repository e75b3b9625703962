"""`opkiln.build`, `load` and `loads`. Nothing here imports the generator until a fingerprint misses."""

import importlib
import os
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from opkiln.build.cache import Cache, Record, key_of
from opkiln.build.derivatives import Origin
from opkiln.build.eviction import opened_cache
from opkiln.build.folder import install
from opkiln.build.nvcc import Nvcc
from opkiln.build.options import Derivative, Names, Placements, Planning, choose_sets
from opkiln.build.request import Request
from opkiln.build.toolchain import Toolchain
from opkiln.errors import BuildError, BuildWarning
from opkiln.settings import cache_folder
from opkiln.spec.files import SpecText
from opkiln.target.devices import DeviceKind

if TYPE_CHECKING:
    from opkiln.ir.program import Op

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Built(os.PathLike[str]):
    """A package on disk. `changed` is false where the folder was already up to date.

    `ops` names the ops and the `graphs`.
    """

    folder: Path
    ops: tuple[str, ...]
    isas: tuple[str, ...]
    changed: bool
    devices: tuple[str, ...] = ("cpu",)
    graphs: tuple[str, ...] = ()

    def __fspath__(self) -> str:
        return str(self.folder)


def build(
    specs: StrPath | Iterable[StrPath],
    output: StrPath,
    *,
    devices: Names = ("cpu",),
    gradients: bool = False,
    derivatives: int = 0,
    portable: bool = False,
    isa: str | None = None,
    ops: Names = (),
    place: Placements | None = None,
    fuse: bool = True,
    cuda_arch: Names | None = None,
    emit: str = "python",
    force: bool = False,
) -> Built:
    """Compiles spec files, or folders of them, into a self-contained package in the folder `output`.

    `devices` are any of cpu, cuda and opencl. CPU kernels are for this CPU, unless `portable` asks for every
    instruction set of its architecture, or `isa` for one by name. CUDA kernels are for `cuda_arch`, such as
    "sm_90"; else for this machine's GPUs; else for sm_80 and later.

    `gradients` adds `<op>_grad` for each op that has one. `derivatives` adds that, and what torch and JAX
    need for forward and reverse mode up to that order. `ops` limits the package to the ops named.
    In graphs, `place` puts components or nodes on devices, as in `{"dense": "cuda"}`, and `fuse=False` makes
    each node a kernel of its own. With `emit="c"` nothing is compiled: `output` gets a header, C sources,
    weights and a Makefile, which need no Python.

    A build that would overwrite edits to the files of an earlier one is refused, unless `force` is set.

    Raises `SpecError` for mistakes in the specs and `BuildError` for anything else. Either leaves `output` as
    it was.
    """
    if emit not in ("python", "c"):
        raise BuildError(f"cannot emit '{emit}': choose python or c")
    if emit == "c" and derivatives:
        raise BuildError(
            "`derivatives` are for torch and JAX, so they need a Python package: use `gradients`"
        )
    planning = Planning.parse(devices, place, fuse, gradients, derivatives)
    request = _request(_paths(specs), ops, planning, portable, isa, cuda_arch)
    with _file_errors_explained(), opened_cache() as cache:
        if emit == "c":
            from opkiln.build.standalone import make_sources

            package = make_sources(request, cache)
        else:
            package = _package(request, cache)
        changed = install(package.files, cache, Path(output), force)
    importlib.invalidate_caches()
    names, graphs = (tuple(package.notes[kind]) for kind in ("ops", "graphs"))
    isas = tuple(each.name for each in request.isas)
    return Built(Path(output), names, isas, changed, tuple(map(str, planning.kinds)), graphs)


def load(
    specs: StrPath | Iterable[StrPath],
    *,
    devices: Names = ("cpu",),
    gradients: bool = False,
    derivatives: int = 0,
    portable: bool = False,
    isa: str | None = None,
    ops: Names = (),
    place: Placements | None = None,
    fuse: bool = True,
    cuda_arch: Names | None = None,
) -> ModuleType:
    """Builds as `build` does, into the cache, and imports the package.

    After a spec is edited, loading it gives a new module. The old one goes on working.
    With `gradients`, a derivative beyond the order `derivatives` is built when it is first needed.
    """
    planning = Planning.parse(devices, place, fuse, gradients, derivatives)
    request = _request(_paths(specs), ops, planning, portable, isa, cuda_arch)
    with _file_errors_explained(), opened_cache() as cache:
        return _loaded(request, cache)


def loads(
    text: str,
    *,
    devices: Names = ("cpu",),
    gradients: bool = False,
    derivatives: int = 0,
    portable: bool = False,
    isa: str | None = None,
    ops: Names = (),
    place: Placements | None = None,
    fuse: bool = True,
    cuda_arch: Names | None = None,
) -> ModuleType:
    """As `load`, for the text of a spec file, which may be indented. Paths start at the current folder."""
    if not isinstance(text, str):
        raise TypeError(f"loads takes a spec's text, not {type(text).__name__}: for a file, use load")
    return load(
        SpecText(textwrap.dedent(text)),
        devices=devices,
        gradients=gradients,
        derivatives=derivatives,
        portable=portable,
        isa=isa,
        ops=ops,
        place=place,
        fuse=fuse,
        cuda_arch=cuda_arch,
    )


def load_ops(
    ops: "Sequence[Op]",
    *,
    devices: Names = ("cpu",),
    gradients: bool = False,
    derivatives: int = 0,
    isa: str | None = None,
    place: Placements | None = None,
    fuse: bool = True,
    cuda_arch: Names | None = None,
) -> ModuleType:
    """As `load`, for ops and graphs that are already read. They are always rendered; objects are reused."""
    request = _request(
        (), (), Planning.parse(devices, place, fuse, gradients, derivatives), False, isa, cuda_arch
    )
    with _file_errors_explained(), opened_cache() as cache:
        return _loaded(request, cache, ops)


def _paths(specs: StrPath | Iterable[StrPath]) -> tuple[str | SpecText, ...]:
    given = [specs] if isinstance(specs, str | os.PathLike) else specs
    paths = tuple(path if isinstance(path, SpecText) else os.fspath(path) for path in given)
    if not paths:
        raise BuildError("no specs were named: give a .yaml file, or a folder of them")
    return paths


def _request(
    paths: tuple[str | SpecText, ...],
    ops: Names,
    planning: Planning,
    portable: bool,
    isa: str | None,
    cuda_arch: Names | None,
) -> Request:
    if cuda_arch and DeviceKind.CUDA not in planning.kinds:
        raise BuildError("a CUDA architecture was named, but cuda is not among the devices: add it")
    names = tuple(sorted({ops} if isinstance(ops, str) else set(ops)))
    nvcc = Nvcc.find(cuda_arch) if DeviceKind.CUDA in planning.kinds else None
    return Request(paths, names, choose_sets(portable, isa), Toolchain.find(), planning, nvcc)


def _loaded(request: Request, cache: Cache, given: "Sequence[Op] | None" = None) -> ModuleType:
    package = _package(request, cache, given)
    module = _imported(package, cache, request if given is None else None)
    if request.planning.gradients:
        module._package.derive = partial(_derive, Origin.of(request, package), given)
    return module


def _derive(
    origin: Origin, given: "Sequence[Op] | None", op: str, tangents: int, is_gradient: bool
) -> object:
    """The `Package` of one derivative. Raises `NoDerivative`."""
    with _file_errors_explained(), opened_cache() as cache:
        request = origin.request_for(Derivative(op, tangents, is_gradient), cache)
        return _imported(_package(request, cache, given), cache)._package


def _imported(package: Record, cache: Cache, request: Request | None = None) -> ModuleType:
    from opkiln.build.loaded import import_package

    folder = _installed(package, cache)
    importlib.invalidate_caches()
    return import_package(folder, partial(_rebuild, request) if request else None)


def _installed(package: Record, cache: Cache) -> Path:
    from opkiln.build.loaded import packages_folder

    folder = packages_folder() / f"ops_{key_of(package.files)[:20]}"
    cache.use_folder(folder)
    install(package.files, cache, folder, force=True)
    return folder


def _rebuild(request: Request) -> None:
    """If the specs have changed or gone meanwhile, the package stays missing, and its user says so."""
    from opkiln.spec.diagnostics import SpecError

    with suppress(SpecError), _file_errors_explained(), opened_cache() as cache:
        _installed(_package(request, cache), cache)


def _package(request: Request, cache: Cache, given: "Sequence[Op] | None" = None) -> Record:
    package = cache.recall(request.fingerprint(request.spec_digests())) if given is None else None
    if package is None or ("serial" in package.notes and _has_openmp(request.toolchain, cache)):
        from opkiln.build.pipeline import make_package

        package = make_package(request, cache, given)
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
