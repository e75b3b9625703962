"""Rows for any sizes: the inputs that each op is given, and how its work is counted."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np
from numpy.random import Generator

from benchmarks.rows import LIBRARY, OWN_SPECS, Arrays, Row, Task

Shape = tuple[int, ...]

FRAMEWORKS = ("torch", "torch.compile", "jax")


def _task(path: str, **options) -> Task:
    """`family/op` is in the standard library, and a bare `op` in the benchmark's own folder."""
    return Task((LIBRARY if "/" in path else OWN_SPECS) / f"{path}.yaml", **options)


def _text(*shapes: Shape) -> str:
    return ", ".join("x".join(map(str, shape)) for shape in shapes)


def _normal(rng: Generator, *shapes: Shape) -> list[np.ndarray]:
    return [rng.standard_normal(shape, np.float32) for shape in shapes]


def _row(task: Task, shape: str, draw: Callable[[Generator], Arrays], **options) -> Row:
    return Row(task.op, shape, task, draw, **options)


def dense(path: str, *shapes: Shape, attrs: dict[str, float] | None = None, **options) -> Row:
    """An op whose inputs are all normal float32 numbers."""
    task = _task(path, attrs=attrs or {})
    return _row(task, _text(*dict.fromkeys(shapes)), lambda rng: _normal(rng, *shapes), **options)


def add(size: int) -> Row:
    return dense("arithmetic/add", (size,), (size,))


def bias_gelu(rows: int, width: int) -> Row:
    return dense("activations/bias_gelu", (rows, width), (width,))


def add_layer_norm(rows: int, width: int) -> Row:
    shapes = (rows, width), (rows, width), (width,), (width,)
    return dense("normalization/add_layer_norm", *shapes, attrs={"eps": 1e-5})


def softmax(rows: int, width: int) -> Row:
    return dense("activations/softmax", (rows, width))


def adam(*shape: int) -> Row:
    def draw(rng: Generator) -> Arrays:
        weight, m, v, grad = _normal(rng, shape, shape, shape, shape)
        # Small weights, so that a wrong step is not lost in the tolerance.
        return weight * 0.01, m, v * v + 0.01, grad

    attrs = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "step": 100}
    return _row(_task("optimizers/adam", attrs=attrs, updates=3), _text(shape), draw)


def heat_step(height: int, width: int) -> Row:
    return dense("science/heat_step", (height, width), attrs={"alpha": 0.1})


def fed_avg(clients: int, size: int) -> Row:
    def draw(rng: Generator) -> Arrays:
        return *_normal(rng, (clients, size)), rng.integers(1, 1000, clients).astype(np.float32)

    return _row(_task("federated/fed_avg"), _text((clients, size)), draw)


def _gathered_bytes(inputs: Arrays, outputs: Arrays) -> int:
    table, indices, *rest = inputs
    return indices.size * table[0].nbytes + sum(array.nbytes for array in (indices, *rest, *outputs))


def sparse_lengths_sum(rows: int, width: int, runs: int) -> Row:
    def draw(rng: Generator) -> Arrays:
        lengths = rng.integers(0, 65, runs, np.int32)
        return *_normal(rng, (rows, width)), rng.integers(0, rows, lengths.sum()), lengths

    shape = f"{rows}x{width}, {runs} runs of 0-64"
    return _row(_task("sparse/sparse_lengths_sum"), shape, draw, traffic=_gathered_bytes)


def nearest_centroid(points: int, width: int, centroids: int) -> Row:
    shapes = (points, width), (centroids, width)
    return dense("linear/nearest_centroid", *shapes, flops=3 * points * width * centroids, near_ties=1e-3)


def matmul(m: int, k: int, n: int, batch: Shape = ()) -> Row:
    return dense("linear/matmul", (*batch, m, k), (*batch, k, n), flops=2 * prod(batch) * m * k * n)


def gravity(bodies: int) -> Row:
    def draw(rng: Generator) -> Arrays:
        return *_normal(rng, (bodies, 3)), rng.random(bodies, np.float32)

    # Twenty operations for a pair is the customary count.
    return _row(_task("gravity", attrs={"softening": 0.01}), _text((bodies, 3)), draw, flops=20 * bodies**2)


def gather_rows(rows: int, width: int, count: int) -> Row:
    def draw(rng: Generator) -> Arrays:
        return *_normal(rng, (rows, width)), rng.integers(0, rows, count)

    return _row(_task("gather_rows"), f"{count} rows of {rows}x{width}", draw, traffic=_gathered_bytes)


def scatter_add_rows(rows: int, width: int, count: int) -> Row:
    def draw(rng: Generator) -> Arrays:
        table, values = _normal(rng, (rows, width), (count, width))
        return table, rng.integers(0, rows, count), values

    def traffic(inputs: Arrays, outputs: Arrays) -> int:
        _, indices, values = inputs
        return indices.nbytes + 3 * values.nbytes

    task = _task("scatter_add_rows", updates=1)
    return _row(task, f"{count} rows into {rows}x{width}", draw, traffic=traffic)


def escape_time(height: int, width: int) -> Row:
    def draw(rng: Generator) -> Arrays:
        return np.meshgrid(np.linspace(-2, 0.6, width), np.linspace(-1.2, 1.2, height))

    task = _task("science/escape_time", attrs={"limit": 100})
    return _row(task, _text((height, width)), draw, near_ties=1e-3, peers=("numba",))


def top_k(rows: int, width: int, k: int) -> Row:
    row = dense("selection/top_k", (rows, width), attrs={"k": k}, peers=("numba",))
    return replace(row, shape=f"{row.shape}, k={k}")


def _image(rng: Generator, shape: Shape) -> np.ndarray:
    """No pixel is near zero, so that one may divide by its brightness."""
    return rng.random(shape, np.float32) + 0.1


def image_pipeline(op: str, *shape: int) -> Row:
    return _row(_task(op), _text(shape), lambda rng: [_image(rng, shape)])


def unsharp_mask(height: int, width: int) -> Row:
    shape, bell = (3, height, width), np.exp(-0.5 * (np.arange(-3, 4, dtype=np.float32) / 1.5) ** 2)
    return _row(_task("unsharp_mask"), _text(shape), lambda rng: [_image(rng, shape), bell / bell.sum()])


def _attention_flops(heads: int, length: int, width: int, window: int) -> int:
    """Both products, for the keys that each query sees."""
    return 4 * heads * width * sum(min(i + 1, window) for i in range(length))


def causal_attention(heads: int, length: int, width: int) -> Row:
    shapes, flops = [(heads, length, width)] * 3, _attention_flops(heads, length, width, length)
    return dense("sequence/attention", *shapes, attrs={"causal": True}, flops=flops, peers=FRAMEWORKS)


def rope_attention(heads: int, length: int, width: int) -> Row:
    plain = causal_attention(heads, length, width)

    def draw(rng: Generator) -> Arrays:
        angles = np.outer(np.arange(length), 10_000.0 ** (-np.arange(0, width, 2) / width))
        return *plain.draw(rng), np.cos(angles).astype(np.float32), np.sin(angles).astype(np.float32)

    return replace(plain, name="rope_attention", task=_task("rope_attention"), draw=draw)


def window_attention(heads: int, length: int, width: int, window: int, cap: float) -> Row:
    shapes, flops = [(heads, length, width)] * 3, _attention_flops(heads, length, width, window)
    row = dense(
        "window_attention", *shapes, attrs={"window": window, "cap": cap}, flops=flops, peers=FRAMEWORKS
    )
    return replace(row, shape=f"{row.shape}, window={window}")


def linear_ce(tokens: int, width: int, classes: int) -> Row:
    shapes = (tokens, width), (classes, width)

    def draw(rng: Generator) -> Arrays:
        x, weight = _normal(rng, *shapes)
        label = rng.integers(0, classes, tokens)
        label[::16] = -1  # Padding, which has no loss.
        return x, weight * width**-0.5, label

    flops = 2 * tokens * width * classes
    return _row(_task("linear_ce"), _text(*shapes), draw, flops=flops, peers=("numpy", *FRAMEWORKS))


def distances(op: str, points: int, width: int) -> Row:
    return replace(dense(op, (points, width), peers=("numba",)), name=f"{op}_{width}")


def sparse_matvec(rows: int, fewest: int, most: int) -> Row:
    def draw(rng: Generator) -> Arrays:
        starts = np.cumsum([0, *rng.integers(fewest, most + 1, rows)], dtype=np.int32)
        values, x = _normal(rng, (starts[-1],), (rows,))
        return values, rng.integers(0, rows, len(values), np.int32), starts, x

    return _row(_task("sparse_matvec"), f"{rows} rows of {fewest}-{most}", draw, peers=("numba",))


def with_out(row: Row, *shape: int) -> Row:
    return replace(row, name=f"{row.name}_out", task=replace(row.task, out_shape=shape))


def in_float16(row: Row) -> Row:
    def draw(rng: Generator) -> Arrays:
        return [array.astype(np.float16) for array in row.draw(rng)]

    return replace(row, name=f"{row.name}_float16", draw=draw, tolerance=1e-2)


def transposed(row: Row) -> Row:
    """The same values, with each matrix stored column by column."""

    def draw(rng: Generator) -> Arrays:
        return [np.asfortranarray(array) for array in row.draw(rng)]

    return replace(row, name=f"{row.name}_transposed", draw=draw)
