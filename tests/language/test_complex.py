"""Complex numbers, against NumPy."""

import mpmath as mp
import numpy as np
import pytest

from opkiln.frontend import read_ops
from opkiln.reference import as_complex, as_pairs, compute

FORMULAS = {
    "a * b - a": lambda a, b: a * b - a,
    "a / b": lambda a, b: a / b,
    "exp(a)": lambda a, b: np.exp(a),
    "log(a)": lambda a, b: np.log(a),
    "log2(a) + 2j * log10(a)": lambda a, b: np.log2(a) + 2j * np.log10(a),
    "sqrt(a)": lambda a, b: np.sqrt(a),
    "sin(a)": lambda a, b: np.sin(a),
    "cos(a)": lambda a, b: np.cos(a),
    "tan(a)": lambda a, b: np.tan(a),
    "sinh(a)": lambda a, b: np.sinh(a),
    "cosh(a)": lambda a, b: np.cosh(a),
    "tanh(a)": lambda a, b: np.tanh(a),
    "a ** b": lambda a, b: a**b,
    "a ** -3": lambda a, b: a**-3,
    "complex(abs(a), angle(b))": lambda a, b: abs(a) + 1j * np.angle(b),
    "-conj(a) / 2j + 1 / b.imag": lambda a, b: -a.conj() / 2j + 1 / b.imag,
}
ROWS = "".join(f"      y[{row}, i] = {formula}\n" for row, formula in enumerate(FORMULAS))
FUNCTIONS = f"""
op: functions
types: {{T: [complex64, complex128]}}
inputs: {{first: "T[N]", second: "T[N]"}}
outputs: {{y: "T[{len(FORMULAS)}, N]"}}
compute: |
  for i in range(N):
      a, b = first[i], second[i]
{ROWS}
"""

STATEMENTS = """
op: axpy
types: {T: [float32, complex64]}
inputs:
  a: T[]
  x: T[..., N]
  bias: {type: "T[N]", default: 0}
outputs: {y: "T[..., N]", is_same: "bool[..., N]"}
compute: |
  y[..., n] = a * x[..., n] + bias[n]
  is_same[..., n] = y[..., n] == x[..., n] or not x[..., n]
---
op: products
inputs: {a: "complex128[M, K]", b: "complex128[K, N]"}
outputs: {c: "complex128[M, N]", whole: "complex128[M]", norm: "float64[]"}
compute: |
  c[i, j] = sum(a[i, k] * conj(b[k, j]) for k in range(K))
  whole[i] = prod(a[i, k] for k in range(K) if k != 1)
  norm = sqrt(sum(abs(a[i, k]) ** 2 for i in range(M) for k in range(K)))
---
op: one_pole
inputs:
  x: float32[..., N]
  pole: {type: "complex128[]", default: 0}
outputs: {y: "complex64[..., N]"}
compute: |
  y[..., n] = x[..., n] + (pole * y[..., n - 1] if n > 0 else 0)
  y[..., n] *= exp(2j * pi * n / N)
---
op: escape
inputs: {c: "complex128[N]"}
outputs: {steps: "int32[N]"}
compute: |
  def orbit(start):
      z, count = 0, 0
      while abs(z) <= 2 and count < 30:
          z = z * z + start
          count += 1
      return count

  steps[i] = orbit(c[i])
---
op: rotate_some
inputs: {state: "complex128[N]", index: "int64[K]", turn: "complex64[K]"}
outputs: {new_state: {updates: state}}
compute: |
  for k in range(K):
      new_state[index[k]] *= turn[k]
      new_state[0], new_state[N - 1] = new_state[N - 1], 1j * new_state[0]
---
op: finite_only
inputs: {z: "complex64[N]"}
dims: {Count: {at_most: N}}
outputs: {kept: "complex64[Count]"}
requires: ["all(z[i] != 7j for i in range(N))"]
compute: |
  for i in range(N):
      if isfinite(z[i]):
          kept[Count] = z[i]
          Count += 1
"""


@pytest.fixture(scope="module")
def functions(load_spec, quick_cc):
    function = load_spec(FUNCTIONS).functions
    return lambda a, b: dict(zip(FORMULAS, function(a, b), strict=True))


@pytest.fixture(scope="module")
def ops(load_spec):
    return load_spec(STATEMENTS)


def draw(*shape, dtype=np.complex128, seed=0):
    return as_complex(np.random.default_rng([seed, *shape]).standard_normal((*shape, 2))).astype(dtype)


def assert_close(actual, expected, roundings=8):
    """Relative to the modulus, which is all that a complex result promises."""
    with np.errstate(all="ignore"):
        gap = np.where(actual == expected, 0, abs(actual - expected) / abs(expected))
    assert gap.max() <= roundings * np.finfo(actual.dtype).eps


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_functions_match_numpy(functions, write_spec, dtype):
    a, b = 3 * draw(203, dtype=dtype), draw(203, dtype=dtype, seed=1)
    a[:8] = [1, -4, 2j, -2j, complex(-4, -0.0), 1 + 1e-5j, 0.6 + 0.8j, 25 + 1j]
    program = read_ops([write_spec(FUNCTIONS)])[0].programs[dtype is np.complex128]
    reference = as_complex(compute(program, {"first": as_pairs(a), "second": as_pairs(b)})["y"])
    for (formula, actual), evaluated in zip(functions(a, b).items(), reference, strict=True):
        expected = FORMULAS[formula](a.astype(np.clongdouble), b.astype(np.clongdouble))
        roundings = {"a ** b": 40, "a * b - a": 40, "log2(a) + 2j * log10(a)": 20}.get(formula, 6)
        assert actual.dtype == dtype
        assert_close(actual, expected, roundings)
        assert_close(evaluated, expected, roundings)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_nothing_overflows_or_vanishes_needlessly(functions, dtype):
    info = np.finfo(dtype)
    sizes = np.array([info.max * 0.9, info.max**0.75, info.tiny**0.75, info.tiny * 4])
    a, b = (sizes * (0.6 - 0.7j)).astype(dtype), (sizes * (1 + 0.9j)).astype(dtype)
    found = functions(a, b)
    assert_close(found["a / b"], np.full(4, (0.6 - 0.7j) / (1 + 0.9j)))
    assert_close(found["complex(abs(a), angle(b))"].real, sizes * abs(0.6 - 0.7j))
    found = functions(b, a)
    for name, function in (("sqrt(a)", mp.sqrt), ("log(a)", mp.log)):
        assert_close(found[name], np.array([complex(function(complex(z))) for z in b]))
    just_past = np.array([np.log(info.max) + 0.2 + 0.8j], dtype)
    assert_close(functions(just_past, a[:1])["exp(a)"] / 4, complex(mp.exp(complex(just_past[0])) / 4))


def test_zeros_and_infinities(functions):
    inf = np.inf
    a = np.array([0, 0, 1000, complex(-inf, 0), complex(1, inf), 1 + 1j, -1000 + 1j])
    found = functions(a, np.array([0, 2.5 + 1j, 1, 1, 1, 0, inf]))
    assert found["a ** b"][:2].tolist() == [1, 0]
    assert found["sqrt(a)"][[0, 3, 4]].tolist() == [0, complex(0, inf), complex(inf, inf)]
    assert found["log(a)"][[0, 3]].tolist() == [-inf, complex(inf, np.pi)]
    assert found["exp(a)"][[2, 3]].tolist() == [inf, 0]
    assert found["cosh(a)"][2] == inf
    assert found["tanh(a)"][[2, 6]].tolist() == [1, -1]
    assert found["a / b"][5:].tolist() == [complex(inf, inf), 0]


def test_one_body_serves_real_and_complex_types(ops):
    x, bias = draw(3, 37, dtype=np.complex64), draw(37, dtype=np.complex64)
    assert_close(ops.axpy(2 - 1j, x, bias).y, (2 - 1j) * x + bias, 40)
    assert_close(ops.axpy(np.complex64(1j), x).y, 1j * x)
    assert ops.axpy(2.0, x.real).y.dtype == np.float32
    assert ops.axpy(1, [1j, 0, 2], [0, 1j, 1j]).is_same.tolist() == [True, True, False]


def test_any_layout_is_read_and_written(ops):
    x = draw(6, 20, dtype=np.complex64)
    half_steps = (
        draw(6 * 41, dtype=np.complex64).view(np.float32)[: 6 * 41].reshape(6, 41)[:, 1:].view(x.dtype)
    )
    for given in (x.T, x[::-1, ::3], np.broadcast_to(x[0, 0], (2, 9)), x.astype(">c8"), half_steps, x[:0]):
        np.testing.assert_array_equal(ops.axpy(1j, given).y, 1j * given)
    np.testing.assert_array_equal(ops.axpy(1, x, x[:, 0], axis=0).y, x + x[:, :1])
    for target in (half_steps, x):
        expected = 1j * x[:, ::-1]
        ops.axpy(1j, x[:, ::-1], out=(target, None))
        np.testing.assert_array_equal(target, expected)


def test_sums_and_products(ops):
    a, b = draw(35, 19), draw(19, 41)
    c, whole, norm = ops.products(a, b)
    np.testing.assert_allclose(c, a @ b.conj(), atol=1e-13)
    assert_close(whole, np.delete(a, 1, 1).prod(1), 40)
    assert norm == pytest.approx(np.linalg.norm(a), rel=1e-14)
    assert ops.products(a[:2, :0], b[:0]).whole.tolist() == [1, 1]


def test_a_recurrence_and_a_second_definition(ops):
    x, pole = draw(2, 50).real.astype(np.float32), 0.5 + 0.4j
    turns = np.exp(2j * np.pi * np.arange(50) / 50)
    filtered = np.array([np.convolve(row, pole ** np.arange(50))[:50] for row in x])
    np.testing.assert_allclose(ops.one_pole(x, pole), filtered * turns, atol=2e-6)
    np.testing.assert_allclose(ops.one_pole(x), x * turns, atol=1e-6)


def test_a_local_becomes_complex(ops):
    def orbit(c):
        z, count = 0, 0
        while abs(z) <= 2 and count < 30:
            z, count = z * z + c, count + 1
        return count

    c = draw(100) * 0.7
    assert ops.escape(c).tolist() == list(map(orbit, c))


def test_an_update_reads_both_parts_before_it_writes_one(ops):
    state, index, turn = draw(5), [3, 0, 3, 4], draw(4, dtype=np.complex64)
    expected = state.copy()
    for at, factor in zip(index, turn, strict=True):
        expected[at] *= factor
        expected[0], expected[-1] = expected[-1], 1j * expected[0]
    assert ops.rotate_some(state, index, turn) is state
    assert_close(state, expected)
    with pytest.raises(IndexError, match="5"):
        ops.rotate_some(state, [0, 5], turn[:2])
    assert_close(state, expected)


def test_counts_and_requirements(ops):
    assert ops.finite_only([1j, complex(0, np.inf), np.nan, 2]).tolist() == [1j, 2]
    with pytest.raises(ValueError, match="7j"):
        ops.finite_only([7, 7j])


def test_a_complex_number_is_never_cut_to_its_real_part(ops):
    with pytest.raises(TypeError, match="must have dtype float32, but holds Python complex numbers"):
        ops.one_pole([1j])
    with pytest.raises(TypeError, match="but has complex64"):
        ops.one_pole(draw(3, dtype=np.complex64))
    with pytest.raises(ValueError, match="'axis' must be an integer"):
        ops.one_pole([1.0], axis=np.complex64(0))
