"""What this machine can build for and run on."""

import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from opkiln.build.compiler import compile_to
from opkiln.build.nvcc import Nvcc
from opkiln.build.toolchain import Toolchain, host_set
from opkiln.emit.devices import probe_sources
from opkiln.errors import BuildError
from opkiln.settings import usable_cores
from opkiln.target.devices import Device, DeviceKind
from opkiln.target.isa import GENERIC

_PROBE_SECONDS = 120


@dataclass(frozen=True)
class Present:
    """A device that kernels can run on. `device` is what to pass as `device=`."""

    device: str
    name: str
    processors: int
    memory_bytes: int | None = None
    has_float64: bool = True


@dataclass(frozen=True)
class Survey:
    """Of one kind of device. `builder` is what builds for it, or why nothing can."""

    kind: DeviceKind
    can_build: bool
    builder: str
    devices: tuple[Present, ...]
    problems: tuple[str, ...]  # why a device, or any, cannot be used


def survey(kind: DeviceKind) -> Survey:
    try:
        can_build, builder = True, _builder(kind)
    except BuildError as error:
        can_build, builder = False, str(error)
    return Survey(kind, can_build, builder, *_devices(kind))


def why_unusable(device: Device) -> str | None:
    devices, problems = _devices(device.kind)
    if _find(device):
        return None
    return "; ".join(problems) or f"this machine has only {', '.join(each.device for each in devices)}"


def lacks_float64(device: Device) -> bool:
    found = _find(device)
    return found is not None and not found.has_float64


def _find(device: Device) -> Present | None:
    names = (str(device), f"{device.kind}:{device.ordinal or 0}")
    return next((each for each in _devices(device.kind)[0] if each.device in names), None)


def _builder(kind: DeviceKind) -> str:
    toolchain = Toolchain.find()
    if kind is DeviceKind.CUDA:
        nvcc = Nvcc.find()
        nvcc.architecture_flags()
        targets = ", ".join(f"sm_{number}" for number in nvcc.architectures)
        return f"nvcc {nvcc.version()}, for {targets} and later"
    if kind is DeviceKind.OPENCL:
        return f"{toolchain}; the driver compiles the kernels when they first run"
    return f"{toolchain}, for {host_set().name}"


def _devices(kind: DeviceKind) -> tuple[tuple[Present, ...], tuple[str, ...]]:
    if kind is DeviceKind.CPU:
        return (Present("cpu", f"this machine's CPU ({host_set().name})", usable_cores()),), ()
    try:
        lines = [fields[1:] for fields in _probe() if fields[0] == kind]
    except BuildError as error:
        return (), (f"cannot look for devices: {error}",)
    devices = []
    for ordinal, name, processors, memory, precision in (fields for fields in lines if fields[0] != "-"):
        devices.append(
            Present(f"{kind}:{ordinal}", name, int(processors), int(memory), precision == "float64")
        )
    return tuple(devices), tuple(fields[1] for fields in lines if fields[0] == "-")


@cache
def _probe() -> list[list[str]]:
    """A program of its own opens the drivers, with the very code that packages use."""
    with tempfile.TemporaryDirectory(prefix="opkiln-") as folder:
        try:
            program = compile_to(Path(folder, "devices"), probe_sources(), GENERIC, Toolchain.find())
            answer = subprocess.run(
                [program], capture_output=True, text=True, errors="replace", timeout=_PROBE_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise BuildError(f"a driver did not answer in {_PROBE_SECONDS} s") from None
        except OSError as error:
            raise BuildError(f"cannot use {error.filename} ({error.strerror})") from None
    if answer.returncode != 0:
        raise BuildError(f"a driver ended the search with status {answer.returncode}")
    return [line.split("\t") for line in answer.stdout.splitlines()]
