"""The CPU instruction sets that kernels are generated for."""

from dataclasses import dataclass


@dataclass(frozen=True)
class InstructionSet:
    """`features` are what the CPU must have, by the names that `__builtin_cpu_supports` knows."""

    name: str
    vector_bytes: int
    registers: int
    flags: tuple[str, ...] = ()
    features: tuple[str, ...] = ()


def _x86(name: str, vector_bytes: int, registers: int, features: tuple[str, ...]) -> InstructionSet:
    return InstructionSet(name, vector_bytes, registers, tuple(f"-m{f}" for f in features), features)


GENERIC = InstructionSet("generic", 16, 16)
NEON = InstructionSet("neon", 16, 32)
AVX2 = _x86("avx2", 32, 16, ("avx2", "fma", "f16c"))
AVX512 = _x86("avx512", 64, 32, (*AVX2.features, "avx512f", "avx512vl", "avx512dq", "avx512bw"))

INSTRUCTION_SETS = {isa.name: isa for isa in (AVX512, AVX2, NEON, GENERIC)}
