"""Instructions that multiply the narrow integers of two 32-bit words, and add up the products."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Dot:
    """`name` is its primitive in the IR. Each operand's integers lie in its range, from the low bits up."""

    name: str
    bits: int
    ranges: tuple[range, range]

    @property
    def terms(self) -> int:
        return 32 // self.bits


_SHORT, _BYTE, _SIGNED_BYTE = range(-(2**15), 2**15), range(256), range(-128, 128)

PAIR_DOT = Dot("pair_dot", 16, (_SHORT, _SHORT))
QUAD_DOT = Dot("quad_dot", 8, (_BYTE, _SIGNED_BYTE))
SIGNED_QUAD_DOT = Dot("signed_quad_dot", 8, (_SIGNED_BYTE, _SIGNED_BYTE))
# Any x86 has this one: no two of its products together overflow 16 bits.
SMALL_QUAD_DOT = Dot("small_quad_dot", 8, (_BYTE, range(-64, 65)))

DOTS = {dot.name: dot for dot in (PAIR_DOT, QUAD_DOT, SIGNED_QUAD_DOT, SMALL_QUAD_DOT)}
GPU_DOTS = (QUAD_DOT, SIGNED_QUAD_DOT, PAIR_DOT)
