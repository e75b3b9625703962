"""Time loops: their gradients agree with differences, keep few steps, and keep their threads."""

import math

import pytest

from gradients.evaluated import assert_matches_differences, gradient_of
from opkiln.backends.cpu.schedule.pipeline import schedule
from opkiln.reference.binding import scalar
from opkiln.target.isa import AVX2

STEPS = "attrs: {steps: {type: int}}\nworkspaces: {new: 'T[N]'}"
START = "y[i] = x[i]\n"
LOOPS = {
    "periodic": "for t in range(steps):\n    y[i] = y[i] + 0.1 * a[i] * sin(y[(i + 1) % N])",
    "clamped": "for t in range(steps):\n    y[i] = tanh(a[i] * y[max(i - 1, 0)] + y[min(i + 1, N - 1)])",
    "interior": """
for t in range(2 * steps, 0, -2):
    rate = 0.1 + 0.01 * t
    for i in range(1, N - 1):
        new[i] = y[i] + rate * a[i] * y[i - 1] * y[i + 1]
    for i in range(1, N - 1):
        y[i] = sin(new[i])""",
    "layer": "for t in range(steps):\n    y[i] = tanh(sum(y[k] * a[(i + k) % N] for k in range(N)))",
    "trajectories": """
for n in range(N):
    angle, speed = x[n], 0.0
    for t in range(steps):
        speed -= 0.1 * a[n] * sin(angle)
        angle += 0.1 * speed
    y[n] = angle""",
    "pairs": """
for t in range(steps):
    for i in range(N):
        pull, push = 0.0, 0.0
        for j in range(N):
            pull += a[j] * sin(y[j] - y[i])
            push += cos(y[j] - y[i])
        new[i] = 0.1 * pull * push
    for i in range(N):
        y[i] += new[i] / N**2""",
}


@pytest.fixture(params=LOOPS)
def simulation(request, op):
    return op(START + LOOPS[request.param].strip(), "x: T[N]; a: T[N]", more=STEPS)


def test_it_agrees_with_differences(simulation):
    assert_matches_differences(simulation)


def test_memory_grows_with_the_root_of_the_steps(simulation):
    tensors = gradient_of(simulation).programs[0].tensors.values()

    def elements(steps):
        return sum(math.prod(scalar(n, {"N": 100, "steps": steps}) for n in each.shape) for each in tensors)

    assert elements(100) < elements(10_000) < 11 * elements(100)


def test_every_long_nest_has_threads(simulation):
    plan = schedule(gradient_of(simulation).programs[0], AVX2).plans[0]
    plans = [callee.plans[0] for callee in plan.callees] or [plan]
    assert all(nest.grid for each in plans for nest in each.nests if "N" in str(nest.work))


def test_a_loop_that_changes_one_element_a_step_copies_no_whole_state(op):
    sample = op(
        START + "for t in range(steps):\n    y[(3 * t) % N] *= a[t % N]", "x: T[N]; a: T[N]", more=STEPS
    )
    assert max(len(each.shape) for each in gradient_of(sample).programs[0].tensors.values()) == 1
    assert_matches_differences(sample)
