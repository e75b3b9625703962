"""The CPU instruction sets that kernels are generated for."""

from dataclasses import dataclass

from opkiln.target.dots import PAIR_DOT, QUAD_DOT, SIGNED_QUAD_DOT, SMALL_QUAD_DOT, Dot


@dataclass(frozen=True)
class InstructionSet:
    """`features` are what the CPU must have, by the names that `__builtin_cpu_supports` knows.

    `dots` are the integer products that it does well, best first. The `extended_dots` have a single
    instruction on CPUs with VNNI or Arm's dot product, which the micro-kernels look for as they run.
    """

    name: str
    vector_bytes: int
    registers: int
    flags: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    dots: tuple[Dot, ...] = (PAIR_DOT,)
    extended_dots: tuple[Dot, ...] = ()


def _x86(
    name: str, vector_bytes: int, registers: int, features: tuple[str, ...], *dots: Dot
) -> InstructionSet:
    return InstructionSet(
        name, vector_bytes, registers, tuple(f"-m{f}" for f in features), features, dots, dots
    )


GENERIC = InstructionSet("generic", 16, 16)
NEON = InstructionSet("neon", 16, 32, dots=(SIGNED_QUAD_DOT, PAIR_DOT), extended_dots=(SIGNED_QUAD_DOT,))
# Many CPUs with AVX2 lack VNNI, and are faster on pairs than on whole bytes. Few with AVX-512 lack it.
AVX2 = _x86("avx2", 32, 16, ("avx2", "fma", "f16c"), SMALL_QUAD_DOT, PAIR_DOT)
_WIDE = (*AVX2.features, "avx512f", "avx512vl", "avx512dq", "avx512bw")
AVX512 = _x86("avx512", 64, 32, _WIDE, SMALL_QUAD_DOT, QUAD_DOT, PAIR_DOT)

INSTRUCTION_SETS = {isa.name: isa for isa in (AVX512, AVX2, NEON, GENERIC)}
