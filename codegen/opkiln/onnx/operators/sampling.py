"""Random numbers. They depend on the graph's attr `seed`, and each node has a stream of its own."""

import struct
from collections.abc import Sequence

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import ELEMENT_TYPES, SEED, Tensor, dtype_of
from opkiln.onnx.operators.registry import maps
from opkiln.onnx.sizes import Dim, Size, product
from opkiln.spec.dtypes import DType

_STREAM_BITS = 44  # of a counter, for the place in a tensor


def _drawn(g: Builder, function: str, shape: Sequence[Dim], dtype: DType, seed: float | None) -> Tensor:
    """In float32 or float64. A node's own `seed` is mixed into the call's."""
    dtype = dtype.computed_as if dtype.is_float else DType.FLOAT32
    g.draft.random_streams += 1
    (salt,) = struct.unpack("I", struct.pack("f", seed or 0.0))
    attrs = {"seed": Size.named(SEED), "salt": salt << 31, "first": g.draft.random_streams << _STREAM_BITS}
    (flat,) = g.generate(
        function,
        "Random numbers, which depend on the attrs alone.",
        {},
        {"y": (dtype, "count")},
        f"y[i] = {function}(seed ^ salt, first + i, {dtype})",
        attrs={**attrs, "count": product(shape)},
    )
    return g.reshape(flat, shape)


@maps("RandomUniform")
def uniform(
    g: Builder, *, shape: Sequence[Dim], dtype: int, low: float, high: float, seed: float | None = None
) -> Tensor:
    x = _drawn(g, "random", shape, dtype_of(dtype), seed)
    return g.map("stretch", "low + (high - low) * x", {"x": x}, dtype_of(dtype), {"low": low, "high": high})


@maps("RandomNormal")
def normal(
    g: Builder, *, shape: Sequence[Dim], dtype: int, mean: float, scale: float, seed: float | None = None
) -> Tensor:
    x = _drawn(g, "random_normal", shape, dtype_of(dtype), seed)
    return g.map("spread", "mean + scale * x", {"x": x}, dtype_of(dtype), {"mean": mean, "scale": scale})


@maps("RandomUniformLike")
def uniform_like(
    g: Builder, x: Tensor, *, low: float, high: float, dtype: int = 0, seed: float | None = None
) -> Tensor:
    return uniform(g, shape=x.shape, dtype=dtype or ELEMENT_TYPES[x.dtype], low=low, high=high, seed=seed)


@maps("RandomNormalLike")
def normal_like(
    g: Builder, x: Tensor, *, mean: float, scale: float, dtype: int = 0, seed: float | None = None
) -> Tensor:
    return normal(g, shape=x.shape, dtype=dtype or ELEMENT_TYPES[x.dtype], mean=mean, scale=scale, seed=seed)


# Its function body gives 1 with the opposite probability.
@maps("Bernoulli")
def bernoulli(g: Builder, p: Tensor, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    inputs = {"p": p, "x": _drawn(g, "random", p.shape, p.dtype, seed)}
    return g.map("bernoulli", "x < p", inputs, dtype_of(dtype) if dtype else p.dtype)


@maps("Multinomial")
def multinomial(
    g: Builder, logits: Tensor, *, dtype: int, sample_size: int, seed: float | None = None
) -> Tensor:
    body = """
        top[b] = max(x[b, c] for c in range(C))
        upto[b, c] = exp(float64(x[b, c]) - top[b]) + (upto[b, c - 1] if c > 0 else 0)
        y[b, s] = sum(upto[b, c] <= share[b, s] * upto[b, C - 1] for c in range(C - 1))
    """
    shares = _drawn(g, "random", (logits.shape[0], sample_size), DType.FLOAT64, seed)
    return g.generate(
        "multinomial",
        "The class at each share of a row's cumulative probability.",
        {"x": (logits, "B, C"), "share": (shares, "B, S")},
        {"y": (dtype_of(dtype), "B, S")},
        body,
        workspaces={"top": (DType.FLOAT64, "B"), "upto": (DType.FLOAT64, "B, C")},
        requires=["C > 0"],
    )[0]
