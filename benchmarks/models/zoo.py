"""The models: each is made or fetched once, into opkiln's cache folder."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from benchmarks.models import distances
from opkiln.settings import cache_folder

MINILM = "Xenova/all-MiniLM-L6-v2"
RESNET = "timm/resnet18.a1_in1k"


def download(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(repository, file))


class Network:
    """Collects the nodes of a model whose weights are given by name."""

    def __init__(self, weights: dict[str, np.ndarray]) -> None:
        self.weights = weights
        self._nodes: list[onnx.NodeProto] = []

    def add(self, scope: str, operator: str, *inputs: str, **attributes: object) -> str:
        name = f"/{scope.replace('.', '/')}/{operator}"
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def dense(self, scope: str, x: str) -> str:
        return self.add(scope, "Gemm", x, f"{scope}.weight", f"{scope}.bias", transB=1)

    def model(self, name: str, input_shape: list[int], output: str, width: int) -> onnx.ModelProto:
        """The last node gives the output. The batch size is left open."""
        self._nodes[-1].output[0] = output
        used = dict.fromkeys(name for node in self._nodes for name in node.input if name in self.weights)
        graph = helper.make_graph(
            self._nodes,
            name,
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["N", *input_shape])],
            [helper.make_tensor_value_info(output, TensorProto.FLOAT, ["N", width])],
            [numpy_helper.from_array(self.weights[name], name) for name in used],
        )
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _seeded(**shapes: tuple[int, ...]) -> Network:
    random, weights = np.random.default_rng(0), {}
    for layer, shape in shapes.items():
        scale = np.prod(shape[1:]) ** -0.5
        weights[f"{layer}.weight"] = random.normal(0, scale, shape).astype(np.float32)
        weights[f"{layer}.bias"] = random.normal(0, 0.1, shape[0]).astype(np.float32)
    return Network(weights)


def mlp() -> onnx.ModelProto:
    net, x = _seeded(fc1=(64, 32), fc2=(64, 64), fc3=(8, 64)), "x"
    for layer in ("fc1", "fc2"):
        x = net.add(layer, "Tanh", net.dense(layer, x))
    net.dense("fc3", x)
    return net.model("mlp", [32], "y", 8)


def lenet() -> onnx.ModelProto:
    net = _seeded(conv1=(6, 1, 5, 5), conv2=(16, 6, 5, 5), fc1=(120, 400), fc2=(84, 120), fc3=(10, 84))
    x = "x"
    for layer in ("conv1", "conv2"):
        x = net.add(layer, "Relu", net.add(layer, "Conv", x, f"{layer}.weight", f"{layer}.bias"))
        x = net.add(layer, "MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    x = net.add("fc1", "Flatten", x)
    for layer in ("fc1", "fc2"):
        x = net.add(layer, "Relu", net.dense(layer, x))
    net.dense("fc3", x)
    return net.model("lenet", [1, 32, 32], "logits", 10)


def resnet18() -> onnx.ModelProto:
    from safetensors.numpy import load_file

    net = Network(load_file(download(RESNET, "model.safetensors")))

    def convolve(x: str, conv: str, norm: str, stride: int) -> str:
        pad = net.weights[f"{conv}.weight"].shape[-1] // 2
        x = net.add(conv, "Conv", x, f"{conv}.weight", strides=[stride] * 2, pads=[pad] * 4)
        statistics = (f"{norm}.{part}" for part in ("weight", "bias", "running_mean", "running_var"))
        return net.add(norm, "BatchNormalization", x, *statistics)

    x = net.add("act1", "Relu", convolve("x", "conv1", "bn1", 2))
    x = net.add("maxpool", "MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{n}" for stage in (1, 2, 3, 4) for n in (0, 1)):
        shrinks = f"{block}.downsample.0.weight" in net.weights
        y = convolve(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1)
        y = convolve(net.add(f"{block}.act1", "Relu", y), f"{block}.conv2", f"{block}.bn2", 1)
        if shrinks:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = net.add(f"{block}.act2", "Relu", net.add(block, "Add", y, x))
    net.dense("fc", net.add("pool", "Flatten", net.add("pool", "GlobalAveragePool", x)))
    return net.model("resnet18", [3, 224, 224], "logits", 1000)


def normal(*shape: int) -> list[np.ndarray]:
    return [np.random.default_rng(1).standard_normal(shape, np.float32)]


def tokens(batch: int, length: int) -> list[np.ndarray]:
    """MiniLM's inputs. Every sequence after the first ends in some padding."""
    ids = np.random.default_rng(1).integers(1000, 30000, (batch, length))
    mask = np.arange(length) < np.maximum(length - 2 * np.arange(batch), 1)[:, None]
    return [ids, mask.astype(np.int64), np.zeros_like(ids)]


@dataclass(frozen=True)
class Model:
    """A model that has no `make` is downloaded from its `source`.

    With a `tolerance`, the error of its first output is its `distance`. Otherwise it is the greatest.
    """

    name: str
    shape: str
    inputs: Callable[[], list[np.ndarray]]
    make: Callable[[], onnx.ModelProto] | None = None
    tolerance: float | None = None
    source: tuple[str, str] = (MINILM, "onnx/model.onnx")
    distance: Callable[[np.ndarray, np.ndarray], float] = distances.relative

    def file(self) -> Path:
        if self.make is None:
            return download(*self.source)
        path = cache_folder() / "models" / f"{self.name}.onnx"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_bytes(self.make().SerializeToString())
            partial.replace(path)
        return path


MODELS = {
    model.name: model
    for model in (
        Model("resnet18", "1 x 3 x 224 x 224", lambda: normal(1, 3, 224, 224), resnet18),
        Model("minilm", "1 x 128 tokens", lambda: tokens(1, 128)),
        Model("lenet", "1 x 1 x 32 x 32", lambda: normal(1, 1, 32, 32), lenet),
        Model("mlp", "1 x 32", lambda: normal(1, 32), mlp),
    )
}
