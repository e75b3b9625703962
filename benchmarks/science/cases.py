"""Each kernel's inputs, and when two results of it agree."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.random import Generator

from benchmarks.rows import Arrays


@dataclass(frozen=True)
class Case:
    name: str
    size: int
    draw: Callable[[Generator, int], Arrays]
    attrs: Mapping[str, float] = field(default_factory=dict)
    updates: int = 0  # How many of the leading inputs are written in place.
    tolerance: float = 1e-9  # A share of the largest expected value.
    small_size: int = 37
    wrap: Callable[[Callable], Callable] = lambda op: op  # What a caller must put around opkiln's op.

    @property
    def spec(self) -> Path:
        return Path(__file__).with_name("specs") / f"{self.name}.yaml"

    def inputs(self, small: bool) -> Arrays:
        return self.draw(np.random.default_rng(0), self.small_size if small else self.size)

    def disagreement(self, results: Arrays, expected: Arrays) -> str | None:
        """How the results differ from those expected by more than the tolerance, if they do."""
        shapes, wanted_shapes = ([array.shape for array in arrays] for arrays in (results, expected))
        if shapes != wanted_shapes:
            return f"shapes {shapes}, not {wanted_shapes}"
        for got, wanted in zip(results, expected, strict=True):
            error = np.abs(np.subtract(got, wanted, dtype=np.result_type(got, wanted, float))).max()
            if not error <= self.tolerance * np.abs(wanted).max():
                return f"off by {error:.3g}"
        return None


def _positive_definite(rng: Generator, n: int) -> Arrays:
    a = rng.random((n, n))
    return [a + a.T + 2 * n * np.eye(n)]


def _sparse_system(rng: Generator, n: int) -> Arrays:
    indptr = np.concatenate([[0], np.cumsum(rng.poisson(12, n))]).astype(np.int32)
    return indptr, rng.integers(0, n, indptr[-1], np.int32), rng.random(indptr[-1]), rng.random(n)


def _markov_chain(rng: Generator, n: int) -> Arrays:
    move = rng.random((n, n)) + 1000 * np.eye(n)
    return rng.random((128, n)), move / move.sum(axis=1, keepdims=True)


def _complex_as_pairs(op: Callable) -> Callable:
    return lambda x: op(x[..., None].view(np.float64)).view(np.complex128)[..., 0]


_CASES = (
    # Stencils
    Case("jacobi_2d", 350, lambda r, n: [*r.random((2, n, n))], {"steps": 40}, updates=2),
    Case("seidel_2d", 300, lambda r, n: [r.random((n, n))], {"steps": 10}, updates=1),
    Case("hdiff", 128, lambda r, n: [r.random((n + 4, n + 4, 80)), r.random((n, n, 80))]),
    Case("thomas", 100, lambda r, n: [r.random((n, n, 80)) + offset for offset in (0, 3, 0, 0)]),
    Case(
        "cavity_flow",
        101,
        lambda r, n: [*np.zeros((3, n, n))],
        {"steps": 25, "sweeps": 30, "dt": 0.0005, "h": 0.02},
        updates=3,
    ),
    Case("life", 2200, lambda r, n: [r.integers(0, 2, (n, n), np.uint8)], tolerance=0),
    # Linear algebra
    Case("cholesky", 600, _positive_definite),
    Case("lu", 500, _positive_definite, updates=1),
    Case("trmm", 400, lambda r, n: [r.random((n, n)), r.random((n, n + 50))]),
    Case("gemver", 2000, lambda r, n: [r.random((n, n)), *r.random((6, n))], updates=1),
    Case("atax", 2500, lambda r, n: [r.random((n, n + 500)), r.random(n + 500)]),
    Case("covariance", 500, lambda r, n: [r.random((n + 300, n))]),
    # Sparse data and dynamic programming
    Case("spmv", 200_000, _sparse_system),
    Case("dtw", 1500, lambda r, n: [*r.standard_normal((2, n)).cumsum(axis=1)]),
    # Simulation
    Case(
        "mandelbrot",
        400,
        lambda r, n: [np.linspace(-1.99, 0.6, n + 100), np.linspace(-1.2, 1.2, n)],
        {"limit": 100},
        tolerance=0.02,
    ),
    Case(
        "nbody", 400, lambda r, n: [*r.standard_normal((2, n, 3)), r.random(n) / n], {"steps": 5}, updates=2
    ),
    # The generators differ, so the prices agree only to sampling error, which is about 1%.
    Case("monte_carlo", 0, lambda r, n: [], {"paths": 20_000, "steps": 50}, tolerance=0.05),
    Case("markov", 300, _markov_chain, {"steps": 10}, updates=1),
    # Signals, tables and bits
    Case("azimint", 2_000_000, lambda r, n: [*r.random((2, n))], {"bins": 1000}, small_size=50_001),
    Case("crc16", 400_000, lambda r, n: [r.integers(0, 256, n, np.uint8)], tolerance=0),
    Case("rolling_median", 60_000, lambda r, n: [r.random(n)], {"width": 15}),
    Case("fft", 500, lambda r, n: [r.random((n, 1024)) + 1j * r.random((n, 1024))], wrap=_complex_as_pairs),
)
CASES = {case.name: case for case in _CASES}
