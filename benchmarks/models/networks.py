"""Networks of the usual shapes, with random weights, as torch exports them."""

import io
import warnings

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional

HEADS, CACHED_HEADS, HEAD = 9, 3, 64  # SmolLM2-135M's
WIDTH = HEADS * HEAD


def _exported(make, inputs: dict[str, np.ndarray], axes: dict, outputs=None) -> onnx.ModelProto:
    torch.manual_seed(0)
    file, example = io.BytesIO(), tuple(map(torch.from_numpy, inputs.values()))
    names = {"input_names": list(inputs), "output_names": outputs, "dynamic_axes": axes}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(make().eval(), example, file, opset_version=17, dynamo=False, **names)
    return onnx.load_from_string(file.getvalue())


def _unit(inputs, outputs, kernel=1, stride=1, groups=1, is_linear=False):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    nn.init.kaiming_normal_(conv.weight, nonlinearity="linear" if is_linear else "relu")
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.Identity() if is_linear else nn.ReLU6())


class _InvertedResidual(nn.Module):
    def __init__(self, inputs, outputs, stride, expansion):
        super().__init__()
        wide = inputs * expansion
        self.has_shortcut = inputs == outputs and stride == 1
        self.steps = nn.Sequential(
            _unit(inputs, wide) if expansion > 1 else nn.Identity(),
            _unit(wide, wide, 3, stride, wide),
            _unit(wide, outputs, is_linear=True),
        )

    def forward(self, x):
        return x + self.steps(x) if self.has_shortcut else self.steps(x)


def _classifier(layers, width, classes):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes))


def mobilenet(x: np.ndarray) -> onnx.ModelProto:
    """MobileNetV2."""
    stages = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2)]

    def make():
        layers, inputs = [_unit(3, 32, 3, 2)], 32
        for expansion, outputs, count, stride in [*stages, (6, 320, 1, 1)]:
            for n in range(count):
                layers.append(_InvertedResidual(inputs, outputs, 1 if n else stride, expansion))
                inputs = outputs
        return _classifier([*layers, _unit(inputs, 1280)], 1280, 1000)

    return _exported(make, {"x": x}, {"x": {0: "batch"}})


def small_cnn(x: np.ndarray) -> onnx.ModelProto:
    def make():
        layers = [_unit(3, 32, 3, 2), _unit(32, 64, 3), nn.MaxPool2d(2), _unit(64, 128, 3)]
        return _classifier([*layers, _InvertedResidual(128, 128, 1, 1), _unit(128, 128, 3, 2)], 128, 10)

    return _exported(make, {"x": x}, {})


class _VisionTransformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 192, 16, 16)
        self.token, self.positions = (nn.Parameter(torch.randn(1, n, 192)) for n in (1, 197))
        self.head = nn.Linear(192, 1000)
        options = {"batch_first": True, "norm_first": True}
        self.blocks = nn.Sequential(
            *(nn.TransformerEncoderLayer(192, 3, 768, 0, "gelu", **options) for _ in range(12))
        )

    def forward(self, x):
        x = self.patches(x).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1)
        return self.head(self.blocks(x + self.positions)[:, 0])


def vit(x: np.ndarray) -> onnx.ModelProto:
    """ViT-Tiny."""
    return _exported(_VisionTransformer, {"x": x}, {"x": {0: "batch"}})


class _Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(5000, 128)
        self.lstm = nn.LSTM(128, 256, 2, batch_first=True, bidirectional=True)
        self.head = nn.Linear(512, 20)

    def forward(self, ids):
        return self.head(self.lstm(self.words(ids))[0])


def lstm(ids: np.ndarray) -> onnx.ModelProto:
    return _exported(_Tagger, {"ids": ids}, {"ids": {0: "batch", 1: "time"}})


def _norm(x):
    return x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)


class _DecoderLayer(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        widths = (WIDTH, CACHED_HEADS * HEAD, CACHED_HEADS * HEAD, WIDTH, hidden, hidden)
        self.q, self.k, self.v, self.out, self.gate, self.up = (nn.Linear(WIDTH, n, False) for n in widths)
        self.down = nn.Linear(hidden, WIDTH, False)

    def forward(self, x, rotated, bias, keys, values):
        (batch, length, _), normed = x.shape, _norm(x)

        def heads(layer, count):
            return layer(normed).view(batch, length, count, HEAD).transpose(1, 2)

        def shared(cache):
            shape = (batch, CACHED_HEADS, HEADS // CACHED_HEADS, cache.shape[2], HEAD)
            return cache[:, :, None].expand(shape).reshape(batch, HEADS, cache.shape[2], HEAD)

        keys = torch.cat([keys, rotated(heads(self.k, CACHED_HEADS))], 2)
        values = torch.cat([values, heads(self.v, CACHED_HEADS)], 2)
        scores = rotated(heads(self.q, HEADS)) @ shared(keys).transpose(2, 3) / HEAD**0.5 + bias
        x = x + self.out((scores.softmax(-1) @ shared(values)).transpose(1, 2).reshape(batch, length, WIDTH))
        normed = _norm(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed)), keys, values


class _Decoder(nn.Module):
    def __init__(self, layers, hidden):
        super().__init__()
        self.words, self.head = nn.Embedding(8192, WIDTH), nn.Linear(WIDTH, 8192, False)
        self.layers = nn.ModuleList(_DecoderLayer(hidden) for _ in range(layers))

    def forward(self, ids, mask, positions, *past):
        half, cached, length = HEAD // 2, past[0].shape[2], ids.shape[1]
        angles = positions[:, None, :, None].float() * 1e4 ** (-torch.arange(half) / half)
        angles = torch.cat([angles, angles], -1)
        cos, sin = angles.cos(), angles.sin()

        def rotated(x):
            return x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin

        is_later = torch.arange(cached + length)[None] > torch.arange(cached, cached + length)[:, None]
        bias = torch.where(is_later | (mask[:, None, None] == 0), -1e30, 0.0)
        x, present = self.words(ids), []
        for n, layer in enumerate(self.layers):
            x, *cache = layer(x, rotated, bias, *past[2 * n : 2 * n + 2])
            present += cache
        return self.head(_norm(x)), *present


def decoder(ids, mask, positions, *past: np.ndarray, hidden: int) -> onnx.ModelProto:
    """SmolLM2's layers, with a pair of cache ports for each."""
    layers = len(past) // 2
    caches = [f"{n}.{kind}" for n in range(layers) for kind in ("key", "value")]
    inputs = {"input_ids": ids, "attention_mask": mask, "position_ids": positions}
    axes = {name: {0: "batch_size", 1: "sequence_length"} for name in inputs}
    axes["attention_mask"][1] = "past_sequence_length + 1"
    for name, array in zip(caches, past, strict=True):
        inputs[f"past_key_values.{name}"] = array
        axes[f"past_key_values.{name}"] = {0: "batch_size", 2: "past_sequence_length"}
    return _exported(
        lambda: _Decoder(layers, hidden), inputs, axes, ["logits", *(f"present.{n}" for n in caches)]
    )
