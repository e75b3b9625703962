"""Layer norms with the sums before them."""

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Tensor, constant
from opkiln.onnx.operators.axes import axis_of
from opkiln.onnx.operators.indexing import gather
from opkiln.onnx.operators.microsoft.declarations import declares
from opkiln.onnx.operators.microsoft.fused import plus
from opkiln.onnx.operators.reductions import reduced
from opkiln.onnx.sizes import product
from opkiln.spec.dtypes import DType


def _inverse_root_mean_square(g: Builder, x: Tensor, first_axis: int, epsilon: float) -> Tensor:
    squares = g.map("square", "x * x", {"x": x})
    mean = reduced(g, "mean", squares, range(first_axis, x.rank), keep=True)
    return g.map("inverse_root", "rsqrt(x + eps)", {"x": mean}, attrs={"eps": epsilon})


# ONNX Runtime has this one in the standard domain.
@declares("SimplifiedLayerNormalization", "T U -> U float?", domain="", widens=True)
def rms_norm(
    g: Builder, x: Tensor, gamma: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Tensor]:
    axis = axis_of(axis, x.rank)
    length = product(x.shape[axis:])
    rows = g.cast(g.reshape(x, (*x.shape[:axis], length)), gamma.dtype)
    y = g.library("rms_norm", {"eps": epsilon}, x=rows, gamma=g.reshape(gamma, [length]))
    return [g.reshape(y, x.shape), g.cast(_inverse_root_mean_square(g, x, axis, epsilon), DType.FLOAT32)]


@declares("SkipLayerNormalization", "T T T T? T? -> T float? float? T?", widens=True)
def skip_layer_norm(
    g: Builder,
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None,
    bias: Tensor | None,
    *,
    epsilon: float = 1e-12,
) -> list[Tensor]:
    total, last = plus(g, plus(g, x, bias), skip), x.rank - 1
    mean = reduced(g, "mean", total, [last], keep=True)
    centred = g.map("subtract", "a - b", {"a": total, "b": mean})
    y = g.library("layer_norm", {"eps": epsilon}, x=total, gamma=gamma, beta=beta)
    return [y, mean, _inverse_root_mean_square(g, centred, last, epsilon), total]


@declares("SkipSimplifiedLayerNormalization", "T T T T? -> T float? float? T?", widens=True)
def skip_rms_norm(
    g: Builder, x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None, *, epsilon: float = 1e-12
) -> list[Tensor]:
    total = plus(g, plus(g, x, bias), skip)
    y, scale = rms_norm(g, total, gamma, epsilon=epsilon)
    return [y, g.broadcast(constant(0, scale.dtype), scale.shape), scale, total]


@declares("EmbedLayerNormalization", "int32 int32? T T T? T T int32? int32? -> T int32? T?", widens=True)
def embed_layer_norm(
    g: Builder,
    ids: Tensor,
    segment_ids: Tensor | None,
    words: Tensor,
    positions: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None,
    position_ids: Tensor | None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # only for shape inference
) -> list[Tensor]:
    batch, length = ids.shape
    if position_ids:
        places = gather(g, positions, position_ids, axis=0)
    else:
        places = g.slice(positions, 0, 0, g.same(length, g.limited(length, positions.shape[0])))
    total = plus(g, gather(g, words, ids, axis=0), places)
    if segments and segment_ids:
        total = plus(g, total, gather(g, segments, segment_ids, axis=0))
    if mask:
        body = "y[b] = sum(mask[b, s] == 1 for s in range(S))"
        doc = "The number of tokens that are not padding."
        (lengths,) = g.generate(
            "count_tokens", doc, {"mask": (mask, "B, S")}, {"y": (DType.INT32, "B")}, body
        )
    else:
        lengths = g.broadcast(constant(0, DType.INT32), [batch])
    return [g.library("layer_norm", {"eps": epsilon}, x=total, gamma=gamma, beta=beta), lengths, total]
