"""The elementary functions keep their documented bounds."""

import re

import numpy as np
import pytest

from simd.accuracy import BINARY, BOUNDS, COMPOSITE_BOUNDS, errors, reference
from simd.cases import UNARY_MATH
from simd.samples import assert_same
from support import ROOT


def test_the_documented_bounds_are_the_tested_ones():
    text = (ROOT / "docs/math.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+)` \| ([\d.]+) \| ([\d.]+) \|", text, re.MULTILINE)
    assert {
        name: (float(single), float(double)) for name, single, double in rows
    } == BOUNDS | COMPOSITE_BOUNDS
    assert set(BOUNDS) == {*UNARY_MATH, *BINARY}


@pytest.mark.parametrize("function", BOUNDS)
def test_error_bound(machine, function):
    for type, dtype in machine.having(function, "f"):
        operands, expected, _ = reference(function, dtype)
        actual = machine.map(type, function, *operands)
        distance = errors(function, actual)
        worst = distance.argmax()
        # Scalars come from libm, whose accuracy is not ours to state.
        bound = BOUNDS[function][dtype == np.float64] if type.lanes > 1 else 5
        at = [x[worst] for x in operands]
        assert distance[worst] <= bound, f"{type} of {at} gave {actual[worst]}, not {expected[worst]}"


@pytest.mark.parametrize("function", [*BOUNDS, "fmod"])
def test_a_lane_does_not_depend_on_its_neighbours(machine, function):
    for type, dtype in machine.having(function, "f"):
        operands = reference("pow" if function == "fmod" else function, dtype)[0]
        operands = [x[:1500] for x in operands]
        alone = machine.map(type, function, *(x.repeat(type.lanes) for x in operands))[:: type.lanes]
        assert_same(machine.map(type, function, *operands), alone, type, *operands)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        ("exp", [0, -np.inf, -1e9, -1e4], [1, 0, 0, 0]),
        ("exp2", range(-149, 128), [2.0**n for n in range(-149, 128)]),
        ("log2", [2.0**n for n in range(-149, 128)], range(-149, 128)),
        ("log10", [10**n for n in range(11)], range(11)),
        ("log", [1], [0]),
        ("cos", [0], [1]),
        ("cosh", [0], [1]),
        ("tanh", [100, -np.inf, np.nan, -0.0, 1e-8], [1, -1, np.nan, -0.0, 1e-8]),
        ("erf", [6, -6, np.inf, -0.0], [1, -1, 1, -0.0]),
        ("erfc", [0, -np.inf, np.inf], [1, 2, 0]),
        ("sigmoid", [0, 100, np.inf, -np.inf], [0.5, 1, 1, 0]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_exact_results(machine, function, x, expected):
    for type, dtype in machine.having(function):
        assert_same(machine.map(type, function, np.array(x, dtype)), expected, type, np.array(x))


def test_whole_powers_are_exact(machine):
    bases, exponents = (grid.ravel() for grid in np.mgrid[-15:16, 0:7])
    for type, dtype in machine.having("pow", "f"):
        actual = machine.map(type, "pow", bases.astype(dtype), exponents.astype(dtype))
        assert_same(actual, bases**exponents, type, bases, exponents)


@pytest.mark.parametrize("function", ["erf", "tanh", "sigmoid"])
def test_saturating_functions_never_pass_one(machine, function):
    for type, dtype in machine.having(function):
        assert machine.map(type, function, np.linspace(2, 40, 20000, dtype=dtype)).max() == 1
