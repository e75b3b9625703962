import operator
import random

from opkiln.onnx.sizes import Size, at_most, evaluate, maximum, minimum

A, B = Size.named("A"), Size.named("B")


def test_names_cancel():
    assert A * B * 384 // (B * 12 * A) == 32
    assert (A + 3) - A == 3
    assert (4 * A + 6) // 2 == 2 * A + 3
    assert (A * B) % B == 0
    assert minimum(A + 1, A) == A


def test_equal_sizes_have_one_form():
    assert (A + 1) * B * 32 // ((A + 1) * B * 8) == 4
    assert ((A + 1) // 2 + 1) // 2 == (A - 1) // 4 + 1
    assert 4 * A * B // (16 * B) == A // 4
    assert minimum(A // 2, A) == A // 2
    assert maximum(A - 2 * (A // 2), 1) == 1


def test_what_is_known_of_sizes():
    assert at_most(0, A * A * B) and not at_most(0, A * A - B)
    assert at_most(minimum(A, B), A) and at_most(A % 4, 3)
    assert at_most(0, minimum(A, 512) - 1, least=1) and not at_most(0, -(A % 4), least=100)


def test_the_greatest_integer_does_not_wrap_a_comparison():
    assert evaluate(str(minimum(A - 100, 2**63 - 1)), {"A": 103}) == 3
    assert not at_most(2**63 - 1, A - 100)


def test_a_size_prints_as_python_would_work_it_out():
    draw = random.Random(0)
    operations = [(f, f) for f in (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod)]
    operations += [(minimum, min), (maximum, max)]

    def expression(depth, values):
        if depth == 0:
            leaf = draw.choice(["A", "B", draw.randint(-4, 6)])
            return (Size.named(leaf), values[leaf]) if leaf in values else (leaf, leaf)
        symbolic, plain = draw.choice(operations)
        (left, a), (right, b) = (expression(draw.randrange(depth), values) for _ in range(2))
        if b == 0 and plain in (operator.floordiv, operator.mod):
            return left, a
        return symbolic(left, right), plain(a, b)

    for _ in range(1500):
        values = {"A": draw.randrange(9), "B": draw.randrange(9)}
        size, expected = expression(4, values)
        assert eval(str(size), dict(values)) == evaluate(str(size), values) == expected, size
        assert expected >= 0 or not at_most(0, size), size
