"""Runs ops of the standard library beside NumPy, and prints their error and speed.

From the checkout:

    opkiln build specs -o generated
    python -m examples.demo
"""

import math
import sys
import timeit
from functools import partial
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Column, Table

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # where generated/ is

import generated

TOLERANCE = 1e-5


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def add_layer_norm(x, residual, gamma, beta):
    h = x + residual
    return (h - h.mean(axis=-1, keepdims=True)) / np.sqrt(h.var(axis=-1, keepdims=True) + 1e-5) * gamma + beta


def heat_step(u):
    centre = u[1:-1, 1:-1]
    return centre + 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)


def sparse_lengths_sum(table, indices, lengths):
    """`reduceat` needs runs that are not empty."""
    return np.add.reduceat(table[indices], np.cumsum(lengths) - lengths)


def nearest_centroid(points, centroids):
    return ((centroids**2).sum(axis=1) - 2 * points @ centroids.T).argmin(axis=1)


def workloads():
    """The op, what it runs on, the same work in NumPy, and the inputs."""
    random = np.random.default_rng(0)

    def normal(*shape):
        return random.standard_normal(shape, dtype=np.float32)

    yield "add", "16 elements", np.add, (normal(16), normal(16))
    yield "softmax", "4096 x 1024", softmax, (normal(4096, 1024),)
    rows = (normal(4096, 1024), normal(4096, 1024), normal(1024), normal(1024))
    yield "add_layer_norm", "4096 x 1024", add_layer_norm, rows
    yield "heat_step", "2048 x 2048", heat_step, (normal(2048, 2048),)
    lengths = random.integers(1, 65, 4096, dtype=np.int32)
    lookups = (normal(200_000, 64), random.integers(0, 200_000, lengths.sum()), lengths)
    yield "sparse_lengths_sum", "4096 runs", sparse_lengths_sum, lookups
    yield "nearest_centroid", "20000 x 16, 64", nearest_centroid, (normal(20_000, 16), normal(64, 16))
    yield "matmul", "1024 cubed", np.matmul, (normal(1024, 1024), normal(1024, 1024))


def error_of(result, reference, inputs):
    """Against NumPy in float64: the largest error over the largest value, or the share of wrong labels."""
    exact = reference(*(x.astype(np.float64) if x.dtype.kind == "f" else x for x in inputs))
    if result.dtype.kind != "f":
        return np.mean(result != exact)
    return np.abs(result - exact).max() / np.abs(exact).max()


def seconds_per_call(function, inputs):
    call = partial(function, *inputs)
    calls = math.ceil(0.03 / min(timeit.repeat(call, number=1, repeat=3)))
    return min(timeit.repeat(call, number=calls, repeat=7)) / calls


def duration(seconds):
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-4 else f"{seconds * 1e6:.2f} µs"


def main():
    figures = (Column(title, justify="right") for title in ("error", "opkiln", "NumPy", "speed-up"))
    table = Table("op (float32)", "size", *figures, box=None, pad_edge=False)
    wrong = []
    for name, size, reference, inputs in workloads():
        op = getattr(generated, name)
        ours, theirs = seconds_per_call(op, inputs), seconds_per_call(reference, inputs)
        error = error_of(op(*inputs), reference, inputs)
        table.add_row(name, size, f"{error:.1e}", duration(ours), duration(theirs), f"{theirs / ours:.1f}x")
        if not error <= TOLERANCE:
            wrong.append(name)
    Console().print(table)
    if wrong:
        sys.exit(f"The error is over {TOLERANCE} in {', '.join(wrong)}.")


if __name__ == "__main__":
    main()
