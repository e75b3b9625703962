"""Primitives on integers and bools. They are exact, and wrap."""

from collections.abc import Callable, Sequence

import numpy as np

from opkiln.reference.values import Array, Value, all_exact, total_error

_LOW_WORD = np.uint64(0xFFFFFFFF)
_PHILOX_MULTIPLIERS = np.uint64(0xD2511F53), np.uint64(0xCD9E8D57)
_PHILOX_KEY_STEPS = np.uint64(0x9E3779B9), np.uint64(0xBB67AE85)


def _power(base: Array, exponent: Array) -> Array:
    negative = exponent < 0
    powers = np.power(base, np.where(negative, exponent & 1, exponent))
    return np.where(negative & (np.abs(base) != 1), np.zeros_like(powers), powers)


def _truncated_remainder(a: Array, b: Array) -> Array:
    # 0 and -1 leave no remainder, like 1, which cannot trap.
    remainder: Array = np.fmod(a, np.where((b == 0) | (b == -1), np.ones_like(b), b))
    return remainder


def _random(seed: Array, counter: Array) -> Array:
    """Philox4x32-10, with each 32-bit word held in a uint64."""
    key = [seed & _LOW_WORD, seed >> 32]
    words = [counter & _LOW_WORD, counter >> 32, np.zeros_like(counter), np.zeros_like(counter)]
    for _ in range(10):
        first, second = words[0] * _PHILOX_MULTIPLIERS[0], words[2] * _PHILOX_MULTIPLIERS[1]
        words = [
            (second >> 32) ^ words[1] ^ key[0],
            second & _LOW_WORD,
            (first >> 32) ^ words[3] ^ key[1],
            first & _LOW_WORD,
        ]
        key = [(word + step) & _LOW_WORD for word, step in zip(key, _PHILOX_KEY_STEPS, strict=True)]
    bits: Array = words[0] << 32 | words[1]
    return bits


COMPARISONS: dict[str, Callable[..., Array]] = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}

_FUNCTIONS: dict[str, Callable[..., Array]] = {
    **COMPARISONS,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "fmod": _truncated_remainder,
    "pow": _power,
    "neg": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "min": np.minimum,
    "max": np.maximum,
    "popcount": lambda bits: np.bitwise_count(bits).astype(bits.dtype),
    "random": _random,
}


def apply_integer(function: str, operands: Sequence[Value]) -> Value:
    result = _FUNCTIONS[function](*(operand.data for operand in operands))
    if all_exact(operands):
        return Value(result)
    error = total_error(operands)
    if function in ("min", "max"):
        return Value.within(result, error)
    return Value(result).unknown_where(error > 0)
