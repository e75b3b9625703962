"""Grows a Gray-Scott pattern in one call, and saves a picture of it.

From the checkout, with Pillow installed:

    python -m examples.reaction_diffusion pattern.png
"""

import argparse
import time
from pathlib import Path

import numpy as np
from PIL import Image

import opkiln

FEED, KILL = 0.037, 0.06
CHECKED_STEPS = 50


def seeded(size):
    """Some patches of `v`, and a trace of it everywhere else."""
    patches = np.random.default_rng(0).random((size // 8 + 1,) * 2) < 0.03
    v = np.kron(patches, np.ones((8, 8)))[:size, :size] * 0.3 + 1e-3
    return (1 - 2 * v).astype(np.float32), v.astype(np.float32)


def with_numpy(u, v, steps):
    def laplacian(c):
        return sum(np.roll(c, shift, axis) for shift in (-1, 1) for axis in (0, 1)) - 4 * c

    for _ in range(steps):
        reaction = u * v**2
        u = u + 0.2 * laplacian(u) - reaction + FEED * (1 - u)
        v = v + 0.1 * laplacian(v) + reaction - (FEED + KILL) * v
    return u, v


def timed(simulate, size, steps):
    """The final `v`, and the microseconds that a step took."""
    u, v = seeded(size)
    start = time.perf_counter()
    _, v = simulate(u, v, steps=steps)
    return v, (time.perf_counter() - start) / steps * 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("picture", nargs="?", default="pattern.png")
    parser.add_argument("--size", type=int, default=384)
    parser.add_argument("--steps", type=int, default=6000)
    options = parser.parse_args()
    gray_scott = opkiln.load(Path(__file__).with_suffix(".yaml")).gray_scott

    expected, numpy_time = timed(with_numpy, options.size, CHECKED_STEPS)
    np.testing.assert_allclose(timed(gray_scott, options.size, CHECKED_STEPS)[0], expected, atol=1e-5)
    v, own_time = timed(gray_scott, options.size, options.steps)
    Image.fromarray((255 * v / v.max()).astype(np.uint8)).save(options.picture)
    print(f"a step takes {own_time:.0f} µs, and {numpy_time:.0f} µs in NumPy; saved {options.picture}")


if __name__ == "__main__":
    main()
