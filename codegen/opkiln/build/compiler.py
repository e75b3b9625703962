"""C and device sources to objects to a library or an executable: in parallel, and through the cache."""

import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Self

from opkiln.build.cache import Cache, Record, key_of
from opkiln.build.eviction import opened_cache
from opkiln.build.images import IMAGE_SUFFIXES, embedding
from opkiln.build.includes import rendered_includes, rule_prerequisites
from opkiln.build.nvcc import NVCC_FLAGS, Nvcc
from opkiln.build.toolchain import KERNEL_FLAGS, Toolchain
from opkiln.emit.sources import Sources
from opkiln.errors import BuildError
from opkiln.settings import usable_cores
from opkiln.target.isa import InstructionSet

OUTPUT = "output"  # the name of the one file in the record of a compilation or a link


@dataclass(frozen=True)
class Failure:
    """What the compiler printed for `source`, or the linker where that is None. `text` is the source's."""

    source: str | None
    output: str
    text: str = ""


class CompilerError(BuildError):
    def __init__(self, failures: Iterable[Failure]) -> None:
        self.failures = tuple(failures)
        super().__init__(self.failures)

    def __str__(self) -> str:
        return "\n".join(failure.output.strip() for failure in self.failures)


class Compiler:
    """Runs one toolchain on every core, in a scratch folder that lasts until the `with` block ends."""

    def __init__(self, toolchain: Toolchain, cache: Cache, nvcc: Nvcc | None = None) -> None:
        self.toolchain = toolchain
        self.images: dict[str, Future[Record]] = {}  # their objects, which all batches share
        self._nvcc = nvcc
        self.cache = cache
        # A wrapper such as ccache hides the real compiler's file, but not its version.
        self.identity = key_of(toolchain.identity(), toolchain.run(["--version"]).stdout)
        self.compiling = ThreadPoolExecutor(usable_cores())
        self.linking = ThreadPoolExecutor()  # a link waits for its objects, and must not hold up a core
        self._scratch = tempfile.mkdtemp(prefix="opkiln-")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.compiling.shutdown(cancel_futures=True)
        self.linking.shutdown(cancel_futures=True)
        shutil.rmtree(self._scratch, ignore_errors=True)

    @cached_property
    def cuda(self) -> tuple[Nvcc, tuple[str, ...], str]:
        """nvcc, its flags and its identity."""
        nvcc = self._nvcc or Nvcc.find()
        return nvcc, (*NVCC_FLAGS, *nvcc.architecture_flags()), key_of(nvcc.identity(), nvcc.version())

    def batch(self, flags: Sequence[str], abi: str = "") -> "Batch":
        """`abi` is whatever else the objects are valid for."""
        return Batch(self, tuple(flags), abi, Path(tempfile.mkdtemp(dir=self._scratch)))


class Batch:
    """Sources that are compiled with the same flags and linked together."""

    def __init__(self, compiler: Compiler, flags: tuple[str, ...], abi: str, folder: Path) -> None:
        self.sources = Sources()
        self._compiler = compiler
        self._flags = flags
        self._abi = abi
        self._folder = folder
        self._objects: dict[str, Future[Record]] = {}

    def add(self, sources: Sources) -> dict[str, Future[Record]]:
        """Starts on the files that are new. The biggest go first, so that none is left to run alone."""
        fresh = {name: text for name, text in sources.files.items() if name not in self.sources.files}
        self.sources |= replace(sources, files=fresh)
        for name, text in fresh.items():
            path = self._folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode(errors="surrogateescape"))
        units = sorted((name for name in fresh if name.endswith(".c")), key=lambda name: -len(fresh[name]))
        images = [name for name in fresh if name.endswith(IMAGE_SUFFIXES)]
        includes = tuple(f"-I{folder}" for folder in sources.include_dirs)
        for name in images:
            self._objects[name] = self._start_image(name, includes)
        for name in units:
            own = self._compiler.toolchain.interleaving_flags() if name in sources.interleaved else ()
            flags = (*self._flags, *includes, *own)
            self._objects[name] = self._compiler.compiling.submit(
                self._compile, name, self.sources.files, flags
            )
        return {name: self._objects[name] for name in (*images, *units)}

    def link(self, flags: Sequence[str]) -> Future[Record]:
        """The record's `reads` cover the objects' too. Raises `CompilerError` with every file that failed."""
        return self._compiler.linking.submit(self._link, tuple(flags))

    def _start_image(self, name: str, includes: tuple[str, ...]) -> Future[Record]:
        texts = rendered_includes(name, self.sources.files)
        key = key_of(name, texts, includes)
        if key not in self._compiler.images:
            if name.endswith(".cu"):
                image = partial(self._fat_binary, name, texts, includes, *self._compiler.cuda)
            else:
                image = partial(Record, self._compiler.cache.store_texts({OUTPUT: texts[name]}))
            self._compiler.images[key] = self._compiler.compiling.submit(self._embed, name, image)
        return self._compiler.images[key]

    def _fat_binary(
        self,
        name: str,
        texts: Mapping[str, str],
        includes: Sequence[str],
        nvcc: Nvcc,
        flags: Sequence[str],
        identity: str,
    ) -> Record:
        cache = self._compiler.cache
        key = key_of("fat binary", identity, flags, includes, name, texts)
        if record := cache.recall(key):
            return record

        # Paths are relative, since nvcc hands them to a shell, and puts them into what it makes.
        target, rule = f"{name}.fatbin", f"{name}.d"
        started = time.time_ns()
        outputs = ("-MD", "-MT", "image", "-MF", rule, "-o", target)
        self._check(name, nvcc.run((*flags, "-I.", *includes, *outputs, name), self._folder), target)
        # Only a passthrough has headers of its own. The toolkit's many are covered by its identity.
        needed = rule_prerequisites(os.fsdecode((self._folder / rule).read_bytes())) if includes else []
        outside = [path for path in needed if os.path.isabs(path) and not self._is_inside(path)]
        return cache.remember(key, self._record(self._folder / target, outside, started))

    def _embed(self, name: str, make_image: Callable[[], Record]) -> Record:
        image = make_image()
        wrapper = f"{name}.image.c"
        text = embedding(name, self._compiler.cache.path(image.files[OUTPUT]).absolute())
        (self._folder / wrapper).write_text(text, encoding="ascii")
        return Record(self._compile(wrapper, {wrapper: text}, self._flags).files, image.reads)

    def _compile(self, name: str, files: Mapping[str, str], flags: Sequence[str]) -> Record:
        cache = self._compiler.cache
        key = key_of(
            "object", self._compiler.identity, self._abi, flags, name, rendered_includes(name, files)
        )
        if record := cache.recall(key):
            return record

        source = self._folder / name
        target, rule = source.with_suffix(".o"), source.with_suffix(".d")
        started = time.time_ns()
        here = (f"-I{self._folder}", f"-ffile-prefix-map={self._folder}/=")
        outputs = ("-MD", "-MT", "object", "-MF", str(rule), "-o", str(target))
        self._run(name, (*here, *flags, *outputs, "-c", str(source)), target)
        needed = rule_prerequisites(os.fsdecode(rule.read_bytes()))
        outside = [path for path in needed if not self._is_inside(path)]
        return cache.remember(key, self._record(target, outside, started))

    def _link(self, flags: tuple[str, ...]) -> Record:
        cache = self._compiler.cache
        objects = self._finished_objects()
        files = [record.files[OUTPUT] for record in objects]
        libraries = self.sources.libraries
        key = key_of("link", self._compiler.identity, flags, libraries, files)
        if not (record := cache.recall(key)):
            target = self._folder / "linked"
            started = time.time_ns()
            inputs = (*(str(cache.path(file)) for file in files), *_library_arguments(libraries), "-lm")
            trace = self._run(None, (*flags, "-o", str(target), *inputs), target)
            record = cache.remember(key, self._record(target, _traced(trace, libraries), started))
        reads = {path: seen for step in (*objects, record) for path, seen in step.reads.items()}
        return Record(record.files, reads)

    def _finished_objects(self) -> list[Record]:
        records: list[Record] = []
        failures: list[Failure] = []
        for name in sorted(self._objects):
            try:
                records.append(self._objects[name].result())
            except CompilerError as error:
                failures += error.failures
        if failures:
            raise CompilerError(failures)
        return records

    def _run(self, source: str | None, arguments: Sequence[str], target: Path) -> str:
        return self._check(source, self._compiler.toolchain.run(arguments), target)

    def _check(self, source: str | None, result: subprocess.CompletedProcess[str], target: str | Path) -> str:
        if result.returncode != 0 or not (self._folder / target).exists():
            silence = f"the compiler printed nothing, made nothing, and ended with status {result.returncode}"
            output = result.stdout.replace(f"{self._folder}/", "") or silence
            raise CompilerError([Failure(source, output, self.sources.files.get(source or "", ""))])
        return result.stdout

    def _is_inside(self, path: str) -> bool:
        return path.startswith(f"{self._folder}/")

    def _record(self, target: Path, reads: Iterable[str], started: int) -> Record:
        cache = self._compiler.cache
        return Record({OUTPUT: cache.store(target.read_bytes())}, cache.observe(reads, started))


def library_flag(library: str) -> str:
    """`library` is a name or a path."""
    return library if os.sep in library else f"-l{library}"


def _library_arguments(libraries: Sequence[str]) -> list[str]:
    """`-t` has the linker list the files that it found for them."""
    return ["-Wl,-t", *map(library_flag, libraries)] if libraries else []


def _traced(trace: str, libraries: Sequence[str]) -> set[str]:
    """The files of `libraries` in the linker's list, where an archive's member follows it in brackets."""
    stems = tuple(os.path.basename(name) if os.sep in name else f"lib{name}." for name in libraries)
    paths = {line.rpartition("(")[0] if line.endswith(")") else line for line in trace.splitlines()}
    return {path for path in paths if os.path.basename(path).startswith(stems) and os.path.isfile(path)}


def compile_to(
    output: Path,
    sources: Sources,
    isa: InstructionSet,
    toolchain: Toolchain,
    *,
    shared: bool = False,
    flags: Sequence[str] = (),
) -> Path:
    """Builds an executable or a shared library as kernels are built, for any architecture's toolchain.

    `flags` go to both the compiler and the linker.
    """
    with opened_cache() as cache, Compiler(toolchain, cache) as compiler:
        batch = compiler.batch((*KERNEL_FLAGS, *isa.flags, *flags))
        batch.add(sources)
        linked = batch.link((*(toolchain.library_flags() if shared else ()), *flags)).result()
        output.unlink(missing_ok=True)
        shutil.copyfile(cache.path(linked.files[OUTPUT]), output)
    output.chmod(0o755)
    return output
