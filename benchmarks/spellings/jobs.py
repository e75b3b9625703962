"""Each job's inputs, and its result by NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Job:
    """`shapes` are timed, and `small` ones are for tests. The inputs at `masks` are bools."""

    name: str
    reference: Callable[..., np.ndarray]
    shapes: list[Shape]
    small: list[Shape]
    masks: tuple[int, ...] = ()

    @property
    def path(self) -> Path:
        return Path(__file__).with_name(f"{self.name}.yaml")

    def draw(self, shapes: list[Shape]) -> list[np.ndarray]:
        arrays = [np.random.default_rng(n).standard_normal(s, np.float32) for n, s in enumerate(shapes)]
        return [array > -0.5 if n in self.masks else array for n, array in enumerate(arrays)]

    def check(self, result: np.ndarray, inputs: list[np.ndarray]) -> None:
        expected = self.reference(*(array.astype(float) for array in inputs))
        if result.dtype.kind == "i":  # a near-tie may fall either way
            assert np.mean(result == expected) > 0.999
        else:
            np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5 * np.abs(expected).max())


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def squared_distances(a, b):
    return (a * a).sum(axis=1)[:, None] + (b * b).sum(axis=1) - 2 * a @ b.T


def forces(p, mass):
    pull = mass * (squared_distances(p, p) + 0.01) ** -1.5
    return pull @ p - pull.sum(axis=1)[:, None] * p


def blur(x):
    padded = np.pad(x, ((2, 2), (2, 2), (0, 0)), "edge")
    return sliding_window_view(padded, (5, 5), (0, 1)).mean(axis=(3, 4))


def attention(q, k, v, co, si):
    def rotated(x):
        a, b = np.split(x, 2, axis=-1)
        return np.concatenate([a * co - b * si, b * co + a * si], axis=-1)

    score = rotated(q) @ rotated(k).mT / np.sqrt(q.shape[-1])
    return softmax(np.where(np.tri(len(co), dtype=bool), score, -np.inf)) @ v


def layer_norm(x, gain):
    return (x - x.mean(axis=1, keepdims=True)) / np.sqrt(x.var(axis=1, keepdims=True) + 1e-5) * gain


def pooling(x, mask):
    return (x * mask[..., None]).sum(axis=1) / mask.sum(axis=1, keepdims=True)


JOBS = [
    Job("softmax", softmax, [(2048, 512)], [(9, 37)]),
    Job("gram", lambda x: x @ x.T, [(768, 256)], [(45, 21)]),
    Job("forces", forces, [(2048, 3), (2048,)], [(43, 3), (43,)]),
    Job("blur", blur, [(720, 1280, 3)], [(11, 41, 3)]),
    Job("matmul", np.matmul, [(512, 384), (384, 512)], [(19, 23), (23, 41)]),
    Job("attention", attention, [(8, 512, 64)] * 3 + [(512, 32)] * 2, [(2, 29, 12)] * 3 + [(29, 6)] * 2),
    Job("layer_norm", layer_norm, [(4096, 512), (512,)], [(9, 37), (37,)]),
    Job("centre", lambda x: x - x.mean(axis=0), [(4096, 512)], [(45, 37)]),
    Job(
        "distances",
        lambda a, b: np.sqrt(squared_distances(a, b)),
        [(1024, 64), (768, 64)],
        [(19, 9), (41, 9)],
    ),
    Job(
        "nearest",
        lambda x, centres: squared_distances(x, centres).argmin(axis=1),
        [(20000, 32), (64, 32)],
        [(43, 9), (13, 9)],
    ),
    Job("variance", np.var, [(1 << 22,)], [(1001,)]),
    Job("fir", np.correlate, [(1 << 20,), (32,)], [(101,), (7,)]),
    Job("pooling", pooling, [(32, 256, 384), (32, 256)], [(3, 40, 21), (3, 40)], masks=(1,)),
    Job(
        "dense",
        lambda x, w, bias: np.maximum(x @ w.T + bias, 0),
        [(512, 384), (512, 384), (512,)],
        [(19, 23), (41, 23), (41,)],
    ),
]
