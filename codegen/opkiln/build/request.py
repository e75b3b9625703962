"""What a caller asked to have built, and a fingerprint of everything that decides the result."""

import os
import sys
from dataclasses import dataclass
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

from opkiln.build.cache import file_digest, key_of
from opkiln.build.nvcc import Nvcc
from opkiln.build.options import Planning
from opkiln.build.toolchain import Toolchain
from opkiln.errors import BuildError
from opkiln.resources import TEMPLATES
from opkiln.spec.files import SpecText, schedules_path, spec_files
from opkiln.spec.limits import MAX_FILE_BYTES
from opkiln.target.isa import InstructionSet

SpecDigests = dict[str, str | None]


@dataclass(frozen=True)
class Request:
    """`ops` names the ops to build, and is empty for all of them. `isas` is best first."""

    paths: tuple[str | SpecText, ...]
    ops: tuple[str, ...]
    isas: tuple[InstructionSet, ...]
    toolchain: Toolchain
    planning: Planning
    nvcc: Nvcc | None = None

    def spec_digests(self) -> SpecDigests:
        """By path, in reading order, then those of their schedule files.

        Files that cannot be read are left for the reader to report.
        """
        specs = {os.fspath(file): _spec_digest(file) for file in spec_files(self.paths)}
        beside = filter(os.path.exists, map(schedules_path, specs))
        return specs | {file: _spec_digest(Path(file)) for file in beside}

    def fingerprint(self, specs: SpecDigests) -> str:
        isas = [isa.name for isa in self.isas]
        tools = (
            generator_digest(),
            python_abi(),
            self.toolchain.identity(),
            self.nvcc and self.nvcc.identity(),
        )
        planning = self.planning
        derived = (planning.gradients, planning.derivatives, planning.only)
        options = (self.ops, isas, planning.graph_identity(), derived)
        return key_of("package", [spec_identity(file, specs) for file in specs], options, tools)


def spec_identity(file: str, specs: SpecDigests) -> tuple[str | None, ...]:
    """Generated code names a spec as the caller did, and finds headers beside the real file."""
    return (file, os.path.realpath(file), specs.get(file))


@cache
def generator_digest() -> str:
    """Of opkiln's own code and templates."""
    code = Path(__file__).resolve().parents[1]
    files = {
        **{str(file.relative_to(code)): file for file in code.rglob("*.py")},
        **{str(file.relative_to(TEMPLATES)): file for file in TEMPLATES.rglob("*") if _is_template(file)},
    }
    return key_of({name: file_digest(file) for name, file in files.items()})


@cache
def python_abi() -> str:
    """Of what the binding is compiled against. NumPy and cffi are identified without an import."""
    installs = []
    for package, version_file in (("numpy", "version.py"), ("cffi", "__init__.py")):
        found = find_spec(package)
        if found is None or found.origin is None:
            raise BuildError(f"{package} is not installed: pip install {package}")
        installs.append((found.origin, file_digest(Path(found.origin).with_name(version_file))))
    return key_of(sys.version, EXTENSION_SUFFIXES, installs)


def _spec_digest(file: Path | SpecText) -> str | None:
    """The reader refuses a pipe or a huge file at once, so neither may be read here."""
    if isinstance(file, SpecText):
        return key_of(ascii(file.text))
    return file_digest(file) if os.path.isfile(file) and file.stat().st_size <= MAX_FILE_BYTES else None


def _is_template(file: Path) -> bool:
    return file.suffix != ".pyc" and file.is_file()
