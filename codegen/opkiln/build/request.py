"""What a caller asked to have built, and a fingerprint of everything that decides the result."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import find_spec
from pathlib import Path

from opkiln.build.cache import file_digest, key_of
from opkiln.errors import BuildError
from opkiln.resources import TEMPLATES
from opkiln.spec.files import spec_files
from opkiln.spec.limits import MAX_FILE_BYTES
from opkiln.targets.isa import GENERIC, InstructionSet
from opkiln.targets.toolchain import Toolchain, architecture_sets, host_set

SpecDigests = dict[str, str | None]

_PLANNED_DEVICES = ("cuda", "opencl")


@dataclass(frozen=True)
class Request:
    """`ops` names the ops to build, and is empty for all of them. `isas` is best first."""

    paths: tuple[str, ...]
    ops: tuple[str, ...]
    isas: tuple[InstructionSet, ...]
    toolchain: Toolchain

    def spec_digests(self) -> SpecDigests:
        """By path, in reading order. Specs that cannot be read are left for the reader to report."""
        return {str(file): _spec_digest(file) for file in spec_files(self.paths)}

    def fingerprint(self, specs: SpecDigests) -> str:
        isas = [isa.name for isa in self.isas]
        tools = (generator_digest(), python_abi(), self.toolchain.identity())
        return key_of("package", [spec_identity(file, specs) for file in specs], self.ops, isas, tools)


def spec_identity(file: str, specs: SpecDigests) -> tuple[str | None, ...]:
    """Generated code names a spec as the caller did, and finds headers beside the real file."""
    return (file, os.path.realpath(file), specs[file])


def check_supported(devices: Iterable[str], gradients: bool) -> None:
    names = devices.split(",") if isinstance(devices, str) else list(devices)
    if not names:
        raise BuildError("no device was named: ask for 'cpu'")
    for device in (str(name).strip() for name in names):
        if device.partition(":")[0] in _PLANNED_DEVICES:
            raise BuildError(f"the device '{device}' is not supported yet: opkiln builds for 'cpu'")
        if device != "cpu":
            raise BuildError(f"unknown device '{device}': opkiln builds for 'cpu'")
    if gradients:
        raise BuildError("gradients are not supported yet: build without them")


def choose_sets(portable: bool, isa: str | None) -> tuple[InstructionSet, ...]:
    if isa is None:
        return architecture_sets() if portable else (host_set(),)
    if portable:
        raise BuildError("a portable build holds every instruction set: ask for 'portable' or for one 'isa'")
    available = {choice.name: choice for choice in (*architecture_sets(), GENERIC)}
    if isa not in available:
        raise BuildError(f"this architecture has no instruction set '{isa}': choose {', '.join(available)}")
    return (available[isa],)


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


def _spec_digest(file: Path) -> str | None:
    """The reader refuses a pipe or a huge file at once, so neither may be read here."""
    return file_digest(file) if os.path.isfile(file) and file.stat().st_size <= MAX_FILE_BYTES else None


def _is_template(file: Path) -> bool:
    return file.suffix != ".pyc" and file.is_file()
