"""Times forward plus backward beside torch on one thread, with each one's extra memory, and prints Markdown.

The exit status is 1 if a gradient disagreed with torch's. Linux only.
"""

import argparse
import ctypes
import os
import statistics
import sys
import time
from functools import partial
from pathlib import Path

os.environ["OPKILN_NUM_THREADS"] = "1"

import torch
from torch.nn import functional

import opkiln
from benchmarks.memory import status_bytes
from benchmarks.report import duration, section, times
from opkiln.resources import STANDARD_LIBRARY

SPECS = [
    Path(__file__).with_suffix(".yaml"),
    STANDARD_LIBRARY / "sequence/attention.yaml",
    STANDARD_LIBRARY / "vision/conv2d.yaml",
]


def normal(*shape):
    return torch.randn(*shape).requires_grad_()


def uniform(*shape, scale=1.0):
    return (scale * torch.rand(*shape)).requires_grad_()


def scan(gate, x):
    state, states = 0, []
    for factor, term in zip(gate.unbind(1), x.unbind(1), strict=True):
        states.append(state := factor * state + term)
    return torch.stack(states, 1)


def mamba(x, delta, a, b, c):
    return (scan((delta[..., None] * a).exp(), (delta * x)[..., None] * b[:, :, None]) * c[:, :, None]).sum(
        -1
    )


def head_loss(x, weight, label):
    return functional.cross_entropy(x @ weight.T, label, reduction="none")


def attend(query, key, value):
    return functional.scaled_dot_product_attention(query, key, value, is_causal=True)


def attend_rotated(query, key, value, cosine, sine):
    def rotated(tensor):
        low, high = tensor.chunk(2, -1)
        return torch.cat([low * cosine - high * sine, high * cosine + low * sine], -1)

    return attend(rotated(query), rotated(key), value)


def head(weight):
    return lambda: (uniform(2048, 256, scale=0.2), weight(16000, 256), torch.randint(16000, (2048,)))


def heads():
    return tuple(normal(1, 8, 2048, 64) for _ in range(3))


def heads_and_angles():
    return *heads(), torch.rand(2048, 32), torch.rand(2048, 32)


def states():
    steps = normal(2, 512, 256), uniform(2, 512, 256, scale=0.1)
    return *steps, uniform(256, 16, scale=-2), normal(2, 512, 16), normal(2, 512, 16)


# Each with its op, its attrs, torch's version and its inputs.
ROWS = {
    "linear_ce": ("linear_ce", {}, head_loss, head(normal)),
    "frozen_head": ("linear_ce", {}, head_loss, head(torch.randn)),
    "gated_scan": ("gated_scan", {}, scan, lambda: (uniform(8, 1024, 256), normal(8, 1024, 256))),
    "mamba_scan": ("mamba_scan", {}, mamba, states),
    "attention": ("attention", {"causal": True}, attend, heads),
    "rope_attention": ("rope_attention", {}, attend_rotated, heads_and_angles),
    "rope_attention_added": ("rope_attention_added", {}, attend_rotated, heads_and_angles),
    "conv2d": (
        "conv2d",
        {"pad": 1},
        lambda x, weight: functional.conv2d(x, weight, padding=1),
        lambda: (normal(4, 64, 56, 56), normal(64, 64, 3, 3)),
    ),
}


def step(function, inputs):
    """The gradients, and the seconds that they took."""
    start = time.perf_counter()
    result = function(*inputs)
    found = torch.autograd.grad(
        result, [each for each in inputs if each.requires_grad], torch.ones_like(result)
    )
    return found, time.perf_counter() - start


def extra_megabytes(function, inputs, kernels):
    """The rise in peak resident memory over two steps, results included."""
    kernels.release_memory()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = status_bytes("VmRSS")
    for _ in range(2):
        step(function, inputs)
    return (status_bytes("VmHWM") - before) / 2**20


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.training", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=list(ROWS), metavar="NAME", help="rows")
    parser.add_argument("--rounds", type=int, default=5, help="default: 5")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.manual_seed(0)
    kernels = opkiln.load(SPECS, ops=sorted({ROWS[name][0] for name in options.only}), gradients=True)

    lines, ratios, wrong = [], [], []
    for name in options.only:
        op, attrs, peer, draw = ROWS[name]
        inputs, functions = draw(), (partial(getattr(kernels, op), **attrs), peer)
        pairs = zip(*(step(function, inputs)[0] for function in functions), strict=True)
        if not all((ours - theirs).norm() < 1e-4 * theirs.norm() for ours, theirs in pairs):
            wrong.append(f"{name} disagrees with torch")
        memory = [f"{extra_megabytes(function, inputs, kernels):.0f} MB" for function in functions]
        rounds = [[step(function, inputs)[1] for function in functions] for _ in range(options.rounds)]
        ours, theirs = map(min, zip(*rounds, strict=True))
        ratios.append(theirs / ours)
        lines.append([name, duration(ours), duration(theirs), times(ratios[-1]), *memory])
    header = ["row", "opkiln", "torch", "ratio", "opkiln's memory", "torch's memory"]
    print(
        section(
            "training", header, lines, [f"Geometric mean: {times(statistics.geometric_mean(ratios))}", *wrong]
        )
    )
    return int(bool(wrong))


if __name__ == "__main__":
    sys.exit(main())
