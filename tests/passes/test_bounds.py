"""Which subscripts are proved inside their tensors."""

import pytest


@pytest.mark.parametrize(
    "value",
    [
        "x[N - 1 - i]",
        "x[(i + 1) % N]",
        "x[min(i + 1, N - 1)] + x[max(i - 1, 0)]",
        "x[i - 1] if i > 0 else 0",
        "0 if i == 0 else x[i - 1]",
        "x[i // 2]",
        "sum(x[k] for k in range(i))",
        "sum(x[i + k - 2] for k in range(5) if 0 <= i + k - 2 < N)",
    ],
)
def test_provable_subscripts_are_not_tested(after, value):
    assert "check(" not in after("lower", "x[N] -> y[N]", f"y[i] = {value}")


@pytest.mark.parametrize(
    "value",
    [
        "x[i + 1]",
        "x[i - 1] if i >= 0 else 0",
        "x[min(i + 1, N)]",
        "x[2 * i]",
        "x[i % (N + 1) + 1]",
        "x[i * i]",
    ],
)
def test_subscripts_that_can_leave_the_tensor_are_tested(after, value):
    assert "check(" in after("lower", "x[N] -> y[N]", f"y[i] = {value}")


COUNTING = """
    for k in range(N):
        j = {start}
        while {condition}:
            {before}
            y[k] += x[j - 1]
            {after}
"""


@pytest.mark.parametrize(
    ("start", "condition", "first", "last", "is_tested"),
    [
        ("k", "j > 0", "pass", "j -= 1", False),
        ("k", "j < N", "j += 1", "pass", False),
        ("k", "j >= 0", "pass", "j -= 1", True),
        ("k", "j > 0", "j -= 1", "pass", True),
        ("k", "j > 0", "pass", "j += 1", True),
        ("k + 2", "j > 0", "pass", "j -= 1", True),
        ("k", "j > 0", "pass", "j = int64(y[k])", True),
        ("k", "j > 0", "if x[k] > 0: j -= 1", "j -= 1", True),
        ("k", "j > 0", "for m in range(k): j += 1", "j -= 1", True),
    ],
)
def test_a_counter_is_followed_through_its_loop(after, start, condition, first, last, is_tested):
    body = COUNTING.format(start=start, condition=condition, before=first, after=last)
    assert ("check(" in after("lower", "x[N] -> y[N]", body)) is is_tested
