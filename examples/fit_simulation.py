"""Finds a membrane's stiffness and damping from a recording, through 1,000 steps of its simulation.

From the checkout:

    python -m examples.fit_simulation
"""

import argparse
import time
from pathlib import Path

import numpy as np

import opkiln

TRUTH = np.array([0.100, 0.090, 0.0040])  # the stiffness of each half, and the damping
GUESS = np.array([0.096, 0.095, 0.0080])
SCALE = np.array([0.001, 0.001, 0.0010])  # about how far a step of the optimiser moves each


def material(parameters, size):
    stiffness = np.repeat(parameters[:2], size // 2)[:, None] * np.ones(size)
    return stiffness.astype(np.float32), np.float32(parameters[2])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=128, help="an even number")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=100)
    options = parser.parse_args()
    size, steps = options.size, options.steps
    kernels = opkiln.load(Path(__file__).with_suffix(".yaml"), gradients=True)
    recording = kernels.record_waves(*material(TRUTH, size), steps=steps)

    parameters, mean, square = GUESS.copy(), np.zeros(3), np.zeros(3)
    start = time.perf_counter()
    for number in range(1, options.rounds + 1):
        inputs = material(parameters, size)
        error = kernels.record_waves(*inputs, steps=steps) - recording
        found = kernels.record_waves_grad(*inputs, d_heard=error, steps=steps)
        gradient = np.array([*found.d_stiffness.reshape(2, -1).sum(1), found.d_damping])
        # Adam, with a rate that falls to zero.
        mean, square = 0.8 * mean + 0.2 * gradient, 0.95 * square + 0.05 * gradient**2
        direction = mean / (1 - 0.8**number) / np.sqrt(square / (1 - 0.95**number) + 1e-30)
        parameters -= SCALE * (1 - number / options.rounds) * direction
        if number == 1 or number % 20 == 0:
            print(f"round {number:3}: loss {(error**2).sum() / 2:.2e}, parameters {parameters.round(4)}")
    milliseconds = (time.perf_counter() - start) / options.rounds * 1e3
    print(f"the truth is {TRUTH}; a simulation and its gradient took {milliseconds:.0f} ms")
    np.testing.assert_allclose(parameters, TRUTH, rtol=0.02)


if __name__ == "__main__":
    main()
