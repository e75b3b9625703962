"""The evaluator on the language's corner cases."""

import numpy as np
import pytest

INT_MIN = -(2**31)
nan, inf = np.nan, np.inf


def vector(dtype, *values):
    return f"{dtype}[N]", np.array(values, dtype)


@pytest.mark.parametrize(
    ("text", "a", "b", "expected"),
    [
        ("a[i] // b[i]", [-7, 7, INT_MIN], [2, 0, -1], [-4, 0, INT_MIN]),
        ("a[i] % b[i]", [-7, 7, INT_MIN], [2, 0, -1], [1, 0, 0]),
        ("fmod(a[i], b[i])", [-7, 7, INT_MIN], [2, 0, -1], [-1, 0, 0]),
        ("a[i] ** b[i]", [2, 1, -1, -1, 0, 2], [-1, -3, -3, -2, 0, 31], [0, 1, -1, 1, 1, INT_MIN]),
        ("a[i] << b[i]", [1, 1, 1], [31, 32, -1], [INT_MIN, 0, 0]),
        ("a[i] >> b[i]", [-8, -8, 8], [1, 40, 40], [-4, -1, 0]),
        ("uint8(a[i]) + uint8(b[i])", [128, 200], [128, 100], [256, 300]),
        ("uint8(uint8(a[i]) + uint8(b[i]))", [128, 200], [128, 100], [0, 44]),
    ],
)
def test_integers(run, text, a, b, expected):
    y = run(f"y[i] = {text}", "int32[N]", a=vector("int32", *a), b=vector("int32", *b))
    assert y.value.tolist() == expected
    assert not y.error.any()


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [
        ("int8", [2, -2, 127, -128, 0]),
        ("uint8", [2, 0, 255, 0, 0]),
        ("int64", [2, -2, 2**63 - 1, -(2**63), 0]),
        ("uint64", [2, 0, 2**64 - 1, 0, 0]),
    ],
)
def test_floats_truncate_and_saturate(run, dtype, expected):
    y = run("y[i] = x[i]", f"{dtype}[N]", x=vector("float32", 2.9, -2.9, 1e30, -inf, nan))
    assert y.value.tolist() == expected


def test_casts_round(run):
    y = run("y[i] = float32(float16(x[i]))", "float32[N]", x=vector("float32", 2049, 2051, 1e5))
    assert y.value.tolist() == [2048, 2052, inf]
    assert not y.error.any()


def test_float32_overflows(run):
    y = run("y[i] = 1 / (x[i] * x[i]) * 1e30", "float32[N]", x=vector("float32", 1e20))
    assert y.value.tolist() == [0]


@pytest.mark.parametrize(
    ("reducer", "dtype", "values", "expected"),
    [
        ("max", "float32", [], -inf),
        ("min", "int8", [], 127),
        ("prod", "float32", [], 1),
        ("argmax", "float32", [], -1),
        ("argmax", "float32", [-inf, -inf], 0),
        ("argmax", "float32", [1, 3, 3], 1),
        ("argmin", "float32", [1, nan, 0, nan], 1),
        ("max", "float32", [1, nan, 2], nan),
        ("sum", "int8", [127] * 3, 381),
    ],
)
def test_reductions(run, reducer, dtype, values, expected):
    y = run(f"y[()] = {reducer}(x[k] for k in range(N))", "float64[]", x=vector(dtype, *values))
    np.testing.assert_equal(y.value, expected)
    assert y.error == 0


def test_random_is_philox(run):
    # Philox4x32-10 of a zero counter and key starts with the word 0x6627e8d5.
    y = run("y[i] = random(x[i], i)", "float32[N]", x=vector("int64", 0, 0))
    assert y.value[0] == (0x6627E8D5 >> 8) / 2**24 != y.value[1]


def test_what_is_not_taken_reads_nothing(run):
    x, at = vector("float32", 1, 2, 4), vector("int64", 2, -1, 3)
    y = run("y[i] = x[at[i]] if 0 <= at[i] < N else 9", "float32[N]", x=x, at=at)
    assert y.value.tolist() == [4, 9, 9]
    y = run("y[()] = sum(x[at[k]] for k in range(N) if at[k] >= 0 and at[k] < N)", "float32[]", x=x, at=at)
    assert y.value == 4
    y = run("for k in range(N):\n  if 0 <= at[k] < N:\n    y[at[at[k]] - 3] += 1", "int32[N]", at=at)
    assert y.value.tolist() == [1, 0, 0]


@pytest.mark.parametrize("bad", [-1, 2])
@pytest.mark.parametrize("body", ["y[i] = at[at[i]]", "for k in range(N):\n  y[at[k]] = 1"])
def test_subscripts_are_checked(run, body, bad):
    with pytest.raises(IndexError, match=f"index {bad} "):
        run(body, "int64[N]", at=vector("int64", 0, bad))


def test_a_recurrence_reads_only_earlier_elements(run):
    body = "y[i] = y[at[i]] + 1 if i > 0 else 5"
    assert run(body, "int64[N]", at=vector("int64", 0, 0, 1)).value.tolist() == [5, 6, 7]
    with pytest.raises(IndexError, match="earlier"):
        run(body, "int64[N]", at=vector("int64", 0, 1, 1))


def test_a_recurrence_in_two_dimensions(run):
    x = np.arange(24).reshape(2, 3, 4) % 5
    body = """
        y[..., i, j] = (
            x[..., i, j] + (y[..., i - 1, j] if i > 0 else 0) + (y[..., i, j - 1] if j > 0 else 0)
            - (y[..., i - 1, j - 1] if i > 0 and j > 0 else 0)
        )
    """
    y = run(body, "int64[..., H, W]", x=("int64[..., H, W]", x))
    assert y.value.tolist() == x.cumsum(1).cumsum(2).tolist()


def test_loops_keep_their_order(run):
    x = np.random.default_rng(0).integers(0, 50, (3, 11))
    body = """
        y[r, i] = x[r, i]
        for r in range(R):
            for i in range(1, N):
                for j in range(i, 0, -1):
                    if y[r, j - 1] <= y[r, j]:
                        break
                    y[r, j - 1], y[r, j] = y[r, j], y[r, j - 1]
    """
    assert run(body, "int64[R, N]", x=("int64[R, N]", x)).value.tolist() == np.sort(x).tolist()

    body = "for k in range(N):\n  y[at[k]] = 10 * y[at[k]] + k"
    assert run(body, "int64[2]", at=vector("int64", 1, 0, 1, 1, 0)).value.tolist() == [14, 23]

    body = "last = 0\nfor k in range(N):\n  if at[k] > 0:\n    last = at[k]\n  y[k] = last"
    assert run(body, "int64[N]", at=vector("int64", 0, 4, 0, 7, 0)).value.tolist() == [0, 4, 4, 7, 7]


def test_a_zero_step_is_refused(run):
    with pytest.raises(ValueError, match="step"):
        run("y[i] = sum(k for k in range(0, 4, x[i]))", "int64[N]", x=vector("int64", 1, 0))


def test_at_most_sizes(run):
    body = "Kept = x[0]\ny[i] = x[i]"
    dims = "dims:\n  Kept: {at_most: N}"
    assert run(body, "int64[Kept]", dims, x=vector("int64", 2, 8, 9)).value.tolist() == [2, 8]
    with pytest.raises(ValueError, match="Kept"):
        run(body, "int64[Kept]", dims, x=vector("int64", 4, 8, 9))


def test_sizes_are_solved(run):
    y = run("y[i] = x[2 * i + 1]", "int64[S]", x=("int64[2 * S + 1]", np.arange(5)))
    assert y.value.tolist() == [1, 3]
    with pytest.raises(ValueError, match="length 4"):
        run("y[i] = x[2 * i + 1]", "int64[S]", x=("int64[2 * S + 1]", np.arange(4)))


def test_the_bound_follows_the_terms_and_not_the_result(run):
    y = run("y[()] = sum(x[k] for k in range(N))", "float32[]", x=vector("float32", 1e6, 0.3, -1e6))
    assert abs(np.float32(1e6) + np.float32(0.3) - np.float32(1e6) - y.value) <= y.error < 1


def test_only_near_ties_are_left_open(run):
    x = "float32[R, N]", np.array([[1, 5, 2], [5, 1, np.nextafter(np.float32(5), 9)]], np.float32)
    y = run("y[r] = argmax(x[r, k] * 0.1 for k in range(N))", "int64[R]", x=x)
    assert (y.value.tolist(), y.error.tolist()) == ([1, 2], [0, 2])

    y = run("y[i] = floor(x[i] * 0.1)", "int32[N]", x=vector("float32", 30, 35))
    assert y.error.tolist() == [1, 0]

    y = run("y[i] = floor(x[i] / 2)", "int32[N]", x=vector("float32", 30, 35))
    assert y.error.tolist() == [0, 0]


def test_a_near_tie_in_a_loop_spoils_only_its_own_iteration(run):
    body = "for i in range(N):\n  if x[i] * 0.1 > 3:\n    y[i] = 1"
    y = run(body, "int32[N]", x=vector("float32", 20, 30, 40))
    assert y.error.tolist() == [0, inf, 0]
    assert y.value[[0, 2]].tolist() == [0, 1]
