"""The C compiler, its flags, and the instruction sets of the machine that it runs on."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib import import_module

from opkiln.errors import BuildError
from opkiln.target.isa import AVX2, AVX512, GENERIC, NEON, InstructionSet

# Never fast-math: it changes results, and linking with it flushes subnormals in the whole process.
KERNEL_FLAGS = (
    "-std=gnu11",
    "-O2",
    "-fPIC",
    "-fvisibility=hidden",
    "-fwrapv",
    "-ffp-contract=off",  # kernels write their FMAs out, where they are harmless
    "-fno-math-errno",
    "-fno-trapping-math",
    "-fno-strict-aliasing",
    "-Wno-psabi",
    "-Werror=implicit-function-declaration",
    "-pipe",
)

BINDING_FLAGS = (
    "-std=gnu11",
    "-O2",
    "-fPIC",
    "-fvisibility=hidden",
    "-fwrapv",
    "-fno-strict-aliasing",
    "-DNDEBUG",
    "-Werror=implicit-function-declaration",
    "-pipe",
)

OPENMP_FLAGS = ("-fopenmp",)

_FAST_MATH = ("-ffast-math", "-Ofast", "-funsafe-math-optimizations", "-ffinite-math-only")
_SEARCH_PATHS = ("CPATH", "C_INCLUDE_PATH", "LIBRARY_PATH", "SDKROOT")
_INSTALL_HINT = "install gcc or clang (Debian: apt install build-essential), or set CC"


def run_compiler(
    title: str, command: Sequence[str], folder: os.PathLike[str] | None = None
) -> subprocess.CompletedProcess[str]:
    """All that the compiler printed is in `stdout`, in English, because opkiln reads its errors."""
    try:
        return subprocess.run(
            command,
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | {"LC_ALL": "C"},
            encoding="utf-8",
            errors="surrogateescape",
        )
    except OSError as error:
        raise BuildError(f"cannot run {title}: {error.strerror}") from None


@dataclass(frozen=True)
class Toolchain:
    """A GCC-compatible compiler driver, with any arguments that it always takes."""

    command: tuple[str, ...]

    @staticmethod
    def find(command: str | None = None) -> "Toolchain":
        """`command`, else `CC`, else the first of the usual names."""
        text = command or os.environ.get("CC", "")
        try:
            words = [text] if shutil.which(text) else shlex.split(text)
        except ValueError as error:
            raise BuildError(f"cannot read CC={text}: {str(error).lower()}") from None
        words = words or [name for name in ("cc", "gcc", "clang") if shutil.which(name)][:1]
        if not words:
            raise BuildError(f"no C compiler was found: {_INSTALL_HINT}")
        if not shutil.which(words[0]):
            raise BuildError(f"the C compiler '{words[0]}' was not found: {_INSTALL_HINT}")
        for flag in words:
            if flag in _FAST_MATH:
                raise BuildError(f"CC holds {flag}, which would change the kernels' results: remove it")
        return Toolchain(tuple(words))

    def __str__(self) -> str:
        return shlex.join(self.command)

    def identity(self) -> tuple[object, ...]:
        """Changes when the compiler does, and is found without running it."""
        programs = [os.path.realpath(path) for word in self.command if (path := shutil.which(word))]
        stamps = [(path, os.path.getsize(path), os.path.getmtime(path)) for path in programs]
        return (self.command, stamps, [os.environ.get(name) for name in _SEARCH_PATHS])

    def run(self, arguments: Iterable[str]) -> subprocess.CompletedProcess[str]:
        return run_compiler(f"the C compiler '{self}'", [*self.command, *arguments])

    def interleaving_flags(self) -> tuple[str, ...]:
        """Clang interleaves independent chains of arithmetic by itself. GCC must be asked to."""
        names = (os.path.basename(os.path.realpath(shutil.which(word) or "/")) for word in self.command)
        is_gcc = sys.platform != "darwin" and any("gcc" in name for name in names)
        return ("-fschedule-insns", "-fsched-pressure") if is_gcc else ()

    def library_flags(self) -> tuple[str, ...]:
        """For a shared library in which an undefined symbol is an error."""
        # Apple's linker is strict already, and clang leaves a sanitizer's symbols to the executable.
        lenient = sys.platform == "darwin" or any(word.startswith("-fsanitize=") for word in self.command)
        return ("-shared",) if lenient else ("-shared", "-Wl,-z,defs")

    def extension_flags(self) -> tuple[str, ...]:
        """For an extension module, which takes Python's symbols from the interpreter."""
        return ("-shared", "-undefined", "dynamic_lookup") if sys.platform == "darwin" else ("-shared",)


def architecture_sets() -> tuple[InstructionSet, ...]:
    """What a portable build holds for this machine's architecture, best first."""
    machine = platform.machine().lower()
    if machine in ("x86_64", "amd64"):
        return (AVX512, AVX2, GENERIC)
    return (NEON,) if machine in ("aarch64", "arm64") else (GENERIC,)


def host_set() -> InstructionSet:
    """The best instruction set that this CPU runs."""
    return next(isa for isa in architecture_sets() if all(name in _cpu_features() for name in isa.features))


@cache
def _cpu_features() -> frozenset[str]:
    with suppress(OSError), open("/proc/cpuinfo", encoding="ascii", errors="replace") as lines:
        for line in lines:
            if line.startswith("flags"):
                return frozenset(line.split())
    # NumPy asks the CPU itself, on any system, but is slow to import.
    found: dict[str, bool] = getattr(import_module("numpy._core._multiarray_umath"), "__cpu_features__", {})
    return frozenset(name.lower().replace("fma3", "fma") for name, present in found.items() if present)
