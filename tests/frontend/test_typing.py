"""The dtype that an expression is worked out in, against NumPy wherever the language follows it."""

import itertools
import math

import ml_dtypes
import numpy as np
import pytest

from opkiln.ir.conversion import cast_number
from opkiln.ir.expressions import Cast, Const
from opkiln.spec.dtypes import DType

INTEGERS = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"]
OPERANDS = """
    attrs: {n: 3, f: 0.5, flag: true}
    inputs:
      b: bool[N]
      u8: uint8[N]
      i32: int32[N]
      u64: uint64[N]
      f16: float16[N]
      f32: float32[N]
      f64: float64[N]
    outputs:
      y: %s[N]
"""


def computed_as(program):
    """The dtype of the first definition's value, before its cast to the target."""
    value = program.statements[0].value
    return (value.value if isinstance(value, Cast) else value).dtype


def computed(dtype):
    return "int32" if dtype.kind in "iu" and dtype.itemsize < 4 else dtype.name


def pairs(lower, left, right, expression):
    header = f"""
        types: {{A: [{", ".join(left)}], B: [{", ".join(right)}]}}
        inputs: {{a: "A[]", b: "B[]"}}
        outputs: {{y: "float32[]"}}
    """
    programs = lower(header, f"y = {expression}").programs
    assert [tuple(p.types.values()) for p in programs] == list(itertools.product(left, right))
    return [(np.dtype(str(p.types["A"])), np.dtype(str(p.types["B"])), computed_as(p)) for p in programs]


@pytest.mark.parametrize(
    ("expression", "ufunc"),
    [
        ("a + b", np.add),
        ("a * b", np.multiply),
        ("a // b", np.floor_divide),
        ("a % b", np.remainder),
        ("int64(a ** b)", np.power),
        ("a & b", np.bitwise_and),
        ("a << b", np.left_shift),
        ("a < b", np.less),
        ("max(a, b)", np.maximum),
        ("fmod(a, b)", np.fmod),
        ("a if a else b", lambda a, b: np.where(a, a, b)),
    ],
)
def test_integers_promote_as_in_numpy_but_compute_in_at_least_int32(lower, expression, ufunc):
    for a, b, dtype in pairs(lower, INTEGERS, INTEGERS, expression):
        assert dtype == computed(ufunc(np.ones(1, a), np.ones(1, b)).dtype), (a, b)


def test_floats_promote_as_in_numpy_but_compute_in_at_least_float32(lower):
    floats = ["float16", "float32", "float64"]
    for a, b, dtype in pairs(lower, floats, floats, "a * b"):
        assert dtype == np.result_type(a, b, np.float32).name


def test_an_integer_takes_the_type_of_a_float_tensor(lower):
    for _, b, dtype in pairs(lower, [*INTEGERS, "uint64"], ["float32", "float64"], "a + b"):
        assert dtype == b.name


@pytest.mark.parametrize("scalar", [True, 2])
def test_literals_are_weak_as_in_numpy(lower, scalar):
    for a, _, dtype in pairs(lower, [*INTEGERS, "uint64", "float32", "float64"], ["bool"], f"a + {scalar}"):
        assert dtype == computed(np.result_type(a, scalar))


@pytest.mark.parametrize("reducer", ["sum", "prod", "max", "any", "argmin"])
def test_reductions_of_integers_are_typed_as_in_numpy(lower, reducer):
    for a, _, dtype in pairs(lower, INTEGERS, ["bool"], f"{reducer}(a for k in range(2))"):
        terms = np.ones(2, a if reducer == "max" else computed(a))
        assert dtype == getattr(np, reducer)(terms).dtype.name


@pytest.mark.parametrize(
    ("expression", "target", "dtype"),
    [
        ("f32[i] * sqrt(f) / N", "float64", "float32"),
        ("u8[i] + i * n", "int32", "int64"),
        ("i32[i] + n", "int32", "int64"),
        ("i32[i] & (1 << 20) - 1", "int64", "int32"),
        ("i32[i] * (1 << 40)", "int64", "int64"),
        ("u64[i] ^ u8[i] << 8 ^ i", "int32", "uint64"),
        ("u8[i] / 2", "float32", "float32"),
        ("(u8[i] + u8[i]) / 2", "float16", "float32"),
        ("i32[i] / 2", "float32", "float64"),
        ("i32[i] / 2 * f32[i]", "float32", "float32"),
        ("i32[i] / 2 * f32[i]", "float64", "float64"),
        ("i32[i] / 2 + u8[i]", "float32", "float64"),
        ("i32[i] / 2", "int32", "float64"),
        ("exp(u8[i])", "float64", "float64"),
        ("i32[i] % 256 * 0.5", "float32", "float32"),
        ("i / N", "float32", "float64"),
        ("2 ** -n", "int32", "float64"),
        ("2 ** n", "int32", "int64"),
        ("flag + flag", "int32", "int64"),
        ("u8[i] * (1 if b[i] else 2)", "int32", "int32"),
        ("u8[i] + sum(k for k in range(N))", "int32", "int64"),
        ("u8[i] + sum(1 for k in range(N) if b[k])", "int32", "int64"),
        ("u8[i] + argmax(k for k in range(N))", "int32", "int64"),
        ("floor(i32[i])", "float32", "int32"),
        ("f16[i] + f16[i]", "float64", "float32"),
        ("u64[i] * 0x9E3779B97F4A7C15", "float32", "uint64"),
        ("f64[u64[i]]", "float32", "float64"),
        ("random(n, i)", "float64", "float32"),
    ],
)
def test_rules_beyond_numpy(lower, expression, target, dtype):
    (program,) = lower(OPERANDS % target, f"y[i] = {expression}").programs
    assert computed_as(program) == dtype


def test_a_literal_becomes_a_constant_of_the_other_type(lower):
    (program,) = lower(OPERANDS % "float32", "y[i] = f32[i] * -0.1").programs
    assert program.statements[0].value.operands[1] == Const(float(np.float32(-0.1)), DType.FLOAT32)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32])
def test_literals_round_as_numpy_does(dtype):
    rng = np.random.default_rng(0)
    values = rng.standard_normal(500).astype(np.float32) * np.float32(2) ** rng.integers(-140, 120, 500)
    values = [*map(float, values.astype(np.float32)), 65519.0, 65520.0, 2.0**-25, -0.0, math.inf, 1e300, 0.1]
    with np.errstate(over="ignore"):
        for value in values:
            assert repr(cast_number(value, DType(np.dtype(dtype).name))) == repr(float(dtype(value)))


def test_a_large_integer_rounds_once():
    assert cast_number(2**60 + 2**36 + 1, DType.FLOAT32) == 2**60 + 2**37


def test_casts_to_integers_saturate_floats_and_wrap_integers():
    values = [300.0, -1.9, math.nan, -math.inf, 300, -129]
    assert [cast_number(value, DType.INT8) for value in values] == [127, -1, 0, -128, 44, 127]
