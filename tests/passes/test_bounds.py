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
