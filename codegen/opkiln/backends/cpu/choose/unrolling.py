"""How far vector loops are unrolled, and how wide their tiles are."""

from opkiln.backends.cpu.choose import cost
from opkiln.loops.effects import effects
from opkiln.loops.steps import Loop, is_tiny, known_length, loops_in, walk_block
from opkiln.target.isa import InstructionSet

_CACHE_TILE_BYTES = (
    128 << 10
)  # for all of a cache tile's variables: long runs of each row, within the L2 cache
ROWS_AT_ONCE = 4  # read side by side, which keeps more of memory busy and saves stores
HELD_VECTORS = 8  # of one row, in registers
STRIP_TILES = 4
WAVEFRONT_ROWS = 4
_FEW_ROWS = 12
_CHAINS = 4  # independent ones, to fill the wait for each result
_LIGHT_BODY = 12


def _heaviest(loop: Loop) -> float:
    """The cost of the dearest innermost body."""
    innermost = [inner for inner in loops_in([loop]) if not loops_in(inner.body)]
    return max(sum(map(cost.scalar_cost, walk_block(inner.body))) for inner in innermost)


def copies_of_reduction(loop: Loop) -> int:
    """Several accumulators hide the latency of each."""
    if cost.has_several_chains(loop):
        return _CHAINS
    if _heaviest(loop) > cost.HEAVY_BODY:
        return 1
    # Several sums are chains of their own, and need the registers.
    return _CHAINS if len(effects([loop]).accumulated) < _CHAINS - 1 else _CHAINS // 2


def copies_of_map(loop: Loop) -> int:
    inner = loops_in(loop.body)
    if cost.has_several_chains(loop):
        return _CHAINS
    if _heaviest(loop) > cost.HEAVY_BODY:
        return 1
    if cost.is_long_chain(loop):
        return _CHAINS
    is_light = _heaviest(loop) <= _LIGHT_BODY
    if inner:
        # Windows slide over rows that are often short.
        return _CHAINS if is_light and not cost.window_trips((loop,)) and not any(map(is_tiny, inner)) else 2
    return 2  # a whole cache line at a time


def vectors_in_short_row(loop: Loop) -> int:
    """How many, if the whole row is known to fit in registers in one pass. Else 0."""
    assert loop.vector
    length, lanes = known_length(loop) or 0, loop.vector.lanes
    if 0 < length < lanes:
        return 1
    return length // lanes if length % lanes == 0 and 0 < length <= HELD_VECTORS * lanes else 0


def has_few_rows(loop: Loop) -> bool:
    """So few that the prefetchers follow them all at once, and their sum can stay in registers."""
    return (known_length(loop) or _FEW_ROWS + 1) <= _FEW_ROWS


def copies_inside_jammed(loop: Loop) -> int:
    """Three vectors by the jammed rows just fit in the registers, if the body is one product."""
    assert loop.vector
    length, is_product = (
        known_length(loop),
        len(effects(loop.body).accumulated) == 1 and _heaviest(loop) <= _LIGHT_BODY,
    )
    return 3 if is_product and length and length % (3 * loop.vector.lanes) == 0 else 2


def copies_around_jammed(loop: Loop) -> int:
    return 2 if _heaviest(loop) <= cost.HEAVY_BODY / 3 else 1


def jammed_rows(isa: InstructionSet) -> int:
    return isa.registers // 4


def vectors_in_cache(loop: Loop, isa: InstructionSet) -> int:
    inside = effects(loop.body)
    # Sums have two accumulators. Few temporaries are kept for all copies, but any might be.
    variables = max(2 * len(inside.accumulated | inside.assigned), len(inside.declared) // 8, 1)
    return max(_CACHE_TILE_BYTES // isa.vector_bytes // variables, ROWS_AT_ONCE)
