"""Each op as a user of torch would write it, where that takes more than one call."""

import torch
from torch._higher_order_ops.associative_scan import associative_scan
from torch.nn import functional
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

CAP = 30


def rms_norm(x, gain):
    return functional.rms_norm(x, gain.shape, gain, 1e-6)


def layer_norm(x, gain, bias):
    return functional.layer_norm(x, gain.shape, gain, bias)


def swiglu(gate, up):
    return functional.silu(gate) * up


def rope(x, cosine, sine):
    low, high = x.float().chunk(2, -1)
    return torch.cat([low * cosine - high * sine, high * cosine + low * sine], -1).bfloat16()


def token_loss(x, labels):
    return functional.cross_entropy(x.float(), labels, reduction="none")


def gated_dense(x, gate, up):
    return functional.silu(x @ gate.T) * (x @ up.T)


def int4_matvec(packed, scale, x):
    weight = torch.stack([packed & 15, packed >> 4], -1).view(*scale.shape, 128).float() - 8
    return (weight * scale[..., None] * x.view(-1, 128).float()).sum((1, 2))


def attention(q, k, v, causal):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def window_attention(q, k, v, window):
    positions = torch.arange(q.shape[-2], device=q.device)
    gap = positions[:, None] - positions
    score = CAP * torch.tanh((q @ k.mT).float() / q.shape[-1] ** 0.5 / CAP)
    return score.masked_fill((gap < 0) | (gap >= window), -torch.inf).softmax(-1).bfloat16() @ v


def flex_window_attention(q, k, v, window):
    """Gives the function to compile. A model builds its block mask once, too."""
    band = create_block_mask(
        lambda batch, head, i, j: (i >= j) & (i - j < window), None, None, q.shape[-2], k.shape[-2], q.device
    )
    return lambda q, k, v: flex_attention(q, k, v, lambda score, *_: CAP * torch.tanh(score / CAP), band)


def conv2d(x, weight, pad):
    return functional.conv2d(x, weight, padding=pad, groups=x.shape[1] // weight.shape[1])


def gauss_sum(x, z, b):
    return ((-((x[:, None] - z) ** 2).sum(-1)).exp() * b).sum(-1)


def min_plus(a, b):
    return (a[:, :, None] + b).amin(1)


def group_norm_silu(x, gain):
    return functional.silu(functional.group_norm(x.flatten(1, 2), len(gain), gain.flatten())).view(x.shape)


def warp_image(image, at):
    return functional.grid_sample(image, at, align_corners=True)


def decay_scan(keep, x):
    """By doubling, since eager torch has no scan."""
    step = 1
    while step < x.shape[1]:
        x = x + keep * functional.pad(x[:, :-step], (step, 0))
        keep = keep * functional.pad(keep[:, :-step], (step, 0))
        step *= 2
    return x


def associative_decay_scan(keep, x):
    """Gives the function to compile. Only a GPU has a kernel for the whole scan."""
    mode = "pointwise" if x.is_cuda else "generic"

    def combine(earlier, later):
        return earlier[0] * later[0], later[0] * earlier[1] + later[1]

    return lambda keep, x: associative_scan(combine, (keep, x), 1, combine_mode=mode)[1]
