"""The rows, at the sizes of a large model on a GPU, and at small ones for a dry run on the CPU."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch.nn import functional

from benchmarks.contestants import FLEX
from benchmarks.handwritten import with_torch as peer

COMPILED = "torch.compile"
BACKWARD = ("rms_norm", "swiglu", "token_loss", "attention", "gauss_sum", "warp_image", "decay_scan")


@dataclass(frozen=True)
class Row:
    """`compiled` names the contestant that torch's compiler makes, unless the row is one call of a library.

    It compiles `eager`, or else what `to_compile` gives for the inputs and attrs.
    """

    op: str
    draw: Callable[[], Sequence[torch.Tensor]]
    eager: Callable
    attrs: Mapping[str, int] = field(default_factory=dict)
    compiled: str | None = COMPILED
    to_compile: Callable | None = None
    has_backward: bool = False


def rows(device: str) -> dict[str, Row]:
    def n(size: int) -> int:
        return size if device == "cuda" else max(size // 64, 3)

    def floats(*shapes, dtype=torch.float32, scale=1.0):
        return [(scale * torch.randn(shape, device=device)).to(dtype) for shape in shapes]

    halves = partial(floats, dtype=torch.bfloat16)

    def integers(top, *shape):
        return torch.randint(top, shape, device=device)

    def heads():
        return halves(*[(4, n(16), n(2048), 64)] * 3)

    def image_and_grid():
        image, noise = floats((n(16), 32, n(256), n(256)), (n(16), 2, 3))
        return image, functional.affine_grid(torch.eye(2, 3, device=device) + 0.1 * noise, image.shape, True)

    def gates_and_terms():
        gates, terms = floats(*[(n(4096), n(4096))] * 2)
        return gates.sigmoid(), terms

    library = partial(Row, compiled=None)
    forward = {
        "rms_norm": Row("rms_norm", lambda: halves((n(16384), n(4096)), (n(4096),)), peer.rms_norm),
        "layer_norm_wide": Row(
            "layer_norm", lambda: halves((n(4096), n(16384)), *[(n(16384),)] * 2), peer.layer_norm
        ),
        "softmax": Row("softmax", lambda: halves((n(32768), n(2048))), lambda x: x.softmax(-1)),
        "swiglu": Row("swiglu", lambda: halves(*[(n(8192), n(11008))] * 2), peer.swiglu),
        "rope": Row(
            "rope", lambda: halves((4, n(32), n(4096), 128)) + floats(*[(n(4096), 64)] * 2), peer.rope
        ),
        "token_loss": Row(
            "token_loss", lambda: [*halves((n(4096), n(50257))), integers(n(50257), n(4096))], peer.token_loss
        ),
        "matmul": library("matmul", lambda: halves(*[(n(4096), n(4096))] * 2), torch.matmul),
        "dense": library(
            "fully_connected",
            lambda: halves((n(8192), n(1024)), (n(4096), n(1024)), (n(4096),)),
            functional.linear,
        ),
        "gated_dense": Row(
            "gated_dense",
            lambda: halves((n(4096), n(2048))) + halves(*[(n(5632), n(2048))] * 2, scale=0.02),
            peer.gated_dense,
        ),
        "int4_matvec": Row(
            "int4_matvec",
            lambda: [integers(256, n(14336), 2048).byte(), *floats((n(14336), 32)), *halves((4096,))],
            peer.int4_matvec,
        ),
        "attention": library("attention", heads, peer.attention, {"causal": True}),
        "window_attention": Row(
            "capped_window_attention",
            heads,
            peer.window_attention,
            {"window": n(512)},
            compiled=FLEX,
            to_compile=peer.flex_window_attention,
        ),
        "conv2d": library(
            "conv2d", lambda: floats((n(32), 64, n(56), 56), (64, 64, 3, 3)), peer.conv2d, {"pad": 1}
        ),
        "depthwise": library(
            "depthwise_conv2d",
            lambda: floats((n(32), 144, n(56), 56), (144, 1, 3, 3)),
            peer.conv2d,
            {"pad": 1},
        ),
        "gauss_sum": Row("gauss_sum", lambda: floats(*[(n(20000), 3)] * 2, (n(20000),)), peer.gauss_sum),
        "min_plus": Row("min_plus", lambda: floats(*[(n(1024), n(1024))] * 2), peer.min_plus),
        "group_norm_silu": Row(
            "group_norm_silu", lambda: floats((n(16), 32, 10, n(4096)), (32, 10)), peer.group_norm_silu
        ),
        "warp_image": Row("warp_image", image_and_grid, peer.warp_image),
        "decay_scan": Row(
            "decay_scan", gates_and_terms, peer.decay_scan, to_compile=peer.associative_decay_scan
        ),
        "cumsum": Row("cumsum", lambda: floats((n(4096), n(16384))), lambda x: x.cumsum(-1)),
        "top_k": library("top_k", lambda: floats((n(256), n(50257))), torch.topk, {"k": 50}),
    }
    return forward | {f"{name}_backward": replace(forward[name], has_backward=True) for name in BACKWARD}
