"""Trains a small language model under `torch.autocast`, with the library's ops and again in plain torch.

From the checkout, with torch installed:

    python -m examples.train_transformer

The first time, it spends a minute or two compiling the ops and their gradients in all their dtypes.
Each run has a process of its own, whose resident memory counts both tensors and kernels' scratch.
"""

import argparse
import multiprocessing
import os
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, fields
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.nn.functional as F

import opkiln

LIBRARY = Path(__file__).resolve().parents[1] / "specs"
OPS = ("attention", "fully_connected", "gelu", "layer_norm", "linear_ce")
TOLERANCE = 0.02

PLAIN = SimpleNamespace(
    attention=lambda q, k, v, causal: F.scaled_dot_product_attention(q, k, v, is_causal=causal),
    fully_connected=F.linear,
    gelu=F.gelu,
    layer_norm=lambda x, gamma, beta: F.layer_norm(x, gamma.shape, gamma, beta),
    linear_ce=lambda x, weight, label: F.cross_entropy(F.linear(x, weight), label, reduction="none"),
)


@dataclass(frozen=True)
class Sizes:
    steps: int = 30
    batch: int = 4
    length: int = 256
    width: int = 64
    heads: int = 2
    layers: int = 2
    vocabulary: int = 8192


def load_ops():
    return opkiln.load([next(LIBRARY.rglob(f"{name}.yaml")) for name in OPS], gradients=True)


class Block(torch.nn.Module):
    """torch's modules only hold the weights."""

    def __init__(self, sizes):
        super().__init__()
        self.heads, width = sizes.heads, sizes.width
        self.norm1, self.norm2 = torch.nn.LayerNorm(width), torch.nn.LayerNorm(width)
        self.qkv, self.mix = torch.nn.Linear(width, 3 * width), torch.nn.Linear(width, width)
        self.up, self.down = torch.nn.Linear(width, 4 * width), torch.nn.Linear(4 * width, width)

    def forward(self, ops, x):
        def linear(layer, x):
            return ops.fully_connected(x, layer.weight, layer.bias)

        qkv = linear(self.qkv, ops.layer_norm(x, *self.norm1.parameters()))
        query, key, value = qkv.unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + linear(self.mix, ops.attention(query, key, value, causal=True).transpose(1, 2).flatten(2))
        return x + linear(self.down, ops.gelu(linear(self.up, ops.layer_norm(x, *self.norm2.parameters()))))


class LanguageModel(torch.nn.Module):
    def __init__(self, sizes):
        super().__init__()
        self.words = torch.nn.Embedding(sizes.vocabulary, sizes.width)
        self.positions = torch.nn.Parameter(0.1 * torch.randn(sizes.length, sizes.width))
        self.blocks = torch.nn.ModuleList(Block(sizes) for _ in range(sizes.layers))
        self.norm = torch.nn.LayerNorm(sizes.width)
        self.head = torch.nn.Linear(sizes.width, sizes.vocabulary, bias=False)

    def forward(self, ops, tokens):
        """The mean loss of predicting each token from those before it."""
        x = self.words(tokens[:, :-1]) + self.positions
        for block in self.blocks:
            x = block(ops, x)
        x = ops.layer_norm(x, *self.norm.parameters())
        return ops.linear_ce(x.flatten(0, 1), self.head.weight, tokens[:, 1:].flatten()).float().mean()


def batches(sizes):
    """Text in which word frequencies follow Zipf's law, and every second word depends on the one before."""
    frequencies = 1 / torch.arange(1, sizes.vocabulary + 1)
    successor = torch.randperm(sizes.vocabulary)
    pairs = sizes.length // 2 + 1
    for _ in range(sizes.steps):
        first = torch.multinomial(frequencies, sizes.batch * pairs, replacement=True).view(sizes.batch, pairs)
        yield torch.stack([first, successor[first]], dim=-1).flatten(1)[:, : sizes.length + 1]


def train(ops, sizes):
    """Yields each step's loss."""
    torch.manual_seed(0)
    model = LanguageModel(sizes)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for tokens in batches(sizes):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.bfloat16):
            loss = model(ops, tokens)
        loss.backward()
        optimizer.step()
        yield loss.item()


def resident_megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(uses_opkiln, sizes):
    """The losses, the peak of memory above that of the idle process, and the seconds."""
    ops = load_ops() if uses_opkiln else PLAIN
    list(train(ops, Sizes(1, 1, 2, 2, 1, 1, 2)))  # so that no import counts
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    idle, started = resident_megabytes("VmRSS"), time.perf_counter()
    losses = list(train(ops, sizes))
    return losses, resident_megabytes("VmHWM") - idle, time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for field in fields(Sizes):
        parser.add_argument(f"--{field.name}", type=int, default=field.default)
    sizes = Sizes(**vars(parser.parse_args()))

    load_ops()  # compiles them, the first time
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"  # glibc then returns a freed tensor's memory at once
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        losses, peaks, seconds = zip(*pool.map(measure, (True, False), (sizes, sizes)), strict=True)

    print(f"{'':18}{'opkiln':>10}{'plain torch':>13}")
    for step in sorted({*range(0, sizes.steps, max(sizes.steps // 6, 1)), sizes.steps - 1}):
        print(f"{f'loss at step {step}':18}{losses[0][step]:10.4f}{losses[1][step]:13.4f}")
    print(f"{'peak memory, MiB':18}{peaks[0]:10.0f}{peaks[1]:13.0f}")
    print(f"{'seconds':18}{seconds[0]:10.1f}{seconds[1]:13.1f}")
    return 0 if losses[0][-1] < (1 + TOLERANCE) * losses[1][-1] else 1


if __name__ == "__main__":
    sys.exit(main())
