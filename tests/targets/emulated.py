"""Kernels in another process, behind harness.c, with functions that `verify` can call."""

import ctypes
import platform
import struct
import subprocess
from pathlib import Path

import numpy as np
from numpy.lib.array_utils import byte_bounds

from opkiln.backends.cpu import kernel_sources
from opkiln.build.compiler import compile_to
from opkiln.build.toolchain import Toolchain
from opkiln.emit.sources import Sources
from opkiln.package import library_sources
from opkiln.reference import storage_dtype
from opkiln.target.isa import NEON
from support import require_c_library, require_tool
from targets.sample import STRICT

OMITTED = -1
ERRORS = {1: ValueError, 2: IndexError, 3: MemoryError, 4: RuntimeError}  # by `ok_status`


def harness_sources(ops, isa):
    sources = Sources({"harness.c": Path(__file__).with_name("harness.c").read_text()})
    for op in ops:
        sources |= kernel_sources(op, isa)
    return sources | library_sources(ops, isa)


def build_for_neon(ops, folder, *flags):
    compiler = require_tool("gcc" if platform.machine() == "aarch64" else "aarch64-linux-gnu-gcc")
    require_c_library([compiler])
    flags = ["-static", "-fopenmp", *STRICT, *flags]
    return compile_to(
        folder / "harness", harness_sources(ops, NEON), NEON, Toolchain.find(compiler), flags=flags
    )


class Harness:
    """`ops` are in the order that `harness_sources` had them. None may have an `at_most` size."""

    def __init__(self, command, ops):
        self._ops = {op.signature.name: (position, op) for position, op in enumerate(ops)}
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def close(self):
        self._process.communicate(timeout=60)
        assert self._process.returncode == 0

    def call(self, program, /, **arguments):
        """Takes the inputs and attrs by name, and returns what the op's own function would."""
        signature = program.signature
        inputs = [arguments.get(port.name) for port in signature.inputs]
        self._put_header(program, arguments)
        for array in inputs:
            self._put_input(array)
        self._process.stdin.flush()

        status, message = self._get_number(), self._get_memory().decode()
        for array in inputs:
            if memory := self._get_memory():
                ctypes.memmove(byte_bounds(array)[0], memory, len(memory))
        if status:
            raise ERRORS[status](message)
        outputs = [
            arguments[port.updates] if port.updates else self._get_array(_dtype(program, port))
            for port in signature.outputs
        ]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _put_header(self, program, arguments):
        signature = program.signature
        position, op = self._ops[signature.name]
        attrs = [attr.var for attr in signature.attrs]
        given = sum(1 << slot for slot, attr in enumerate(attrs) if attr.name in arguments)
        self._put_numbers(position, [each.label for each in op.programs].index(program.label), given)
        for attr in attrs:
            layout = "<d" if attr.dtype.is_float else "<q"
            self._process.stdin.write(struct.pack(layout, arguments.get(attr.name, 0)))
        self._put_numbers(*(_dtype(program, port).itemsize for port in signature.inputs + signature.outputs))

    def _put_input(self, array):
        """All the memory that the array spans goes along, so that the kernel sees the same strides."""
        if array is None:
            self._put_numbers(OMITTED)
            return
        origin = array.ctypes.data
        low, high = byte_bounds(array) if array.size else (origin, origin)
        strides = (stride // array.itemsize for stride in array.strides)
        self._put_numbers(array.ndim, *array.shape, *strides, high - low, origin - low)
        self._process.stdin.write(ctypes.string_at(low, high - low))

    def _put_numbers(self, *numbers):
        self._process.stdin.write(struct.pack(f"<{len(numbers)}q", *numbers))

    def _get_number(self):
        data = self._process.stdout.read(8)
        assert data, f"the harness ended with status {self._process.wait()}"
        return struct.unpack("<q", data)[0]

    def _get_memory(self):
        return self._process.stdout.read(self._get_number())

    def _get_array(self, dtype):
        shape = [self._get_number() for _ in range(self._get_number())]
        return np.frombuffer(self._get_memory(), dtype).reshape(shape)


def _dtype(program, port):
    return storage_dtype(program.tensors[port.name].dtype)
