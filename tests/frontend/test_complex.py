"""The types of complex values, the form that they are split into, and the mistakes made with them."""

import pytest

from opkiln.ir.statements import Define, Loop
from opkiln.ir.traverse import reductions, statement_expressions, walk

HEADER = """
    inputs:
      z: complex64[N]
      w: complex128[N]
      x: float32[N]
      wide: float64[N]
      count: int64[N]
    outputs:
      y: {}[N]
"""


def floats_in(statements):
    nodes = (node for each in statements for expr in statement_expressions(each) for node in walk(expr))
    return {str(node.dtype) for node in nodes if node.dtype.part.is_float}


@pytest.mark.parametrize(
    ("body", "is_wide"),
    [
        ("y[i] = 2j * x[i] + 1.5", False),
        ("y[i] = z[i] * count[i] / 3", False),
        ("y[i] = complex(x[i], 1) ** 2", False),
        ("y[i] = z[i] * wide[i]", True),
        ("y[i] = z[i] + w[i]", True),
        ("y[i] = z[i] * complex64(2) + z[i].imag.real", False),
        ("total = 0\nfor i in range(N):\n  total += z[i]\n  y[i] = total", False),
        ("total = z[0]\nfor i in range(N):\n  total += wide[i]\n  y[i] = total", True),
    ],
)
def test_complex_numbers_promote_as_their_parts_do(lower, body, is_wide):
    (program,) = lower(HEADER.format("complex64"), body).programs
    assert floats_in(program.statements) == ({"float32", "float64"} if is_wide else {"float32"})


def test_a_contraction_is_four_real_ones(lower):
    body = "y[i] = sum(z[i] * z[k] for k in range(N))"
    (program,) = lower(HEADER.format("complex64"), body).programs
    (define,) = program.statements
    assert [each.value.function for each in reductions(define.value)] == ["mul"] * 4


@pytest.mark.parametrize(("terms", "kind"), [(3, Define), (60, Loop)])
def test_a_long_formula_becomes_a_loop_before_it_is_too_deep(lower, terms, kind):
    body = "y[i] = " + " + ".join(f"{n}j * x[i] + exp(z[i] + {n})" for n in range(terms))
    (program,) = lower(HEADER.format("complex64"), body).programs
    assert isinstance(program.statements[0], kind)


@pytest.mark.parametrize(
    ("value", "message", "fix"),
    [
        ("z[i]", "`y` is float32, so it cannot hold a complex number", "declare it as complex64, or say"),
        ("float32(z[i])", "a cast to float32 would drop the imaginary part", "`z.real`"),
        ("z[i] < 1", "complex numbers have no order", "abs(z)"),
        ("abs(max(z[i], 0))", "complex numbers have no order", "abs(z)"),
        ("argmax(z[k] for k in range(N))", "complex numbers have no order", "abs(z)"),
        ("abs(z[i] // 2)", "of the operators, only", "complex(re, im)"),
        ("abs(~z[i])", "of the operators, only", "complex(re, im)"),
        ("abs(floor(z[i]))", "`floor` takes no complex number", "`sqrt`"),
        ("abs(complex(z[i], 1))", "`complex` takes two real numbers", "a + 1j * b"),
        ("abs(complex64(x[i], 1))", "`complex64` is a cast", "complex64(complex(re, im))"),
        ("abs(z[i].conjugate())", "a number has no methods", "conj(z)"),
        ("imag(z[i])", "unknown function `imag`", "z.imag"),
        ("z.real[i]", "`z` is a tensor", "z[i]"),
        ("x[1j]", "a subscript must be an integer", "int64"),
    ],
)
def test_a_mistake_says_what_to_write(refusal, value, message, fix):
    (diagnostic,) = refusal(HEADER.format("float32"), f"y[i] = {value}").diagnostics
    assert diagnostic.message.startswith(message)
    assert fix in diagnostic.fix


def test_a_part_cannot_be_assigned(refusal):
    (diagnostic,) = refusal(HEADER.format("complex64"), "for i in range(N):\n  y[i].real = 1").diagnostics
    assert "complex(re, im)" in diagnostic.fix


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ('  b: {type: "complex64[N]", default: 1}', "its default can only be 0"),
        ('  b: {type: "complex64[N, 1, 1, 1]", format: NHWC}', "a complex tensor has no `format`"),
        ("  b: complex64[N, 1, 1, 1, 1, 1, 1, 1]", "the limit of a complex tensor"),
        ("dims: {M: int64(abs(2j))}", "sizes and attrs are not complex"),
        ('requires: ["prod(a[k] for k in range(N)) != 0"]', "no `prod` of complex numbers"),
        ("examples: [{inputs: {a: [1j]}, outputs: {y: [1+2j]}}]", "does not fit `float32`"),
    ],
)
def test_limits_of_declarations(refusal, more, message):
    header = f"outputs:\n  y: float32[N]\ninputs:\n  a: complex64[N]\n{more}"
    (diagnostic,) = refusal(header, "y[i] = a[i].real").diagnostics
    assert message in diagnostic.message
