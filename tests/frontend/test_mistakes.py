import textwrap

import pytest

HEADER = """
    types:
      T: [float32, float64]
    attrs:
      mode: {choices: [fast, exact]}
    inputs:
      x: T[N]
      bytes: uint8[N]
      rows: T[..., N]
    outputs:
      y: T[N]
"""


def test_every_mistake_is_reported_in_one_run(refusal):
    header = """
        types:
          T: [float32, int32]
        inputs:
          values: T[N]
        outputs:
          y: T[N]
          z: T[N]
          unused: T[N]
    """
    body = """
        é = 1; y[i] = vaules[i] + sqr(2)
        z[i] = (y[i] +
        z[i] = values[i] & 1
    """
    assert str(refusal(header, body)) == textwrap.dedent("""\
        op.yaml:9:3: the output `unused` is never written
              unused: T[N]
              ^^^^^^
            fix: add a statement to `compute`: `unused[i] = ...`

        op.yaml:11:17: unknown name `vaules`
              é = 1; y[i] = vaules[i] + sqr(2)
                            ^^^^^^
            fix: did you mean `values`?

        op.yaml:11:29: unknown function `sqr`
              é = 1; y[i] = vaules[i] + sqr(2)
                                        ^^^
            fix: did you mean `sqrt`?

        op.yaml:12:10: invalid syntax: '(' was never closed
              z[i] = (y[i] +
                     ^
            fix: add the closing bracket

        op.yaml:13:10: bitwise operators take integers and bools, not float32 (with T=float32)
              z[i] = values[i] & 1
                     ^^^^^^^^^^^^^
            fix: cast with `int32(...)`; a power is `**`, and conditions join with `and` and `or`""")


def test_the_readers_mistakes_come_with_those_of_the_body(mistakes):
    header = "inputs: {x: 'float32[N]'}\noutputs: {y: 'float32[N]'}\nattrs: {eps: {type: flaot}}"
    assert [place for place, _ in mistakes(header, "y[i] = x[j] + eps")] == ["flaot", "j"]


@pytest.mark.parametrize(
    ("body", "place", "message"),
    [
        ("y[i] = x", "x", "`x` is a tensor, and an expression works on one element"),
        ("y[i] = x[i, i]", "x[i, i]", "`x` has the shape `[N]`, so it takes 1 subscript, not 2"),
        ("y[i] = rows[i]", "rows[i]", "`rows` has the shape `[..., N]`, so its subscripts start with `...`"),
        ("y[i] = rows[..., i]", "rows[..., i]", "`y` has no `...`, so its definition cannot use one"),
        ("t = rows[..., 0]\ny[i] = t", "y[i] = t", "`y` has no `...`, but `t` differs"),
        ("y[i] = x[i / 2]", "i / 2", "a subscript must be an integer, but `i / 2` is float64"),
        ("y[i] = x[-1]", "-1", "a negative subscript does not wrap around"),
        ("y[i] = bytes[i] + 3000000000", "bytes[i] + 3000000000", "3000000000 does not fit int32"),
        ("y[i] = uint64(i) + int8(i)", "uint64(i) + int8(i)", "no integer type holds both uint64 and int8"),
        ("y[i] = (x[i] > 0) - (x[i] < 0)", "(x[i] > 0) - (x[i] < 0)", "bools cannot be subtracted"),
        ("y[i] = 99999999999999999999", "99999999999999999999", "this integer does not fit in 64 bits"),
        ("y[i] = x[i] \N{EN DASH} 1", "\N{EN DASH}", "invalid syntax: invalid character"),
        ("y[i] = np.exp(x[i])", "np.exp", "`np.` is not supported"),
        ("y[i] = max(x[i])", "max(x[i])", "`max` takes two or more values, or a generator"),
        ("y[i] = sum(x[k] for k in range(0, N, 0))", "0", "the step of a `range` cannot be zero"),
        ('y[i] = 1 if mode == "fsat" else 2', '"fsat"', '`"fsat"` is not a choice of `mode`'),
        ('if mod == "fast":\n  y[i] = 1', "mod", "unknown name `mod`"),
        ("if mode == fast:\n  y[i] = 1", "mode == fast", "`mode` can only be tested against its choices"),
        (
            'if mode == "fast":\n  y[i] = 1',
            "y",
            "the output `y` is never written (with T=float32, mode=exact)",
        ),
        ("x[i] = 1", "x", "`x` is an input, so it cannot be written"),
        ("h[i] = 1\nh[i] += 1\ny[i] = h[i]", "h", "`h` is not an output or a workspace"),
        ("t = y[0]\ny[i] = t", "y", "`y` is read before anything writes it"),
        ("y[i] += 1", "y[i]", "`y` has no value to update"),
        ("y[i] = y[i + 1]", "y[i + 1]", "this reads `y` at an element that is defined later"),
        ("for i in range(N):\n  y[j] = x[i]", "j", "unknown name `j`"),
        ("for k in range(N):\n  if x[k] > 0:\n    break\nif N > 1:\n  y[k] = 1", "k", "`k` is"),
        ("for k in range(N):\n  t = 1\ny[i] = t", "t", "`t` may have no value here"),
        ("for k in range(N):\n  y[k] = 1\ny[0] = k", "k", "`k` is a loop's variable, and has no value"),
        ("for k in range(N):\n  k = 1\n  y[k] = 1", "k", "`k` is a loop's variable, so it cannot be"),
        ("for k in range(N):\n  t += 1\n  y[k] = t", "t", "`t` has no value to update"),
        ("while True:\n  t = 1\ny[i] = t", "while True:", "this loop never ends"),
        ("while N > 0:\n  t = 1\n  break\ny[i] = t", "t", "`t` may have no value here"),
        ("continue\ny[i] = 1", "continue", "`continue` is outside a loop"),
        ('assert (N > 0, "empty")\ny[i] = 1', '(N > 0, "empty")', "`assert` takes no brackets"),
        ('assert N > 0, f"{N}"\ny[i] = 1', 'f"{N}"', "the message of `assert` is plain text"),
        ("def f(a):\n  return f(a)\ny[i] = f(1)", "f", "unknown function `f`"),
        ("def f(a):\n  return a + oops\ny[i] = 1", "oops", "unknown name `oops`"),
        ("def f(a):\n  b = a\ny[i] = f(1)", "def f(a):", "`f` can end without a result"),
        ("def f(a):\n  for k in range(N):\n    return k\ny[i] = f(1)", "def f(a):", "`f` can end without"),
        (
            "def f(a):\n  for k in range(N):\n    a[k] = 0\n  return 1\ny[i] = f(x)",
            "a[k]",
            "a helper cannot write",
        ),
        ("def f(a):\n  while a > oops:\n    a -= 1\n  return a\ny[i] = 1", "oops", "unknown name `oops`"),
        ("def f(a):\n  if a:\n    return 1\n  return a, a\ny[i] = f(1)", "return 1", "`f` returns different"),
        ("def f(a):\n  return a, a\ny[i] = f(1)", "f(1)", "`f` returns 2 values, and one is needed"),
        (
            "def f(a):\n  return a, a\np, q, r = f(1)\ny[i] = p",
            "p, q, r = f(1)",
            "this assigns 2 values to 3",
        ),
        (
            "def f(a):\n  assert a\n  return a\ny[i] = f(y[i + 1])",
            "y[i]",
            "this is the first definition of `y`",
        ),
        ("def f(a):\n  assert a\n  return a\ny[i] = f(rows[..., i])", "y[i]", "`y` has no `...`"),
        ("y[i] = len(rows)", "rows", "`rows` has the shape `[..., N]`, so it has no known axis 0"),
        ("def f(a)\n  return a\ny[i] = f(1)", "", "invalid syntax: expected ':'"),
    ],
)
def test_one_mistake_gives_one_message(mistakes, body, place, message):
    ((found_place, found_message),) = mistakes(HEADER, body)
    assert (found_place, found_message[: len(message)]) == (place, message)


@pytest.mark.parametrize(
    ("body", "fix"),
    [
        ("y[i] = x[n] * x[n + 1]\ny[i] += x[n]", "bind it with `for n in range(N)`, or make it a subscript"),
        ("y[i] = sum(x[k] for k in range(n)) / n", "did you mean `N`?"),
        ("y[index] = x[indx]", "did you mean `index`?"),
        ("y[i] = sinpi(x[i]) + sinpi(1)", "define it with `def`"),
        ("y[i] = sinc(x[i])", "write `sin(pi * x) / (pi * x)"),
        ("y[i] = np.arcsin(x[i]) + np.exp(x[i])", "write `asin(...)`"),
        ("for k in range(N):\n  t = 1\ny[i] = t * t", "give it a first value"),
    ],
)
def test_one_cause_gives_one_hint(refusal, body, fix):
    (diagnostic,) = refusal(HEADER, body).diagnostics
    assert diagnostic.fix.startswith(fix)


@pytest.mark.parametrize(
    ("dtype", "fix"),
    [
        ("complex32", "the complex dtypes are"),
        ("cdouble", "did you mean `complex128`"),
        ("int4", "the dtypes are"),
    ],
)
@pytest.mark.parametrize("types", ["", "types: {{T: [float32, {0}]}}\n"])
def test_a_dtype_of_another_library_is_not_taken_for_a_slip(refusal, dtype, fix, types):
    name = "T" if types else dtype
    header = f"{types.format(dtype)}inputs:\n  x: {name}[N]\noutputs:\n  y: {name}[N]"
    (diagnostic,) = refusal(header, "y[i] = x[i]").diagnostics
    assert diagnostic.fix.startswith(fix)


def doubling_helpers(count):
    helpers = [f"def f{n + 1}(a):\n  return f{n}(a) + f{n}(a)" for n in range(count)]
    return "\n".join(["def f0(a):\n  return a", *helpers, f"y[i] = f{count}(x[i])"])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        pytest.param("y[i] = " + "1 + " * 1000 + "1", "more than 1000 operands", id="long sum"),
        pytest.param("y[i] = " + "1 + " * 20_000 + "1", "too long", id="very long sum"),
        pytest.param("y[i] = " + "(" * 500 + "1" + ")" * 500, "nested more than", id="brackets"),
        pytest.param("y[i] = " + "-" * 20_000 + "1", "nested too deeply", id="signs"),
        pytest.param("y[i] = " + "i and " * 300 + "i", "too large", id="conjunction"),
        pytest.param("y[i] = " + "9" * 5000, "does not fit", id="decimal"),
        pytest.param("y[i] = 0x" + "f" * 5000, "does not fit", id="hexadecimal"),
        pytest.param("y[i] = 1\n" * 20_000, "longer than", id="long body"),
        pytest.param(doubling_helpers(30), "more than 20000 operations", id="doubling helpers"),
    ],
)
def test_limits(mistakes, body, message):
    ((_, found),) = mistakes(HEADER, body)
    assert message in found


def test_nested_comparison_chains_do_not_double(lower):
    expression = "x[i]"
    for _ in range(25):
        expression = f"(0 < {expression} < 2)"
    assert len(repr(lower(HEADER, f"y[i] = {expression}").programs[0].statements)) < 200_000
