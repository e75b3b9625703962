"""From specs to a package in the cache.

Compilers start as early as they can, and run while Python imports the generator, reads specs and renders.
That is why the generator is imported inside the functions here.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from opkiln.build.binding import start_binding
from opkiln.build.cache import UNSETTLED, Cache, Record
from opkiln.build.compiler import OUTPUT, Batch, Compiler, CompilerError
from opkiln.build.images import IMAGE_SUFFIXES
from opkiln.build.openmp import start_probe
from opkiln.build.request import Request, SpecDigests
from opkiln.build.toolchain import KERNEL_FLAGS, OPENMP_FLAGS
from opkiln.errors import BuildError
from opkiln.progress import job_counter, showing_progress, stage
from opkiln.settings import collecting_rarely
from opkiln.target.isa import InstructionSet

if TYPE_CHECKING:
    from opkiln.build.schedule_file import Entry
    from opkiln.build.selection import Contents
    from opkiln.ir.program import Op

_READ_ATTEMPTS = 3


@dataclass(frozen=True)
class Reading:
    """Ops, with the digests of the very bytes that they came from: `specs`, and the `others` of graphs.

    `specs` is None for ops that did not come from the request's files. `tuned` is from their schedule files.
    """

    contents: Contents
    specs: SpecDigests | None = None
    others: Mapping[str, str] = field(default_factory=dict)
    tuned: Mapping[str, Sequence[Entry]] = field(default_factory=dict)

    @property
    def origins(self) -> SpecDigests | None:
        return None if self.specs is None else {**self.others, **self.specs}


def make_package(request: Request, cache: Cache, given: Sequence[Op] | None = None) -> Record:
    """The package's files, remembered under the request's fingerprint unless its ops are `given`."""
    with (
        showing_progress(),
        collecting_rarely(),
        Compiler(request.toolchain, cache, request.nvcc) as compiler,
    ):
        has_openmp = start_probe(compiler)
        binding = start_binding(compiler)

        from opkiln.build.kernels import Kernels
        from opkiln.build.selection import check_names, contents_of, with_pieces
        from opkiln.package import library_sources

        planning = request.planning
        if given is not None:
            check_names(given, planning)
        with stage("Reading specs"):
            reading = read(request, cache) if given is None else Reading(contents_of(given, planning))
            contents = with_pieces(reading.contents, planning)
        ops = contents.ops
        kernels = Kernels(contents, planning, cache, reading.origins, reading.tuned)
        openmp = OPENMP_FLAGS if has_openmp() else ()

        batches = {isa: compiler.batch((*KERNEL_FLAGS, *isa.flags, *openmp)) for isa in request.isas}
        track = job_counter("Compiling kernels")
        for isa, batch in batches.items():
            batch.add(library_sources(ops, isa, planning.kinds))
            for sources in kernels.render(isa):
                _track_kernels(batch.add(sources), track)
        link_flags = (*request.toolchain.library_flags(), *openmp)
        links = {isa: batch.link(link_flags) for isa, batch in batches.items()}
        extension = _wait(binding, (), compiler)
        libraries = {isa: _wait(link, ops, compiler) for isa, link in links.items()}

    files = _package_files(contents, request, extension, libraries, cache)
    files |= kernels.weights | kernels.weights_index() | _source_files(batches, cache)
    reads = {path: seen for step in (extension, *libraries.values()) for path, seen in step.reads.items()}
    notes = contents.names()
    package = Record(files, {**reads, **reading.others}, notes | ({} if openmp else {"serial": []}))
    return package if reading.specs is None else cache.remember(request.fingerprint(reading.specs), package)


def read(request: Request, cache: Cache) -> Reading:
    from opkiln.build.kernels import graph_files
    from opkiln.build.selection import contents_of, select_ops
    from opkiln.build.tuned import entries_for

    for _ in range(_READ_ATTEMPTS):
        started = time.time_ns()
        specs = request.spec_digests()
        ops = select_ops(request.paths, request.ops, request.planning)
        contents = contents_of(ops, request.planning)
        tuned = entries_for(ops, request.planning.kinds, request.isas, is_whole=not request.ops)
        others = cache.observe({file for op in contents.ops for file in graph_files(op)}, started)
        if specs == request.spec_digests():
            # Where a file's clock runs ahead, nothing that depends on it is ever reused.
            unique = {file: f"{UNSETTLED} {started}" for file, seen in others.items() if seen == UNSETTLED}
            return Reading(contents, specs, others | unique, tuned)
    raise BuildError("the specs keep changing while they are read: build again once they are saved")


def _track_kernels(started: Mapping[str, Future[Record]], track: Callable[[Future[Record]], None]) -> None:
    for name, compiled in started.items():
        if name.startswith("kernels/") or name.endswith(IMAGE_SUFFIXES):
            track(compiled)


def _wait(link: Future[Record], ops: Sequence[Op], compiler: Compiler) -> Record:
    try:
        return link.result()
    except CompilerError as error:
        from opkiln.build.blame import blame

        raise blame(error.failures, ops, compiler.toolchain) from None


def _source_files(batches: Mapping[InstructionSet, Batch], cache: Cache) -> dict[str, str]:
    """For people to read. Nothing needs them at run time."""
    return cache.store_texts(
        {
            f"src/{isa.name}/{name}": text
            for isa, batch in batches.items()
            for name, text in batch.sources.files.items()
        }
    )


def _package_files(
    contents: Contents,
    request: Request,
    extension: Record,
    libraries: Mapping[InstructionSet, Record],
    cache: Cache,
) -> dict[str, str]:
    from opkiln.package import python_files

    def place(stem: str, linked: Record) -> str:
        # A process never unloads a library and knows it by its path, so new contents need a new path.
        return f"lib/{stem}-{linked.files[OUTPUT][:16]}.so"

    binding = place("binding", extension)
    paths = {isa: place(f"kernels-{isa.name}", linked) for isa, linked in libraries.items()}
    modules = python_files(
        contents.ops,
        binding,
        list(paths.items()),
        request.planning.kinds,
        contents.no_gradient,
        request.planning.derivatives,
        contents.no_derivative,
    )
    return {
        binding: extension.files[OUTPUT],
        **{paths[isa]: linked.files[OUTPUT] for isa, linked in libraries.items()},
        **cache.store_texts(modules),
        **{name: cache.store(data) for name, data in contents.files.items()},
    }
