"""torch.compile at fixed shapes: formulas that it can fuse, and the eager function where there is none."""

import torch
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from benchmarks.contestants import named_ways, plain_call, with_torch

wait, to_numpy = with_torch.wait, with_torch.to_numpy


def ways(task):
    torch.compiler.reset()
    try:
        return named_ways(globals(), task.op)
    except NotImplementedError:
        return with_torch.ways(task)


def bind(function, task, inputs, out):
    if function is window_attention_by_flex:
        return function(*map(torch.from_numpy, inputs), **task.attrs)

    def whole(*tensors, out=None):
        result = function(*tensors, **task.attrs)
        return result if out is None else out.copy_(result)

    # A fresh code object for each way, so that none is checked against another's guards.
    whole.__code__ = whole.__code__.replace()
    compiled = torch.compile(whole, fullgraph=True, dynamic=False)
    *tensors, out = (with_torch.to_tensor(array, task.device) for array in (*inputs, out))
    return plain_call(compiled, {}, tensors, out)


def bias_gelu(x, bias):
    return functional.gelu(x + bias)


def adam(weight, m, v, grad, lr, beta1, beta2, eps, step):
    m.mul_(beta1).add_(grad, alpha=1 - beta1)
    v.mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
    weight.sub_(lr / (1 - beta1**step) * m / ((v * (1 / (1 - beta2**step))).sqrt() + eps))
    return weight, m, v


def heat_step(u, alpha):
    centre = u[1:-1, 1:-1]
    return centre + alpha * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * centre)


fed_avg_by_matmul = with_torch.fed_avg


def fed_avg(weights, data_size):
    shares = data_size / data_size.sum()
    return sum(shares[c] * weights[c] for c in range(len(weights)))


def nearest_centroid(points, centroids):
    return (points[:, None] - centroids).square().sum(-1).argmin(1)


def nearest_centroid_by_matmul(points, centroids):
    return (centroids.square().sum(1) - 2 * (points @ centroids.T)).argmin(1)


def rms_norm(x, gamma, eps):
    return functional.rms_norm(x, gamma.shape, gamma, eps)


def sum_of_squares(x):
    return x.square().sum()


def _shifts(x):
    """The nine zero-padded neighbours along the last two axes."""
    padded, (height, width) = functional.pad(x, (1, 1, 1, 1)), x.shape[-2:]
    return {(p, q): padded[..., p : p + height, q : q + width] for p in range(3) for q in range(3)}


def blur(image):
    return sum(_shifts(image).values()) * (1 / 9)


depthwise_conv = with_torch.depthwise_conv


def depthwise_conv_by_shifts(x, weight):
    return sum(shifted * weight[:, p, q, None, None] for (p, q), shifted in _shifts(x).items())


def l1_distance(a, b):
    return (a[:, None] - b).abs().sum(-1)


def gravity(position, mass, softening):
    gaps = [axis - axis[:, None] for axis in position.T.contiguous()]
    pull = mass * torch.rsqrt(sum(gap * gap for gap in gaps) + softening) ** 3
    return torch.stack([(pull * gap).sum(1) for gap in gaps], 1)


unsharp_mask = with_torch.unsharp_mask
window_attention = with_torch.window_attention_by_batched_blocks


def window_attention_by_flex(q, k, v, window, cap):
    """Gives the call to time. A model builds its block mask once, too."""

    def in_window(batch, head, i, j):
        return (j <= i) & (i - j < window)

    def capped(score, batch, head, i, j):
        return cap * torch.tanh(score / cap)

    band = create_block_mask(in_window, None, None, q.shape[1], k.shape[1], "cpu")
    compiled = torch.compile(flex_attention, fullgraph=True, dynamic=False)
    # The CPU lowering fails if the batch axis is added inside the compiled function.
    return lambda: compiled(q[None], k[None], v[None], capped, band)[0]
