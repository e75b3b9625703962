"""NVIDIA's compiler, its flags, and the architectures to compile for."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from opkiln.build.toolchain import run_compiler
from opkiln.errors import BuildError

# As on the CPU: no contraction and no fast math. Kernels write their FMAs out.
NVCC_FLAGS = ("-fatbin", "-std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")

# Where no GPU is present. It runs as it is on every 8.x GPU, and the driver compiles its PTX for later ones.
DEFAULT_ARCHITECTURE = 80

_USUAL = "/usr/local/cuda/bin/nvcc"
_ADDED_FLAGS = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH")
_INSTALL_HINT = (
    "install the CUDA toolkit (or, in opkiln's folder: pip install '.[nvcc]'), or set NVCC or CUDA_HOME"
)


@dataclass(frozen=True)
class Nvcc:
    """`architectures` ascend, as in 80 for sm_80. They are `named` if the user chose them."""

    path: str
    architectures: tuple[int, ...]
    named: bool = False

    @staticmethod
    def find(architectures: str | Iterable[str | int] | None = None) -> "Nvcc":
        """For the `architectures` named, else those of this machine's GPUs, else the default."""
        named = parse_architectures(architectures or ())
        return Nvcc(_find_program(), named or present_architectures() or (DEFAULT_ARCHITECTURE,), bool(named))

    def __str__(self) -> str:
        return self.path

    def identity(self) -> tuple[object, ...]:
        """Changes when the compiler does, and is found without running it."""
        program = os.path.realpath(self.path)
        stamp = (program, os.path.getsize(program), os.path.getmtime(program))
        return (stamp, self.architectures, [os.environ.get(name) for name in _ADDED_FLAGS])

    def run(self, arguments: Iterable[str], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
        return run_compiler(f"the CUDA compiler '{self}'", [self.path, *arguments], folder)

    def version(self) -> str:
        found = re.search(r"release (\d+\.\d+)", self.run(["--version"]).stdout)
        if not found:
            raise BuildError(f"'{self}' does not answer as nvcc does: {_INSTALL_HINT}")
        return found[1]

    def architecture_flags(self) -> tuple[str, ...]:
        """Machine code for each architecture, and PTX for GPUs later than the last."""
        *earlier, last = self._targets()
        flags = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in earlier]
        return (*flags, f"-gencode=arch=compute_{last},code=[sm_{last},compute_{last}]")

    def _targets(self) -> list[int]:
        """A GPU that is newer than the compiler gets the newest PTX that the compiler has.

        One that is too old for it gets nothing, if there is another: a call there says so.
        """
        known = sorted(map(int, re.findall(r"compute_(\d+)", self.run(["--list-gpu-arch"]).stdout)))
        if not known:
            raise BuildError(f"'{self}' does not answer as nvcc does: {_INSTALL_HINT}")
        usable = [number for number in self.architectures if self.named or number >= known[0]]
        for number in usable or self.architectures:
            if number < known[0] or (self.named and number not in known):
                choices = ", ".join(f"sm_{each}" for each in known)
                raise BuildError(f"'{self}' cannot compile for sm_{number}: it has {choices}")
        return sorted({max(each for each in known if each <= number) for number in usable})


def parse_architectures(names: str | Iterable[str | int]) -> tuple[int, ...]:
    """Each may be written `sm_90`, `90` or `9.0`."""
    numbers = set()
    for name in names.split(",") if isinstance(names, str) else names:
        found = re.fullmatch(r"(?:sm_)?([0-9]{1,2})\.?([0-9])", str(name).strip())
        if not found:
            raise BuildError(f"'{name}' is not a CUDA architecture: name one such as sm_80 or sm_90")
        numbers.add(int(found[1] + found[2]))
    return tuple(sorted(numbers))


@cache
def present_architectures() -> tuple[int, ...]:
    """Another process asks, because one that has started the CUDA driver cannot use it after a fork."""
    if not (program := shutil.which("nvidia-smi")):
        return ()
    try:
        query = [program, "--query-gpu=compute_cap", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ()
    return parse_architectures(re.findall(r"(?m)^\d+\.\d$", answer))


def _find_program() -> str:
    if chosen := os.environ.get("NVCC"):
        if not (path := shutil.which(chosen)):
            raise BuildError(f"NVCC names '{chosen}', which was not found: {_INSTALL_HINT}")
        return os.path.abspath(path)
    # The user's own choices come before pathfinder's, which puts NVIDIA's wheels first and never reads PATH.
    home = os.environ.get("CUDA_HOME")
    if path := (home and shutil.which(f"{home}/bin/nvcc")) or shutil.which("nvcc") or shutil.which(_USUAL):
        return os.path.abspath(path)
    from cuda.pathfinder import find_nvidia_binary_utility  # type: ignore[import-untyped]

    if path := find_nvidia_binary_utility("nvcc"):
        return str(path)
    raise BuildError(f"nvcc was not found, and building for cuda needs it: {_INSTALL_HINT}")
