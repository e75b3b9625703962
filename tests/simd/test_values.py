"""The functions that have one right answer."""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from opkiln.emit.simd import INTEGERS
from simd.cases import CHECKED, PREDICATES, ROUNDINGS
from simd.samples import assert_same, pairs, scattered, singles

UNARY = {name: getattr(np, name) for name in ("abs", "sign", "sqrt", *ROUNDINGS)}
BINARY = {
    "floordiv": np.floor_divide,
    "mod": np.mod,
    "fmod": np.fmod,
    "copysign": np.copysign,
    "shl": np.left_shift,
    "shr": np.right_shift,
}
HALVES = {"f16": np.float16, "bf16": ml_dtypes.bfloat16}


@pytest.mark.parametrize("function", UNARY)
def test_unary_functions_match_numpy(machine, function):
    for type, dtype in machine.having(function):
        x = singles(dtype)
        assert_same(machine.map(type, function, x), UNARY[function](x), type, x)


@pytest.mark.parametrize("function", BINARY)
def test_binary_functions_match_numpy(machine, function):
    for type, dtype in machine.having(function):
        a, b = pairs(dtype)
        assert_same(machine.map(type, function, a, b), BINARY[function](a, b), type, a, b)


def test_fmod_is_exact_next_to_multiples(machine):
    for type, dtype in machine.having("fmod", "f"):
        b = scattered(dtype, 3000)
        multiple = b * np.round(scattered(dtype, 3000, seed=1))
        for a in (multiple, np.nextafter(multiple, 0), np.nextafter(multiple, np.inf)):
            assert_same(machine.map(type, "fmod", a, b), np.fmod(a, b), type, a, b)


@pytest.mark.parametrize(("function", "reference"), [("min", np.minimum), ("max", np.maximum)])
def test_min_and_max_propagate_nan(machine, function, reference):
    for type, dtype in machine.having(function):
        a, b = pairs(dtype)
        # Adding 0 hides which of two zeros came back, which NumPy leaves to the CPU as well.
        assert_same(machine.map(type, function, a, b) + 0, reference(a, b) + 0, type, a, b)


@pytest.mark.parametrize("function", PREDICATES)
def test_predicates(machine, function):
    for type, dtype in machine.having(function):
        x = singles(dtype)
        result, true = (f"i{dtype.itemsize}", -1) if type.lanes > 1 else ("i1", 1)
        assert_same(machine.map(type, function, x, dtype=result), getattr(np, function)(x) * true, type, x)


def test_integer_pow_wraps(machine):
    def power(base, exponent):
        return 0 if exponent < 0 and abs(base) != 1 else pow(base, abs(exponent), 2**64)

    for type, dtype in machine.having("pow", "iu"):
        a, b = pairs(dtype, 300)
        expected = np.array(list(map(power, a.tolist(), b.tolist())), np.uint64).astype(dtype)
        assert_same(machine.map(type, "pow", a, b), expected, type, a, b)


def test_fma_rounds_once(machine):
    for type, dtype in machine.having("fma"):
        a, b = np.random.default_rng(0).normal(size=(2, 200)).astype(dtype)
        c = -(a * b)
        lost = [Fraction(x) * Fraction(y) + Fraction(z) for x, y, z in np.c_[a, b, c].tolist()]
        assert_same(machine.map(type, "fma", a, b, c), np.array(lost, float), type, a, b)
        either = machine.map(type, "mul_add", a, b, c)
        assert (either == 0).all() or either.tolist() == lost


@pytest.mark.parametrize("element", INTEGERS, ids=str)
def test_conversion_to_integers_saturates(machine, element):
    info = np.iinfo(f"{element.kind}{element.bits // 8}")

    def convert(value):
        return 0 if math.isnan(value) else int(min(max(value, info.min), info.max))

    for type, dtype in machine.having(f"to_{element}"):
        limits = np.array([info.min - 1, info.min, info.max // 2, info.max, info.max + 1], dtype)
        x = np.concatenate([singles(dtype), limits, np.nextafter(limits, 0), np.nextafter(limits, np.inf)])
        actual = machine.map(type, f"to_{element}", x, dtype=info.dtype)
        assert_same(actual, list(map(convert, x.tolist())), type, x)


@pytest.mark.parametrize("half", HALVES)
def test_every_16_bit_float_widens(machine, half):
    bits = np.arange(2**16, dtype=np.uint16)
    for type, dtype in machine.having(f"from_{half}"):
        assert_same(
            machine.map(type, f"from_{half}", bits), bits.view(HALVES[half]).astype(dtype), type, bits
        )


@pytest.mark.parametrize("half", HALVES)
def test_narrowing_rounds_once_to_nearest_even(machine, half):
    infinity = int(np.array(np.inf, HALVES[half]).view(np.uint16))
    below = np.arange(infinity, dtype=np.uint16)
    values = below.view(HALVES[half]).astype(np.float64)
    steps = np.diff(values)
    for type, dtype in machine.having(f"to_{half}"):
        ties = (values + np.append(steps, steps[-1]) / 2).astype(dtype)
        large = np.array([np.finfo(dtype).max, np.inf], dtype)
        x = np.concatenate(
            [values.astype(dtype), np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf), large]
        )
        expected = np.concatenate([below, below, below + below % 2, below + 1, [infinity, infinity]])
        assert_same(machine.map(type, f"to_{half}", x, dtype="u2"), expected, type, x)
        assert_same(machine.map(type, f"to_{half}", -x, dtype="u2"), expected | 0x8000, type, -x)

        bits = np.array(np.inf, dtype).view(f"i{dtype.itemsize}")
        nans = np.array([bits + 1, -1, np.iinfo(bits.dtype).max], bits.dtype).view(dtype)
        assert (machine.map(type, f"to_{half}", nans, dtype="u2") & 0x7FFF > infinity).all()


def philox(counter, key):
    for _ in range(10):
        high0, low0 = divmod(counter[0] * 0xD2511F53, 2**32)
        high2, low2 = divmod(counter[2] * 0xCD9E8D57, 2**32)
        counter = (high2 ^ counter[1] ^ key[0], low2, high0 ^ counter[3] ^ key[1], low0)
        key = ((key[0] + 0x9E3779B9) % 2**32, (key[1] + 0xBB67AE85) % 2**32)
    return counter


def test_the_reference_philox_gives_the_known_answers_of_random123():
    ones = 0xFFFFFFFF
    assert philox((0,) * 4, (0, 0)) == (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)
    assert philox((ones,) * 4, (ones, ones)) == (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)
    digits_of_pi = philox((0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344), (0xA4093822, 0x299F31D0))
    assert digits_of_pi == (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1)


def test_random_is_philox(machine):
    seeds, counters = pairs(np.dtype(np.uint64), 300)
    words = zip(*(x.view(np.uint32).reshape(-1, 2).tolist() for x in (seeds, counters)), strict=True)
    outputs = (philox((*counter, 0, 0), key) for key, counter in words)
    expected = [int(first) << 32 | int(second) for first, second, _, _ in outputs]
    for type, _ in machine.having("random"):
        assert_same(machine.map(type, "random", seeds, counters), expected, type, seeds, counters)


def exact_size(function, a, b):
    """Counts and exponents stop at 200 or 201, where all that can overflow has."""
    short = b if b < 200 else 200 + b % 2
    if function == "pow":
        return a ** (short if b >= 0 else b % 2) if b >= 0 or abs(a) == 1 else 0
    if function == "shl":
        return a << short if b >= 0 else 0
    return {"add": a + b, "sub": a - b, "mul": a * b, "neg": -a}[function]


@pytest.mark.parametrize("function", CHECKED)
def test_checked_arithmetic_reports_exactly_the_overflows(machine, function):
    [(type, dtype)] = machine.having(f"checked_{function}")
    a, b = pairs(dtype)
    results = machine.run(type, f"checked_{function}", (a, b), np.zeros((len(a), 2), dtype), len(a))
    for x, y, (value, overflow) in zip(a.tolist(), b.tolist(), results.tolist(), strict=True):
        exact = exact_size(function, x, y)
        assert overflow == (not -(2**63) <= exact < 2**63), (x, y)
        assert overflow or value == exact, (x, y)
