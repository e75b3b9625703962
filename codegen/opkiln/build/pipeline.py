"""From specs to a package in the cache.

Compilers start as early as they can, and run while Python imports the generator, reads specs and renders.
That is why the generator is imported inside the functions here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING

from opkiln.build.binding import start_binding
from opkiln.build.cache import Cache, Record, key_of
from opkiln.build.compiler import OUTPUT, Batch, Compiler, CompilerError
from opkiln.build.openmp import start_probe
from opkiln.build.progress import progress_bar
from opkiln.build.rendering import cached_sources
from opkiln.build.request import Request, SpecDigests, generator_digest, spec_identity
from opkiln.errors import BuildError
from opkiln.spec.diagnostics import Diagnostic, SpecError
from opkiln.targets.isa import InstructionSet
from opkiln.targets.toolchain import KERNEL_FLAGS, OPENMP_FLAGS

if TYPE_CHECKING:
    from opkiln.ir.program import Op

_READ_ATTEMPTS = 3


def make_package(request: Request, cache: Cache) -> Record:
    """The package's files, which are also remembered under the request's fingerprint."""
    with Compiler(request.toolchain, cache) as compiler:
        has_openmp = start_probe(compiler)
        binding = start_binding(compiler)
        ops, specs = _read(request)
        openmp = OPENMP_FLAGS if has_openmp() else ()

        batches = {isa: compiler.batch((*KERNEL_FLAGS, *isa.flags, *openmp)) for isa in request.isas}
        with progress_bar("Compiling", sum(len(op.programs) for op in ops) * len(batches)) as advance:
            for isa, batch in batches.items():
                _add_kernels(batch, ops, specs, isa, cache, advance)
            link_flags = (*request.toolchain.library_flags(), *openmp)
            links = {isa: batch.link(link_flags) for isa, batch in batches.items()}
            extension = _wait(binding, (), request)
            libraries = {isa: _wait(link, ops, request) for isa, link in links.items()}

    files = _package_files(ops, extension, libraries, cache)
    for isa, batch in batches.items():
        files |= cache.store_texts(
            {f"src/{isa.name}/{name}": text for name, text in batch.sources.files.items()}
        )
    reads = {path: seen for step in (extension, *libraries.values()) for path, seen in step.reads.items()}
    notes = {"ops": [op.signature.name for op in ops], **({} if openmp else {"serial": []})}
    return cache.remember(request.fingerprint(specs), Record(files, reads, notes))


def _read(request: Request) -> tuple[Sequence[Op], SpecDigests]:
    """The ops, and the digests of the very bytes that they were read from."""
    from opkiln.build.selection import select_ops

    for _ in range(_READ_ATTEMPTS):
        specs = request.spec_digests()
        ops = select_ops(request.paths, request.ops)
        if specs == request.spec_digests():
            return ops, specs
    raise BuildError("the specs keep changing while they are read: build again once they are saved")


def _add_kernels(
    batch: Batch,
    ops: Sequence[Op],
    specs: SpecDigests,
    isa: InstructionSet,
    cache: Cache,
    advance: Callable[[], None],
) -> None:
    from opkiln.emit.package import library_sources
    from opkiln.targets.cpu import kernel_sources

    batch.add(library_sources(ops, isa))
    mistakes: list[Diagnostic] = []
    for op in ops:
        spec = spec_identity(op.signature.location.file, specs)
        key = key_of("kernels", generator_digest(), spec, op.signature.name, isa.name)
        try:
            sources = cached_sources(cache, key, partial(kernel_sources, op, isa))
        except SpecError as error:
            mistakes += error.diagnostics
            continue
        for name, compiled in batch.add(sources).items():
            if name.startswith("kernels/"):
                compiled.add_done_callback(lambda _: advance())
    if mistakes:
        raise SpecError(mistakes)


def _wait(link: Future[Record], ops: Sequence[Op], request: Request) -> Record:
    try:
        return link.result()
    except CompilerError as error:
        from opkiln.build.blame import blame

        raise blame(error.failures, ops, request.toolchain) from None


def _package_files(
    ops: Sequence[Op], extension: Record, libraries: dict[InstructionSet, Record], cache: Cache
) -> dict[str, str]:
    from opkiln.emit.package import python_files

    def place(stem: str, linked: Record) -> str:
        # A process never unloads a library and knows it by its path, so new contents need a new path.
        return f"lib/{stem}-{linked.files[OUTPUT][:16]}.so"

    binding = place("binding", extension)
    paths = {isa: place(f"kernels-{isa.name}", linked) for isa, linked in libraries.items()}
    return {
        binding: extension.files[OUTPUT],
        **{paths[isa]: linked.files[OUTPUT] for isa, linked in libraries.items()},
        **cache.store_texts(python_files(ops, binding, list(paths.items()))),
    }
