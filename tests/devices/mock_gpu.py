"""A package whose CUDA side runs on the mock driver, and arrays that live there."""

import ctypes
import importlib.util
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import opkiln
from opkiln.build.compiler import compile_to
from opkiln.build.toolchain import Toolchain
from opkiln.emit.devices import device_sources
from opkiln.emit.sources import Sources
from opkiln.graph.plan import Options
from opkiln.graph.reading import read_all
from opkiln.package import library_sources, python_files
from opkiln.package.kernels import kernel_sources
from opkiln.target.devices import DeviceKind, kernel_symbol
from opkiln.target.isa import GENERIC

HERE = Path(__file__).parent
SPEC = HERE.parent / "package/ops.yaml"
KINDS = (DeviceKind.CPU, DeviceKind.CUDA)


def _compile(output, sources):
    return compile_to(output, sources, GENERIC, Toolchain.find(), shared=True, flags=["-O0"])


def build_driver(folder):
    api = "devices/cuda_api.h"
    files = {"mock.c": (HERE / "mock_cuda.c").read_text(), api: device_sources(KINDS).files[api]}
    return _compile(folder / "mock_cuda.so", Sources(files))


def build_package(folder, driver):
    """The ops of tests/package. The mock is loaded by its path, so the real driver's name stays free."""
    ops = read_all([SPEC])
    sources = library_sources(ops, GENERIC, KINDS)
    lines = [(HERE / "mock_kernels.h").read_text()]
    for op in ops:
        sources |= kernel_sources(op, DeviceKind.CPU, GENERIC, Options())
        name, ports = op.signature.name, len(op.signature.inputs + op.signature.outputs)
        for number in range(len(op.programs)):
            host, device = (kernel_symbol(name, number, kind) for kind in KINDS)
            lines.append(f'MOCK_KERNEL({device}, {host}, "{name}", {ports})')
    cuda = sources.files["devices/cuda.c"].replace("libcuda.so.1", str(driver))
    sources |= Sources({"devices/cuda.c": cuda, "mock_kernels.c": "\n".join(lines)})

    folder.mkdir()
    _compile(folder / "kernels.so", sources)
    shutil.copy(next(Path(opkiln.load(SPEC).__file__).parent.glob("lib/binding*")), folder / "binding.so")
    for name, text in python_files(ops, "binding.so", [(GENERIC, "kernels.so")], KINDS).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
    package = sys.modules[folder.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(package)
    return package


class Driver:
    def __init__(self, path):
        self.library = ctypes.CDLL(str(path))
        self.library.mock_allocate.restype = ctypes.c_void_p
        self.room = ctypes.c_size_t.in_dll(self.library, "mock_room")
        self.module_error = ctypes.c_int.in_dll(self.library, "mock_module_error")
        self.wait_error = ctypes.c_int.in_dll(self.library, "mock_wait_error")
        self.capturing = ctypes.c_ssize_t.in_dll(self.library, "mock_capturing")
        self._log = (ctypes.c_char * 2**16).in_dll(self.library, "mock_log")

    def events(self, *names):
        """`(name, device, stream or bytes)` since the last look; loads of modules only if they are named."""
        lines = [line.split() for line in self._log.value.decode().splitlines()]
        self._log.value = b""
        found = [(name, int(device), int(value)) for name, device, value in lines]
        return [event for event in found if (event[0] in names if names else event[0] != "load")]

    def holding(self, values, dtype=np.float32, device=0):
        """A NumPy array in the memory of a device."""
        values = np.asarray(values, dtype)
        address = self.library.mock_allocate(ctypes.c_size_t(values.nbytes), device)
        array = np.ndarray(values.shape, dtype, (ctypes.c_char * values.nbytes).from_address(address))
        array[...] = values
        return array


class Exporter:
    """Shows `array` only through `__cuda_array_interface__`."""

    def __init__(self, array, stream=None):
        self.array = array
        self.__cuda_array_interface__ = array.__array_interface__ | {"stream": stream}


class DLPackExporter:
    """Shows `array` only through `__dlpack__`, as if it were on CUDA device 0."""

    def __init__(self, array):
        self.array = array
        self.streams = []

    def __dlpack_device__(self):
        return (2, 0)

    def __dlpack__(self, *, stream, **options):
        self.streams.append(stream)
        return self.array.__dlpack__(**options)


def fake_cupy(driver):
    """As much of CuPy as a package uses. Set `streams[device]` to change a device's current stream."""
    current, streams = [0], {0: 0, 1: 0}

    class Device:
        def __init__(self, id):
            self.id = id

        def __enter__(self):
            current.append(self.id)

        def __exit__(self, *_):
            current.pop()

    class ndarray:
        __module__ = "cupy"

        def __init__(self, array, device=0):
            self.array, self.device, self.data = array, Device(device), SimpleNamespace(ptr=array.ctypes.data)
            self.shape, self.strides, self.dtype = array.shape, array.strides, array.dtype

        def __getitem__(self, index):
            return ndarray(self.array[index], self.device.id)

        def copy(self):
            return asarray(self.array, self.dtype, current[-1])

    def asarray(values, dtype=np.float32, device=0):
        return ndarray(driver.holding(values, dtype, device), device)

    return SimpleNamespace(
        ndarray=ndarray,
        asarray=asarray,
        streams=streams,
        empty=lambda shape, dtype: asarray(np.full(shape, 99), dtype, current[-1]),
        cuda=SimpleNamespace(
            Device=Device, get_current_stream=lambda: SimpleNamespace(ptr=streams[current[-1]])
        ),
    )
