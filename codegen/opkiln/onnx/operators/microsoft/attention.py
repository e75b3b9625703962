"""Attention and rotary embeddings. Heads are `[batch, head, position, feature]`."""

from collections.abc import Sequence
from itertools import accumulate

from opkiln.onnx.builder import Builder
from opkiln.onnx.draft import Tensor, constant
from opkiln.onnx.errors import NotKnown, Unsupported
from opkiln.onnx.operators.linear import matmul
from opkiln.onnx.operators.microsoft.declarations import declares
from opkiln.onnx.operators.microsoft.fused import plus
from opkiln.onnx.operators.shapes import arange
from opkiln.onnx.sizes import Dim, maximum, product
from opkiln.spec.dtypes import DType

_SWAP = (0, 2, 1, 3)


def _heads(g: Builder, x: Tensor, count: int) -> Tensor:
    if count < 1:
        raise Unsupported("the number of heads must be positive")
    batch, length, width = x.shape
    return g.transpose(g.reshape(x, (batch, length, count, width // count)), _SWAP)


def _side_by_side(g: Builder, heads: Tensor) -> Tensor:
    batch, count, length, width = heads.shape
    return g.reshape(g.transpose(heads, _SWAP), (batch, length, count * width))


def _split(g: Builder, x: Tensor, widths: Sequence[Dim]) -> list[Tensor]:
    *starts, end = accumulate(widths, initial=0)
    g.same(x.shape[-1], end)
    return [g.slice(x, x.rank - 1, start, width) for start, width in zip(starts, widths, strict=True)]


def _indices(g: Builder, count: Dim) -> Tensor:
    return arange(g, *(constant(each, DType.INT64) for each in (0, count, 1)))


def _attend(
    g: Builder,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float,
    biases: list[Tensor | None],
    softcap: float = 0.0,
    sinks: Tensor | None = None,
) -> Tensor:
    """Neighbouring heads of the query share one of the keys. A sink is a head's score for no key."""
    batch, heads, length, width = query.shape
    groups, keys = key.shape[1:3]

    def grouped(x: Tensor) -> Tensor:
        """With the heads as two axes, for the group and the place in it."""
        count = g.fixed(x.shape[1], "the number of heads")
        parts = (groups, count // groups) if count == heads else (count, 1)
        return g.reshape(x, (x.shape[0], *parts, *x.shape[2:]))

    scores = matmul(g, grouped(query), g.transpose(grouped(key), (0, 1, 2, 4, 3)))
    attrs = {"scale": scale or g.fixed(width, "the size of a head") ** -0.5}
    if softcap:
        attrs["cap"] = softcap
    formula = "cap * tanh(scale * x / cap)" if softcap else "scale * x"
    scores = g.map("scale_scores", formula, {"x": scores}, attrs=attrs)
    for bias in filter(None, biases):
        scores = plus(g, scores, grouped(bias))
    if sinks:
        column = g.broadcast(grouped(g.reshape(sinks, (1, heads, 1, 1))), (*scores.shape[:-1], 1))
        scores = g.concat([scores, column], 4)
    y = matmul(g, g.slice(g.library("softmax", x=scores), 4, 0, keys), grouped(value))
    return _side_by_side(g, g.reshape(y, (batch, heads, length, value.shape[3])))


def _causal_bias(g: Builder, positions: Tensor, keys: Dim, dtype: DType, window: int = -1) -> Tensor:
    """`positions` is `[batch, query]`. A query sees the keys up to its own, or the last `window` of those."""
    inputs = {
        "own": g.reshape(positions, (positions.shape[0], 1, positions.shape[1], 1)),
        "key": _indices(g, keys),
    }
    if window < 0:
        return g.map("causal_bias", "0 if key <= own else -inf", inputs, dtype)
    return g.map("window_bias", "0 if own - window < key <= own else -inf", inputs, dtype, {"window": window})


def _padding_bias(g: Builder, mask: Tensor, query: Tensor, keys: Dim, penalty: float) -> Tensor:
    """A mask has a flag for each key, or each query and key; or else the rows' ends, then their starts."""
    batch, attrs = query.shape[0], {"penalty": penalty}
    if mask.rank in (2, 3):
        flags = g.reshape(mask, (mask.shape[0], 1, product(mask.shape[1:-1]), g.same(mask.shape[-1], keys)))
        return g.map("padding_bias", "0 if mask > 0 else penalty", {"mask": flags}, query.dtype, attrs)
    if mask.rank != 1 or mask.shape[0] == 3 * batch + 2:
        raise Unsupported("a mask of this shape is not supported")
    if mask.shape[0] == 2 * batch:
        end, start = _split(g, mask, [batch, batch])
    else:
        end, start = mask, g.broadcast(constant(0, mask.dtype), [batch])
    inputs = {"start": g.reshape(start, (batch, 1, 1, 1)), "end": g.reshape(end, (batch, 1, 1, 1))}
    inputs["key"] = _indices(g, keys)
    return g.map("span_bias", "0 if start <= key < end else penalty", inputs, query.dtype, attrs)


def _attend_with_past(
    g: Builder,
    query: Tensor,
    new: list[Tensor],
    past: list[Tensor],
    mask: Tensor | None,
    bias: Tensor | None,
    *,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> list[Tensor]:
    """The result, then all keys and all values."""
    key, value = [g.concat(pair, 2) for pair in zip(past, new, strict=True)] if past else new
    biases = [bias, mask and _padding_bias(g, mask, query, key.shape[2], mask_filter_value)]
    if unidirectional:
        first, length = past[0].shape[2] if past else 0, query.shape[2]
        positions = arange(g, *(constant(each, DType.INT64) for each in (first, first + length, 1)))
        g.same(length, new[0].shape[2])
        biases.append(_causal_bias(g, g.reshape(positions, (1, length)), key.shape[2], query.dtype))
    return [_attend(g, query, key, value, scale, biases), key, value]


def attend_to_projections(
    g: Builder,
    packed: Tensor,
    mask: Tensor | None,
    past: Tensor | None,
    bias: Tensor | None,
    num_heads: int,
    widths: list[int] | None,
    unidirectional: int,
    scale: float,
    mask_filter_value: float,
) -> list[Tensor]:
    """`packed` has queries, keys and values side by side. The past and the present stack keys on values."""
    parts = _split(g, packed, widths or [packed.shape[-1] // 3] * 3)
    query, *new = (_heads(g, part, num_heads) for part in parts)
    earlier = [g.reshape(g.slice(past, 0, n, 1), past.shape[1:]) for n in range(2)] if past else []
    y, *present = _attend_with_past(
        g,
        query,
        new,
        earlier,
        mask,
        bias,
        unidirectional=unidirectional,
        scale=scale,
        mask_filter_value=mask_filter_value,
    )
    return [y] if g.output_count == 1 else [y, g.concat([g.reshape(x, (1, *x.shape)) for x in present], 0)]


@declares(
    "Attention",
    "T T T? int32? T? T? -past_sequence_length -> T T?",
    widens=True,
    only={"past_present_share_buffer": 0, "do_rotary": 0, "rotary_embedding_dim": 0},
)
def attention(
    g: Builder,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    past: Tensor | None,
    attention_bias: Tensor | None,
    *,
    num_heads: int,
    qkv_hidden_sizes: list[int] | None = None,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> list[Tensor]:
    packed = plus(g, matmul(g, x, weight), bias)
    settings = num_heads, qkv_hidden_sizes, unidirectional, scale, mask_filter_value
    return attend_to_projections(g, packed, mask, past, attention_bias, *settings)


@declares(
    "MultiHeadAttention",
    "T T? T? T? int32? T? T? T? -past_sequence_length -cache_indirection -> T T? T?",
    widens=True,
)
def multi_head_attention(
    g: Builder,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    bias: Tensor | None,
    mask: Tensor | None,
    attention_bias: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    *,
    num_heads: int,
    unidirectional: int = 0,
    scale: float = 0.0,
    mask_filter_value: float = -10000.0,
) -> list[Tensor]:
    if not (key and value):
        raise Unsupported("packed queries, keys and values are not supported")
    parts = [query, key, value]
    # Keys and values that are heads already have had their bias.
    widths = [x.shape[2] if x.rank == 3 else x.shape[1] * x.shape[3] for x in parts]
    shifts = _split(g, bias, widths) if bias else [None] * 3
    query, *new = (
        _heads(g, plus(g, x, shift), num_heads) if x.rank == 3 else x
        for x, shift in zip(parts, shifts, strict=True)
    )
    past = [x for x in (past_key, past_value) if x]
    return _attend_with_past(
        g,
        query,
        new,
        past,
        mask,
        attention_bias,
        unidirectional=unidirectional,
        scale=scale,
        mask_filter_value=mask_filter_value,
    )


def _rotated(
    g: Builder, x: Tensor, positions: Tensor, tables: list[Tensor], pairs: Dim, interleaved: int
) -> Tensor:
    """Turns the first `pairs` pairs of each head's features. `tables` have the cosines and the sines."""
    cosine, sine = (
        g.generate(
            "angles",
            "A table's row for each position, for all heads.",
            {"table": (g.slice(table, 1, 0, pairs), "Rows, Pairs"), "positions": (positions, "B, S")},
            {"y": (table.dtype, "B, 1, S, Pairs")},
            "y[b, h, s, p] = table[positions[b, s], p]",
        )[0]
        for table in tables
    )
    *leading, width = x.shape
    step = 2 if interleaved else 1
    first, second = (g.slice(x, 3, start, pairs, step) for start in (0, 1 if interleaved else pairs))
    inputs = {"a": first, "b": second, "cosine": cosine, "sine": sine}
    turned = [
        g.map("rotate_first", "a * cosine - b * sine", inputs),
        g.map("rotate_second", "b * cosine + a * sine", inputs),
    ]
    if interleaved:
        joined = g.concat([g.reshape(part, (*leading, pairs, 1)) for part in turned], 4)
        turned = [g.reshape(joined, (*leading, 2 * pairs))]
    return g.concat([*turned, g.slice(x, 3, 2 * pairs, width - 2 * pairs)], 3)


def _positions_from(g: Builder, starts: Tensor, length: Dim) -> Tensor:
    inputs = {"start": g.reshape(starts, (product(starts.shape), 1)), "step": _indices(g, length)}
    return g.map("positions", "start + step", inputs, DType.INT64)


@declares("RotaryEmbedding", "T int64 T T -> T", widens=True, only={"scale": 1.0, "is_packed_batching": 0})
def rotary_embedding(
    g: Builder,
    x: Tensor,
    positions: Tensor,
    cosines: Tensor,
    sines: Tensor,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = x
    if x.rank == 3:
        heads = _heads(
            g, x, num_heads or g.fixed(x.shape[2] // (2 * cosines.shape[1]), "the number of heads")
        )
    if positions.rank < 2:
        positions = _positions_from(g, g.reshape(positions, [1]), heads.shape[2])
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    y = _rotated(g, heads, positions, [cosines, sines], pairs, interleaved)
    return _side_by_side(g, y) if x.rank == 3 else y


def _cache_length(g: Builder, total: Tensor, past: Dim, new: Dim) -> tuple[Dim, Tensor | None]:
    """One with room does not grow. A total that data decides is returned too, and must equal the length."""
    try:
        return maximum(g.sizes(total, "the total length")[0], past), None
    except NotKnown:
        return past + new, g.reshape(total, ())


def _appended(g: Builder, past: Tensor, new: Tensor, starts: Tensor, length: Dim) -> Tensor:
    body = """
        y[b, h, t, d] = (
            past[b, h, t, d] if t < start[b] else new[b, h, t - start[b], d] if t < start[b] + New else 0
        )
    """
    return g.generate(
        "append_to_cache",
        "The cache up to each row's start, then the new positions, then zeros.",
        {"past": (past, "B, H, Past, D"), "new": (new, "B, H, New, D"), "start": (starts, "B")},
        {"y": (new.dtype, "B, H, length, D")},
        body,
        attrs={"length": length},
    )[0]


@declares(
    "GroupQueryAttention",
    "T T? T? T? T? int32 int32 T? T? -position_ids T? T? -k_scale -v_scale -q_norm_weight -k_norm_weight "
    "-query_seqlens -> T T? T?",
    widens=True,
    only={
        "causal": 1,
        "qk_output": 0,
        "sliding_window_cache": 0,
        "k_quant_type": "NONE",
        "v_quant_type": "NONE",
    },
)
def group_query_attention(
    g: Builder,
    query: Tensor,
    key: Tensor | None,
    value: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    seqlens_k: Tensor,
    total_sequence_length: Tensor,
    cosines: Tensor | None,
    sines: Tensor | None,
    attention_bias: Tensor | None,
    sinks: Tensor | None,
    *,
    num_heads: int,
    kv_num_heads: int,
    scale: float = 0.0,
    softcap: float = 0.0,
    local_window_size: int = -1,
    do_rotary: int = 0,
    rotary_interleaved: int = 0,
    smooth_softmax: int = -1,
) -> list[Tensor]:
    counts = (num_heads, kv_num_heads, kv_num_heads)
    if not (key and value):
        query, key, value = _split(g, query, [query.shape[2] // sum(counts) * count for count in counts])
    query, key, value = (_heads(g, x, count) for x, count in zip((query, key, value), counts, strict=True))
    batch, _, new, _ = query.shape
    if not (past_key and past_value):
        past_key, past_value = (g.slice(x, 2, 0, 0) for x in (key, value))

    length, total = _cache_length(g, total_sequence_length, past_key.shape[2], new)
    (starts,) = g.generate(
        "cached_lengths",
        "How many positions each row had before these. A first prompt may be padded on the right.",
        {"last": (g.reshape(seqlens_k, [batch]), "B"), "total": (total, "")},
        {"y": (DType.INT64, "B")},
        "y[b] = max(last[b] + 1 - new, 0)",
        attrs={"new": new, "length": length},
        requires=[
            "new <= length",
            "all(0 <= last[b] < length for b in range(B))",
            *["total[()] == length"] * bool(total),
        ],
    )
    positions = _positions_from(g, starts, new)
    if do_rotary:
        if not (cosines and sines):
            raise Unsupported("do_rotary needs the tables of cosines and sines")
        tables, pairs = [cosines, sines], cosines.shape[1]
        query, key = (_rotated(g, x, positions, tables, pairs, rotary_interleaved) for x in (query, key))
    key, value = (_appended(g, *pair, starts, length) for pair in ((past_key, key), (past_value, value)))

    biases = [attention_bias, _causal_bias(g, positions, length, query.dtype, local_window_size)]
    if smooth_softmax == 1 and not sinks:
        sinks = g.broadcast(constant(0, query.dtype), [num_heads])
    return [_attend(g, query, key, value, scale, biases, softcap, sinks), key, value]
