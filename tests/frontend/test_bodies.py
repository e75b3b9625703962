"""What bodies mean: lowered, run by the reference evaluator, and held against values worked out apart."""

import operator

import numpy as np
import pytest

from opkiln.frontend import read_ops
from opkiln.ir.expressions import BATCH_SIZE, Const
from opkiln.ir.statements import Carried, Define, Loop
from opkiln.reference import evaluate
from opkiln.resources import STANDARD_LIBRARY
from opkiln.spec.dtypes import DType
from validators import check_program

VECTORS = """
    attrs: {n: 2}
    inputs:
      x: int32[N]
    outputs:
      y: int32[N]
"""
ROWS = """
    inputs:
      x: float32[..., D]
    outputs:
      y: float32[..., D]
"""
X = np.array([3, 1, 4, 1, 5], np.int32)


def run(program, attrs=None, **inputs):
    outputs = evaluate(program, inputs, attrs).outputs
    return [expected.value.tolist() for expected in outputs.values()]


def test_the_standard_library_keeps_the_rules_of_the_ir():
    programs = [program for op in read_ops([STANDARD_LIBRARY]) for program in op.programs]
    assert programs
    for program in programs:
        check_program(program)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("y[i] = x[i] + (y[i - 1] if i else 0)", [3, 4, 8, 9, 14]),
        ("y[i] = x[i]\ny[i] = 2 * y[i]\ny[i] += 1\ny[0] = y[4]", [11, 3, 9, 3, 11]),
        ("k = 2\ny[k] = 7", [0, 0, 7, 0, 0]),
        ("t = 0\nfor i in range(N):\n  t += x[i]\ny[i] = t - x[i]", [11, 13, 10, 13, 9]),
        ("t = 1\nif n > 5:\n  t = 9\ny[i] = t", [1] * 5),
        ("a, b = 1, 2\na, b = b, a\ny[i] = 10 * a + b", [21] * 5),
        ("a = b = x[0]\ny[i] = a + b", [6] * 5),
        ("a, b = 0, 1\nfor i in range(N):\n  a, b = b, a + b\n  y[i] = a", [1, 1, 2, 3, 5]),
        ("y[i] = x[i]\nfor i in range(n):\n  y[i], y[N - 1 - i] = y[N - 1 - i], y[i]", [5, 1, 4, 1, 3]),
        ("for i in range(N):\n  if x[i] == 4:\n    break\n  else:\n    t = 1\n  y[i] = t", [1, 1, 0, 0, 0]),
        ("t = 0\nfor _ in range(N):\n  u = t * 4\n  t = t + 0.25\ny[i] = t * 4", [5] * 5),
        ("for i in range(2):\n  y[argmax(x[k] for k in range(N))] += 1", [0, 0, 0, 0, 2]),
        ("y[i] = 1 < sum(x[k] for k in range(i)) <= 8", [0, 1, 1, 1, 0]),
        ("def f(x):\n  x += 1\n  return x * x\ny[i] = f(f(x[i]) - 4)", [169, 1, 484, 1, 1089]),
        ("def f(a):\n  if a > 3:\n    return 0\n  return a\ny[i] = f(x[i])", [3, 1, 0, 1, 0]),
        ("def s(m):\n  return sum(x[i] for i in range(m))\ny[i] = s(i) + s(1)", [3, 6, 7, 11, 12]),
        ("y[i] = ~(x[i] > 3) + (x[i] == 1)", [1, 1, 0, 1, 0]),
        ("y[i] = uint8(uint8(128) + uint8(128)) + -7 // 2", [-4] * 5),
        ("é = 2\ny[i] = é", [2] * 5),
    ],
)
def test_values(lower, body, expected):
    (program,) = lower(VECTORS, body).programs
    assert run(program, x=X) == [expected]


@pytest.mark.parametrize("dtype", ["uint8", "int8", "uint64"])
@pytest.mark.parametrize(
    ("symbol", "compare"), [("<", operator.lt), (">=", operator.ge), ("==", operator.eq)]
)
def test_comparisons_with_weak_integers_are_exact(lower, dtype, symbol, compare):
    header = f"attrs: {{n: 0}}\ninputs: {{x: '{dtype}[N]'}}\noutputs: {{a: 'bool[N]', b: 'bool[N]'}}"
    x = np.array([0, 44, np.iinfo(dtype).max], dtype)
    for n in (-1, 44, 300):
        (program,) = lower(header, f"a[i] = x[i] {symbol} n\nb[i] = {n} {symbol} x[i]").programs
        expected = [[compare(v, n) for v in x.tolist()], [compare(n, v) for v in x.tolist()]]
        assert run(program, {"n": n}, x=x) == expected


def test_a_local_has_a_value_for_each_position(lower):
    body = """
        total = 0
        for d in range(D):
            total += x[..., d]
        y[..., d] = x[..., d] / total + index(...)
    """
    (program,) = lower(ROWS, body).programs
    locals_ = [tensor for name, tensor in program.tensors.items() if name.startswith("total")]
    assert [(t.dtype, t.shape) for t in locals_] == [(DType.FLOAT32, ()), (DType.FLOAT32, (BATCH_SIZE,))]
    assert run(program, x=np.array([[1, 3], [2, 2]], np.float32)) == [[[0.25, 0.75], [1.5, 1.5]]]


def test_a_local_that_stays_inside_its_loop_is_no_tensor(lower):
    body = "t = 5\nfor i in range(N):\n  t = x[i]\n  y[i] = t\nfor i in range(N):\n  t = 1\n  y[i] += t"
    (program,) = lower(VECTORS, body).programs
    assert list(program.tensors) == ["x", "y", "y.1"]
    assert [s.carried for s in program.statements] == [(Carried("y.1", None),), (Carried("y", "y.1"),)]


def test_a_weak_local_stays_weak(lower):
    (program,) = lower(ROWS, "scale = 1 / sqrt(D)\ny[..., d] = x[..., d] * scale").programs
    assert program.tensors["scale"].dtype == DType.FLOAT64
    assert program.statements[1].value.function == "mul"


def test_an_updated_input_keeps_its_old_values(lower):
    header = "inputs: {x: 'int32[N]'}\noutputs: {y: {updates: x}}"
    (program,) = lower(header, "for i in range(1, N):\n  y[i] += x[i - 1]").programs
    assert program.statements[0].carried == (Carried("y", "x"),)
    assert run(program, x=X) == [[3, 4, 5, 5, 6]]
    (program,) = lower(header, "y[i] *= 2").programs
    assert run(program, x=X) == [[6, 2, 8, 2, 10]]


def test_at_most_sizes(lower):
    header = """
        inputs: {x: "int32[N]"}
        dims: {K: {at_most: N}}
        outputs: {kept: "int32[K]", last: "float16[K]"}
    """
    body = """
        for i in range(N):
            if x[i] > 1:
                kept[K] = x[i]
                K += 1
        last[k] = kept[K - 1 - k]
    """
    (program,) = lower(header, body).programs
    assert run(program, x=X) == [[3, 4, 5], [5, 4, 3]]


def test_choices_drop_the_branches_that_they_do_not_take(lower):
    header = """
        attrs: {mode: {choices: [copy, fill]}, width: {choices: [2, 3]}}
        inputs: {x: "int32[N]"}
        outputs: {y: "int32[width]"}
    """
    body = """
        if mode == "copy" and width in (2, 3):
            y[i] = x[i]
        else:
            for i in range(width):
                y[i] = width if mode != "copy" else x[-1.5]
    """
    programs = lower(header, body).programs
    assert [type(p.statements[0]) for p in programs] == [Define, Define, Loop, Loop]
    assert programs[1].tensors["y"].shape == (Const(3, DType.INT64),)
    assert [run(p, x=X)[0] for p in programs] == [[3, 1], [3, 1, 4], [2, 2], [3, 3, 3]]


def test_names_of_functions_can_name_tensors(lower):
    header = "attrs: {max: 3}\ninputs: {int: 'int32[N]'}\noutputs: {sum: 'int32[]', out: 'int32[N]'}"
    (program,) = lower(
        header, "sum = sum(int[k] for k in range(N))\nout[i] = max(int[i], max) + sum"
    ).programs
    assert run(program, int=X) == [14, [17, 17, 18, 17, 19]]
