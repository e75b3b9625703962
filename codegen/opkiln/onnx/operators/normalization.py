"""Normalisations."""

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Tensor, dtype_of
from opkiln.onnx.errors import Unsupported
from opkiln.onnx.library import takes
from opkiln.onnx.operators.axes import Axes, axis_of, chosen
from opkiln.onnx.operators.reductions import reduced
from opkiln.onnx.operators.registry import maps
from opkiln.onnx.sizes import product


def _per_channel(g: Builder, vector: Tensor, x: Tensor) -> Tensor:
    return g.reshape(vector, (*vector.shape, *[1] * (x.rank - 2)))


@maps("BatchNormalization", since=7, widens=True)
def batch_norm(
    g: Builder,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
) -> list[Tensor]:
    if not spatial or (g.output_count > 1 and not training_mode):
        raise Unsupported("spatial=0 and the training outputs of opsets before 14 are not supported")
    running = []
    if training_mode:
        axes = [0, *range(2, x.rank)]
        batch_mean = reduced(g, "mean", x, axes)
        squares = g.map("squared_difference", "(a - b) ** 2", {"a": x, "b": _per_channel(g, batch_mean, x)})
        batch_variance = reduced(g, "mean", squares, axes)
        for old, new in ((mean, batch_mean), (variance, batch_variance)):
            formula = "old * momentum + new * (1 - momentum)"
            running.append(
                g.map("moving_average", formula, {"old": old, "new": new}, attrs={"momentum": momentum})
            )
        mean, variance = batch_mean, batch_variance

    vectors = {"mean": mean, "variance": variance, "gamma": gamma, "beta": beta}
    if x.rank == 4 and takes("batch_norm", x.dtype) and all(v.dtype is x.dtype for v in vectors.values()):
        return [g.library("batch_norm", {"eps": epsilon}, x=x, **vectors), *running]
    inputs = {"x": x} | {port: _per_channel(g, vector, x) for port, vector in vectors.items()}
    formula = "(x - mean) * (gamma * rsqrt(variance + eps)) + beta"
    return [g.map("batch_norm", formula, inputs, attrs={"eps": epsilon}), *running]


def _standardized(g: Builder, rows: Tensor, epsilon: float) -> list[Tensor]:
    """Each row with mean 0 and variance 1, then the means and the factors that made it so."""
    body = """
        mean[...] = sum(x[..., d] for d in range(D)) / D
        scale[...] = rsqrt(sum((x[..., d] - mean[...]) ** 2 for d in range(D)) / D + eps)
        y[..., d] = (x[..., d] - mean[...]) * scale[...]
    """
    dtype = rows.dtype.computed_as
    results = {"y": (dtype, "..., D"), "mean": (dtype, "..."), "scale": (dtype, "...")}
    doc = "Gives each row mean 0 and variance 1."
    return g.generate("standardize", doc, {"x": (rows, "..., D")}, results, body, attrs={"eps": epsilon})


def _normalized_rows(g: Builder, x: Tensor, rows: Tensor, epsilon: float) -> Tensor:
    return g.reshape(g.library("layer_norm", {"eps": epsilon}, x=rows), x.shape)


def _scaled_channels(g: Builder, x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
    inputs = {"x": x, "gamma": _per_channel(g, gamma, x), "beta": _per_channel(g, beta, x)}
    return g.map("scale_and_shift", "x * gamma + beta", inputs)


@maps("LayerNormalization")
def layer_norm(
    g: Builder,
    x: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> list[Tensor]:
    axis = axis_of(axis, x.rank)
    length = product(x.shape[axis:])
    rows = g.reshape(x, (*x.shape[:axis], length))
    if g.output_count == 1 and all(each.shape == x.shape[axis:] for each in (gamma, beta) if each):
        gamma, beta = g.reshape(gamma, [length]), beta and g.reshape(beta, [length])
        return [g.reshape(g.library("layer_norm", {"eps": epsilon}, x=rows, gamma=gamma, beta=beta), x.shape)]
    y, *statistics = _standardized(g, rows, epsilon)
    inputs = {"x": g.reshape(y, x.shape), "gamma": gamma} | ({"beta": beta} if beta else {})
    y = g.map("scale_and_shift", "x * gamma" + " + beta" * bool(beta), inputs, x.dtype)
    kept = (*x.shape[:axis], *[1] * (x.rank - axis))
    statistics = [g.reshape(g.cast(each, dtype_of(stash_type)), kept) for each in statistics]
    return [y, *statistics]


@maps("RMSNormalization")
def rms_norm(
    g: Builder, x: Tensor, gamma: Tensor, *, axis: int, epsilon: float, stash_type: int
) -> Tensor | None:
    axis = axis_of(axis, x.rank)
    if gamma.shape != x.shape[axis:] or gamma.dtype is not x.dtype or dtype_of(stash_type).bits > 32:
        return None
    length = product(gamma.shape)
    rows = g.reshape(x, (*x.shape[:axis], length))
    return g.reshape(
        g.library("rms_norm", {"eps": epsilon}, x=rows, gamma=g.reshape(gamma, [length])), x.shape
    )


@maps("InstanceNormalization", since=6, widens=True)
def instance_norm(g: Builder, x: Tensor, gamma: Tensor, beta: Tensor, *, epsilon: float) -> Tensor:
    rows = g.reshape(x, (*x.shape[:2], product(x.shape[2:])))
    return _scaled_channels(g, _normalized_rows(g, x, rows, epsilon), gamma, beta)


@maps("GroupNormalization", since=21, widens=True)
def group_norm(
    g: Builder, x: Tensor, gamma: Tensor, beta: Tensor, *, epsilon: float, num_groups: int, stash_type: int
) -> Tensor | None:
    if dtype_of(stash_type).bits > 32:
        return None
    rows = g.reshape(x, (x.shape[0], num_groups, x.shape[1] // num_groups * product(x.shape[2:])))
    return _scaled_channels(g, _normalized_rows(g, x, rows, epsilon), gamma, beta)


@maps("LpNormalization")
def unit_norm(g: Builder, x: Tensor, *, axis: int, p: int) -> Tensor:
    kind = chosen("p", p, {1: "l1", 2: "l2"})
    norm = reduced(g, kind, g.cast(x, x.dtype.computed_as), [axis_of(axis, x.rank)], keep=True)
    return g.map("divide_unless_zero", "0 if norm == 0 else x / norm", {"x": x, "norm": norm})


@maps("LRN")
def local_response_norm(
    g: Builder, x: Tensor, *, alpha: float, beta: float, bias: float, size: int
) -> Tensor:
    # The library centres a window of even size on the other side.
    if x.rank == 4 and size % 2 and takes("local_response_norm", x.dtype):
        return g.library("local_response_norm", {"size": size, "alpha": alpha, "beta": beta, "k": bias}, x=x)
    names = Axes(x.rank)
    near = f"range(max(j - {(size - 1) // 2}, 0), min(j + {size // 2 + 1}, J))"
    energy = f"sum(x[{names.at({1: 'c'})}] ** 2 for c in {near})"
    return g.generate(
        "local_response_norm",
        f"Divides by the energy of {size} neighbouring channels.",
        {"x": (x, names.shape())},
        {"y": (x.dtype, names.shape())},
        f"y[{names.at()}] = x[{names.at()}] / (bias + alpha / {size} * {energy}) ** beta",
        attrs={"alpha": alpha, "beta": beta, "bias": bias},
    )[0]
