"""Builds the harness for one instruction set and compiler, and calls into it."""

import platform
import struct
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from opkiln.build.toolchain import KERNEL_FLAGS, architecture_sets, host_set
from opkiln.emit.simd import FLOATS, INTEGERS, Element, Vector, simd_sources
from opkiln.target.isa import AVX2, AVX512, GENERIC, NEON, InstructionSet
from simd.cases import all_cases, header_of, program
from support import require_c_library, require_tool

TRAP_UNDEFINED = ("-fsanitize=undefined", "-fsanitize-trap=undefined")


@dataclass(frozen=True)
class Target:
    isa: InstructionSet
    compiler: str
    flags: tuple[str, ...] = ()
    emulator: tuple[str, ...] = ()

    def __str__(self):
        return f"{self.isa.name}-{self.compiler}"

    @property
    def runs_here(self):
        return bool(self.emulator) or set(self.isa.features) <= set(host_set().features)

    def compile(self, folder, headers, text, *flags):
        """Writes the headers and compiles `text` beside them. A warning is an error."""
        if self.emulator:
            require_c_library((self.compiler, *self.flags))
        (folder / "simd").mkdir()
        for path, header in simd_sources(self.isa, headers).files.items():
            (folder / path).write_text(header)
        (folder / "main.c").write_text(text)
        command = [require_tool(self.compiler), *KERNEL_FLAGS, *self.isa.flags, *self.flags]
        command += ["-Wall", "-Wextra", "-Werror", "-I.", f"-I{Path(__file__).parent}", "main.c", *flags]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[:4000]


def targets():
    found = [Target(isa, "gcc") for isa in architecture_sets()]
    found += [Target(isa, "clang", TRAP_UNDEFINED) for isa in architecture_sets()]
    if platform.machine() == "x86_64":
        found.append(Target(NEON, "aarch64-linux-gnu-gcc", (), ("qemu-aarch64",)))
        found.append(Target(NEON, "clang", ("--target=aarch64-linux-gnu",), ("qemu-aarch64",)))
    return found


def types_for(isa):
    """Each element and each size that has code of its own. All types would take minutes to compile."""
    names = {
        GENERIC: "f32x4 f32x2 f64x2 i32x4 i64x2 i8x16 i16x4 u8x2 u16x8 u32x2 u64x2",
        NEON: "f32x4 f32x2 f64x2 i32x4 i64x2 i8x4 u16x4 u64x2",
        AVX2: "f32x8 f32x4 f64x4 i32x8 i32x4 i64x4 i64x2 i16x16 i8x8 u8x4 u32x8 u64x4",
        AVX512: "f32x16 f32x8 f64x8 i32x16 i32x4 i64x8 i64x4 i16x32 i8x16 u8x8 u16x16 u64x8",
    }[isa]
    pairs = (name.split("x") for name in names.split())
    types = [Vector(Element(element[0], int(element[1:])), int(lanes)) for element, lanes in pairs]
    scalars = FLOATS + INTEGERS if isa is GENERIC else (*FLOATS, Element("i", 64))
    return types + [Vector(element, 1) for element in scalars]


def dtype_of(type):
    return np.dtype(f"{type.element.kind}{type.element.bits // 8}")


class Machine:
    def __init__(self, target, folder, types):
        self.cases = all_cases(types, target.isa)
        self._indices = {key: index for index, key in enumerate(self.cases)}
        self._command = [*map(require_tool, target.emulator), folder / "harness"]
        self._process = None
        flags = ["-static"] if target.emulator else []
        flags += [] if target.runs_here else ["-O0"]
        target.compile(folder, map(header_of, types), program(self.cases), *flags, "-o", "harness", "-lm")

    def having(self, function, kinds="fiu"):
        """The types with this function, each with its dtype."""
        types = [type for type, name in self.cases if name == function and type.element.kind in kinds]
        assert types, function
        return [(type, dtype_of(type)) for type in types]

    def run(self, type, function, operands, result, count=1, at_end=True):
        """What `result` holds after the case has run `count` times."""
        if self._process is None or self._process.poll() is not None:
            self._process = subprocess.Popen(self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        buffers = [np.asarray(operand).tobytes() for operand in operands]
        buffers += [b""] * (3 - len(buffers)) + [result.tobytes()]
        header = struct.pack("7Q", self._indices[type, function], count, at_end, *map(len, buffers))
        self._process.stdin.write(header + b"".join(buffers))
        self._process.stdin.flush()
        reply = self._process.stdout.read(result.nbytes)
        assert len(reply) == result.nbytes, f"{type} {function} died with status {self._process.wait()}"
        return np.frombuffer(reply, result.dtype).reshape(result.shape)

    def map(self, type, function, *operands, dtype=None):
        """The function of each element of equally long arrays."""
        size = len(operands[0])
        count = -(-size // type.lanes)
        padded = [np.resize(operand, count * type.lanes) for operand in operands]
        result = np.zeros(count * type.lanes, dtype or dtype_of(type))
        return self.run(type, function, padded, result, count)[:size]

    def close(self):
        if self._process is not None:
            self._process.communicate()
