"""JAX under jit: inputs already on the device, attrs as constants, and buffers donated to work in place."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks.contestants import named_ways, stencils

wait = jax.block_until_ready


def ways(task):
    return named_ways(globals(), task.op)


def bind(function, task, inputs, out):
    # JAX has no strides: it gets a transposed input as it is stored, and transposes it inside the jit.
    flipped = [np.isfortran(array) for array in inputs]
    dtype = inputs[0].dtype

    def whole(written, read):
        arrays = [*written[: task.updates], *read]
        arrays = [array.T if flip else array for array, flip in zip(arrays, flipped, strict=True)]
        if dtype == np.float16:
            return function(*(array.astype(jnp.float32) for array in arrays), **task.attrs).astype(dtype)
        result = function(*arrays, **task.attrs)
        return as_stored(result) if task.updates else result

    def as_stored(results):
        return tuple(each.T if flip else each for each, flip in zip(results, flipped, strict=False))

    stored = [jnp.array(array) for array in as_stored(inputs)]
    written = tuple(stored[: task.updates]) if out is None else (jnp.array(out),)
    read = tuple(stored[task.updates :])
    if not written:
        compiled = jax.jit(lambda *arrays: whole((), arrays))
        if task.device:
            return lambda: compiled(*read)
        return lambda: compiled(*read).block_until_ready()
    compiled = jax.jit(whole, donate_argnums=0, keep_unused=True)

    def call():
        nonlocal written
        result = compiled(written, read) if task.device else wait(compiled(written, read))
        written = result if task.updates else (result,)
        return tuple(_Transposed(each) for each in written) if task.updates and flipped[0] else written

    return call


class _Transposed:
    """A stored result, turned back only if NumPy reads it."""

    def __init__(self, array):
        self._array = array

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self._array).T


add = jnp.add
matmul = jnp.matmul
matvec = jnp.matmul


def matvec_by_reduction(a, x):
    return (a * x).sum(1)


def bias_gelu(x, bias):
    h = x + bias
    return 0.5 * h * (1 + lax.erf(h * 0.5**0.5))


def add_layer_norm(x, residual, gamma, beta, eps):
    h = x + residual
    centred = h - h.mean(-1, keepdims=True)
    return centred * lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + eps) * gamma + beta


def softmax(x):
    return jax.nn.softmax(x)


def adam(weight, m, v, grad, lr, beta1, beta2, eps, step):
    m = beta1 * m + (1 - beta1) * grad
    v = beta2 * v + (1 - beta2) * grad * grad
    return weight - lr / (1 - beta1**step) * m / (jnp.sqrt(v * (1 / (1 - beta2**step))) + eps), m, v


def heat_step(u, alpha):
    centre = u[1:-1, 1:-1]
    return centre + alpha * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)


def fed_avg(weights, data_size):
    shares = data_size / data_size.sum()
    return sum(shares[c] * weights[c] for c in range(len(weights)))


def fed_avg_by_matmul(weights, data_size):
    return (data_size / data_size.sum()) @ weights


def sparse_lengths_sum(table, indices, lengths):
    runs = jnp.repeat(jnp.arange(len(lengths)), lengths, total_repeat_length=len(indices))
    return jax.ops.segment_sum(gather_rows(table, indices), runs, len(lengths), indices_are_sorted=True)


def nearest_centroid(points, centroids):
    return jnp.square(points[:, None] - centroids).sum(-1).argmin(1)


def nearest_centroid_by_matmul(points, centroids):
    return (jnp.square(centroids).sum(1) - 2 * (points @ centroids.T)).argmin(1)


def swiglu(gate, up):
    return jax.nn.silu(gate) * up


def rms_norm(x, gamma, eps):
    return x * lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + eps) * gamma


def log_sum_exp(x):
    return jax.nn.logsumexp(x, -1)


def column_mean(x):
    return x.mean(0)


def column_mean_by_matmul(x):
    return jnp.full(len(x), 1 / len(x)) @ x


def sum_of_squares(x):
    return jnp.square(x).sum()


def sum_of_squares_by_dot(x):
    return jnp.vdot(x, x)


def _shifts(x):
    """The nine zero-padded neighbours along the last two axes."""
    padded, (height, width) = jnp.pad(x, [(0, 0)] * (x.ndim - 2) + [(1, 1)] * 2), x.shape[-2:]
    return {(p, q): padded[..., p : p + height, q : q + width] for p in range(3) for q in range(3)}


def blur(image):
    return sum(_shifts(image).values()) * (1 / 9)


def laplacian_3d(u):
    inner = slice(1, -1)
    sides = slice(None, -2), slice(2, None)
    around = sum(u[side, inner, inner] + u[inner, side, inner] + u[inner, inner, side] for side in sides)
    return around - 6 * u[inner, inner, inner]


def dense_relu(x, weight, bias):
    return jax.nn.relu(x @ weight.T + bias)


def conv2d(x, weight, bias, pad):
    return lax.conv_general_dilated(x, weight, (1, 1), [(pad, pad)] * 2) + bias[:, None, None]


def depthwise_conv(x, weight):
    return sum(shifted * weight[:, p, q, None, None] for (p, q), shifted in _shifts(x).items())


def depthwise_conv_by_convolution(x, weight):
    return lax.conv_general_dilated(x, weight[:, None], (1, 1), "SAME", feature_group_count=len(weight))


def l1_distance(a, b):
    return jnp.abs(a[:, None] - b).sum(-1)


def l1_distance_by_columns(a, b):
    return sum(jnp.abs(left[:, None] - right) for left, right in zip(a.T, b.T, strict=True))


def gravity(position, mass, softening):
    gaps = [axis - axis[:, None] for axis in position.T]
    pull = mass * lax.rsqrt(sum(gap * gap for gap in gaps) + softening) ** 3
    return jnp.stack([(pull * gap).sum(1) for gap in gaps], 1)


def gather_rows(table, indices):
    return table.at[indices].get(mode="promise_in_bounds")


def scatter_add_rows(table, indices, values):
    return (table.at[indices].add(values, mode="promise_in_bounds"),)


def row_cumsum(x):
    return x.cumsum(-1)


def _pad_edges(x, rows, columns):
    return jnp.pad(x, [(rows, rows), (columns, columns)], "edge")


def unsharp_mask(image, taps):
    return stencils.unsharp_mask(image, taps, _pad_edges)


harris_corners = stencils.harris_corners


def edge_strength(image):
    return stencils.edge_strength(image, _pad_edges, jnp.sqrt, jnp.maximum)


def attention(query, key, value, causal):
    by_position = (x.swapaxes(0, 1) for x in (query, key, value))
    return jax.nn.dot_product_attention(*by_position, is_causal=causal).swapaxes(0, 1)


def _attend(score, seen, v):
    score = jnp.where(seen, score, -jnp.inf)
    weight = jnp.exp(score - score.max(-1, keepdims=True))
    return weight @ v / weight.sum(-1, keepdims=True)


def attention_by_blocks(query, key, value, causal, block=256):
    """A causal block of queries skips the keys after its last."""
    parts = []
    for first in range(0, query.shape[1], block):
        keys = slice(first + block if causal else None)
        score = (query[:, first : first + block] * query.shape[2] ** -0.5) @ key[:, keys].mT
        seen = jnp.tri(*score.shape[1:], first, bool) if causal else True
        parts.append(_attend(score, seen, value[:, keys]))
    return jnp.concatenate(parts, 1)


def _rotated(x, co, si):
    low, high = jnp.split(x, 2, -1)
    return jnp.concatenate([low * co - high * si, high * co + low * si], -1)


def rope_attention(q, k, v, co, si):
    return attention(_rotated(q, co, si), _rotated(k, co, si), v, causal=True)


def rope_attention_by_blocks(q, k, v, co, si):
    return attention_by_blocks(_rotated(q, co, si), _rotated(k, co, si), v, causal=True)


def _attend_in_window(q, k, v, i, j, window, cap):
    """`i` and `j` are the positions of the queries and keys. Those under zero are padding."""
    i, j = i[..., :, None], j[..., None, :]
    score = cap * jnp.tanh((q * (q.shape[-1] ** -0.5 / cap)) @ k.mT)
    return _attend(score, (j >= 0) & (j <= i) & (i - j < window), v)


def window_attention(q, k, v, window, cap, block=64):
    """Each block of queries meets only the keys in its band. A loop keeps its scores in cache."""
    heads, length, width = q.shape
    spare = -length % block
    q, k, v = (jnp.pad(x, [(0, 0), (window, spare), (0, 0)]) for x in (q, k, v))

    def one_block(first):
        queries = lax.dynamic_slice_in_dim(q, first + window, block, 1)
        keys, values = (lax.dynamic_slice_in_dim(x, first, window + block, 1) for x in (k, v))
        i, j = first + jnp.arange(block), first + jnp.arange(-window, block)
        return _attend_in_window(queries, keys, values, i, j, window, cap)

    blocks = lax.map(one_block, jnp.arange(0, length, block))
    return blocks.swapaxes(0, 1).reshape(heads, -1, width)[:, :length]


def window_attention_by_batched_blocks(q, k, v, window, cap, block=64):
    firsts = np.arange(0, q.shape[1], block)[:, None]
    i, j = firsts + np.arange(block), firsts + np.arange(-window, block)
    gathered = (x.take(positions, 1, mode="clip") for x, positions in ((q, i), (k, j), (v, j)))
    blocks = _attend_in_window(*gathered, jnp.asarray(i), jnp.asarray(j), window, cap)
    return blocks.reshape(len(q), -1, q.shape[2])[:, : q.shape[1]]


def linear_ce(x, weight, label):
    return jnp.where(label < 0, 0, jax.nn.logsumexp(x @ weight.T, 1) - (x * weight[label]).sum(1))
