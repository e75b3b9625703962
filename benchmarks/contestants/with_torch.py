"""Eager torch: its fused library kernels wherever one exists, and temporaries reused in place."""

from functools import cache

import torch
from torch.nn import functional

from benchmarks.contestants import named_ways, plain_call, stencils

torch.set_grad_enabled(False)


def ways(task):
    return named_ways(globals(), task.op)


def bind(function, task, inputs, out):
    *tensors, out = (to_tensor(array, task.device) for array in (*inputs, out))
    return plain_call(function, task.attrs, tensors, out)


def to_tensor(array, device=None):
    return None if array is None else torch.from_numpy(array).to(device or "cpu")


def to_numpy(tensor):
    return tensor.cpu().numpy()


def wait(result):
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


add = torch.add
matmul = torch.matmul
matvec = torch.mv


def bias_gelu(x, bias, out=None):
    return torch.ops.aten.gelu_(torch.add(x, bias, out=out))


def add_layer_norm(x, residual, gamma, beta, eps, out=None):
    y = functional.layer_norm(torch.add(x, residual, out=out), gamma.shape, gamma, beta, eps)
    return y if out is None else out.copy_(y)


def softmax(x, out=None):
    return torch.softmax(x, -1, out=out)


@cache
def _step_tensor(step, device):
    return torch.tensor(float(step), device=device)


def adam(weight, m, v, grad, step, **attrs):
    """The kernel behind `torch.optim.Adam(fused=True)`, without the optimiser's Python."""
    unused = {"weight_decay": 0.0, "amsgrad": False, "maximize": False}
    torch._fused_adam_([weight], [grad], [m], [v], [], [_step_tensor(step, weight.device)], **attrs, **unused)
    return weight, m, v


def heat_step(u, alpha, out=None):
    y = torch.add(u[:-2, 1:-1], u[2:, 1:-1], out=out).add_(u[1:-1, :-2]).add_(u[1:-1, 2:])
    return y.mul_(alpha).add_(u[1:-1, 1:-1], alpha=1 - 4 * alpha)


def fed_avg(weights, data_size):
    return (data_size / data_size.sum()) @ weights


def sparse_lengths_sum(table, indices, lengths):
    offsets = functional.pad(lengths.cumsum(0), (1, 0))
    return functional.embedding_bag(indices, table, offsets, mode="sum", include_last_offset=True)


def nearest_centroid(points, centroids):
    return torch.addmm(centroids.square().sum(1), points, centroids.T, alpha=-2).min(1).indices


def swiglu(gate, up):
    return functional.silu(gate).mul_(up)


def rms_norm(x, gamma, eps):
    return functional.rms_norm(x, gamma.shape, gamma, eps)


def rms_norm_by_norm(x, gamma, eps):
    squares = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_()
    return (x * torch.rsqrt(squares / len(gamma) + eps)).mul_(gamma)


def log_sum_exp(x):
    return torch.logsumexp(x, -1)


def column_mean(x):
    return x.mean(0)


def column_mean_by_matmul(x):
    return torch.full((len(x),), 1 / len(x)) @ x


def sum_of_squares(x):
    return torch.dot(x.view(-1), x.view(-1))


def blur(image):
    tall = image.clone()
    tall[1:].add_(image[:-1])
    tall[:-1].add_(image[1:])
    y = tall * (1 / 9)
    y[:, 1:].add_(tall[:, :-1], alpha=1 / 9)
    y[:, :-1].add_(tall[:, 1:], alpha=1 / 9)
    return y


def blur_by_convolution(image):
    return functional.conv2d(image[None, None], torch.full((1, 1, 3, 3), 1 / 9), padding=1)[0, 0]


def laplacian_3d(u):
    inner = slice(1, -1)
    y = -6 * u[inner, inner, inner]
    for side in (slice(None, -2), slice(2, None)):
        y.add_(u[side, inner, inner]).add_(u[inner, side, inner]).add_(u[inner, inner, side])
    return y


def dense_relu(x, weight, bias):
    return functional.linear(x, weight, bias).relu_()


def conv2d(x, weight, bias, pad):
    return functional.conv2d(x, weight, bias, padding=pad)


def depthwise_conv(x, weight):
    return functional.conv2d(x, weight[:, None], padding=1, groups=len(weight))


def l1_distance(a, b):
    return torch.cdist(a, b, p=1)


def gravity(position, mass, softening):
    """The matmul trick twice: for the distances, and for the sum of `pull * (p[j] - p[i])`."""
    squares = position.square().sum(1)
    squared = torch.addmm(squares + softening, position, position.T, alpha=-2).add_(squares[:, None])
    pull = squared.rsqrt_().pow_(3).mul_(mass).fill_diagonal_(0)
    return pull @ position - pull.sum(1, keepdim=True) * position


def gather_rows(table, indices):
    return table.index_select(0, indices)


def scatter_add_rows(table, indices, values):
    return table.index_add_(0, indices, values)


def scatter_add_rows_by_scatter(table, indices, values):
    return table.scatter_add_(0, indices[:, None].expand_as(values), values)


def row_cumsum(x):
    return x.cumsum(-1)


def _pad_edges(x, rows, columns):
    return functional.pad(x[None], (columns, columns, rows, rows), "replicate")[0]


def unsharp_mask(image, taps):
    return stencils.unsharp_mask(image, taps, _pad_edges)


def _weighted_sum(terms, weights):
    total = terms[0] * weights[0]
    for term, weight in zip(terms[1:], weights[1:], strict=True):
        total.add_(term, alpha=weight)
    return total


def unsharp_mask_by_accumulation(image, taps):
    gray, weights = _weighted_sum(image, (0.299, 0.587, 0.114)), taps.tolist()
    (height, width), padded = gray.shape, _pad_edges(gray, 3, 3)
    down = _weighted_sum([padded[p : p + height] for p in range(7)], weights)
    blurred = _weighted_sum([down[:, q : q + width] for q in range(7)], weights)
    return image * (2 - blurred.div_(gray))


harris_corners = stencils.harris_corners


def edge_strength(image):
    return stencils.edge_strength(image, _pad_edges, torch.sqrt, torch.maximum)


def attention(query, key, value, causal):
    """The flash kernel takes four axes only."""
    return functional.scaled_dot_product_attention(query[None], key[None], value[None], is_causal=causal)[0]


def _rotated(x, co, si):
    low, high = x.chunk(2, -1)
    return torch.cat([low * co - high * si, high * co + low * si], -1)


def rope_attention(q, k, v, co, si):
    return attention(_rotated(q, co, si), _rotated(k, co, si), v, causal=True)


def _window_mask(queries, keys, window):
    """To add to the scores, where the queries are at the last positions of the keys."""
    behind = torch.arange(keys - queries, keys)[:, None] - torch.arange(keys)
    return torch.where((behind >= 0) & (behind < window), 0.0, -torch.inf)


def _capped_attention(q, k, v, mask, cap):
    score = ((q * (q.shape[-1] ** -0.5 / cap)) @ k.mT).tanh_()
    return torch.add(mask, score, alpha=cap).softmax(-1) @ v


def window_attention(q, k, v, window, cap):
    return _capped_attention(q, k, v, _window_mask(q.shape[1], k.shape[1], window), cap)


def window_attention_by_blocks(q, k, v, window, cap, block=64):
    """Each block of queries meets only the keys in its band, and its scores stay in cache."""
    mask, parts = _window_mask(block, block + window, window), []
    for first in range(0, q.shape[1], block):
        start, stop = max(first - window, 0), min(first + block, q.shape[1])
        seen = mask[: stop - first, start - first + window : stop - first + window]
        parts.append(_capped_attention(q[:, first:stop], k[:, start:stop], v[:, start:stop], seen, cap))
    return torch.cat(parts, 1)


def window_attention_by_batched_blocks(q, k, v, window, cap, block=64):
    """All the blocks in one batched product, on overlapping views of the keys and values."""
    length, span = q.shape[1], block + window
    spare = -length % block
    blocks = functional.pad(q, (0, 0, 0, spare)).unflatten(1, (-1, block))
    keys, values = (functional.pad(x, (0, 0, window, spare)).unfold(1, span, block).mT for x in (k, v))
    is_padding = torch.arange(0, length, block)[:, None, None] + torch.arange(span) < window
    mask = torch.where(is_padding, -torch.inf, _window_mask(block, span, window))
    return _capped_attention(blocks, keys, values, mask, cap).flatten(1, 2)[:, :length]


def linear_ce(x, weight, label):
    return functional.cross_entropy(functional.linear(x, weight), label, ignore_index=-1, reduction="none")


def linear_ce_by_blocks(x, weight, label, block=1024):
    """A block of classes at a time, so that the logits stay in cache."""
    parts = torch.stack([functional.linear(x, rows).logsumexp(1) for rows in weight.split(block)])
    return torch.where(label < 0, 0, parts.logsumexp(0) - (x * weight[label]).sum(1))
