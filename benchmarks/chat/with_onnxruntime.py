"""ONNX Runtime on its fused operators, in the form that onnxruntime-genai's model builder writes.

GroupQueryAttention takes a packed product of queries, keys and values, and rotates them itself. Through IO
binding, each layer's past and present share one buffer. Only the last token gets logits.
"""

import logging
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from examples import chat
from onnx import TensorProto, helper, numpy_helper

from benchmarks.chat.files import cached, weight

FUSED = "com.microsoft"


def _cache_names(config: dict) -> list[str]:
    return [f"{n}.{part}" for n in range(config["num_hidden_layers"]) for part in ("key", "value")]


def _export(config: dict) -> onnx.ModelProto:
    heads, groups = config["num_attention_heads"], config["num_key_value_heads"]
    size, eps = config["hidden_size"] // heads, config["rms_norm_eps"]
    nodes, constants = [], []

    def constant(array: np.ndarray) -> str:
        constants.append(numpy_helper.from_array(array, f"constant{len(constants)}"))
        return constants[-1].name

    def node(operator: str, *inputs: str, **attributes: object) -> str:
        name = f"{operator}{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def dense(x: str, *names: str) -> str:
        return node("MatMul", x, constant(np.concatenate([weight(name) for name in names]).T))

    def add_and_norm(x: str, y: str, name: str) -> tuple[str, str]:
        normed = node(
            "SkipSimplifiedLayerNormalization", x, y, constant(weight(name)), domain=FUSED, epsilon=eps
        )
        nodes[-1].output.extend(["", "", f"{normed}.sum"])
        return f"{normed}.sum", normed

    def attention(x: str, n: int) -> str:
        packed = dense(x, *(f"layers.{n}.self_attn.{each}_proj" for each in "qkv"))
        inputs = packed, "", "", f"past.{n}.key", f"past.{n}.value", "last", "total", *tables
        y = node(
            "GroupQueryAttention", *inputs, domain=FUSED, num_heads=heads, kv_num_heads=groups, do_rotary=1
        )
        nodes[-1].output.extend([f"present.{n}.key", f"present.{n}.value"])
        return dense(y, f"layers.{n}.self_attn.o_proj")

    frequency = config["rope_theta"] ** -(np.arange(0, size, 2) / size)
    angles = np.outer(range(config["max_position_embeddings"]), frequency)
    tables = [constant(np.float32(function(angles))) for function in (np.cos, np.sin)]
    norms = [*(f"layers.{n}.input_layernorm" for n in range(config["num_hidden_layers"])), "norm"]
    x = node("Gather", constant(weight("embed_tokens")), "tokens")
    normed = node("SimplifiedLayerNormalization", x, constant(weight(norms[0])), epsilon=eps)
    for n, next_norm in enumerate(norms[1:]):
        x, normed = add_and_norm(x, attention(normed, n), f"layers.{n}.post_attention_layernorm")
        gate, up = (dense(normed, f"layers.{n}.mlp.{each}_proj") for each in ("gate", "up"))
        gated = node("Mul", node("Mul", gate, node("Sigmoid", gate)), up)
        x, normed = add_and_norm(x, dense(gated, f"layers.{n}.mlp.down_proj"), next_norm)
    dense(node("Gather", normed, constant(np.int64([-1])), axis=1), "embed_tokens")
    nodes[-1].output[0] = "logits"

    port = helper.make_tensor_value_info
    past, present = (
        [port(f"{when}.{name}", TensorProto.FLOAT, [1, groups, when, size]) for name in _cache_names(config)]
        for when in ("past", "present")
    )
    lengths = port("last", TensorProto.INT32, [1]), port("total", TensorProto.INT32, [])
    inputs = [port("tokens", TensorProto.INT64, [1, "T"]), *lengths, *past]
    outputs = [port("logits", TensorProto.FLOAT, [1, 1, config["vocab_size"]]), *present]
    graph = helper.make_graph(nodes, "smollm", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(FUSED, 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def float32_file() -> Path:
    return cached("smollm.onnx", lambda to: onnx.save(_export(chat.load_config()), to))


def quantised_file(bits: int, accuracy_level: int | None) -> Path:
    """MatMulNBits, from ONNX Runtime's own quantiser. At level 4 it rounds the activations to 8 bits too."""

    def write(path: Path) -> None:
        from onnxruntime.quantization import matmul_nbits_quantizer as nbits

        logging.disable(logging.INFO)  # that import turns on every library's log
        settings = {"bits": bits, "block_size": 32, "is_symmetric": True, "accuracy_level": accuracy_level}
        quantizer = nbits.MatMulNBitsQuantizer(onnx.load(float32_file()), **settings)
        quantizer.process()
        onnx.save(quantizer.model.model, path)

    return cached(f"smollm-int{bits}-level{accuracy_level or 0}.onnx", write)


class Conversation:
    def __init__(self, file: Path, config: dict, threads: int) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        self._session = onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
        self._binding = self._session.io_binding()
        size = config["hidden_size"] // config["num_attention_heads"]
        shape = 1, config["num_key_value_heads"], config["max_position_embeddings"], size
        self._logits = np.zeros((1, 1, config["vocab_size"]), np.float32)
        self._caches = {name: np.zeros(shape, np.float32) for name in _cache_names(config)}
        self._binding.bind_ortvalue_output("logits", onnxruntime.OrtValue.ortvalue_from_numpy(self._logits))
        for name, array in self._caches.items():
            shared = onnxruntime.OrtValue.ortvalue_from_numpy(array)
            self._binding.bind_ortvalue_input(f"past.{name}", shared)
            self._binding.bind_ortvalue_output(f"present.{name}", shared)
        self.length = 0

    def read(self, tokens: list[int]) -> np.ndarray:
        self.length += len(tokens)
        feed = {
            "tokens": np.int64([tokens]),
            "last": np.int32([self.length - 1]),
            "total": np.array(self.length, np.int32),
        }
        for name, array in feed.items():
            self._binding.bind_cpu_input(name, array)
        self._session.run_with_iobinding(self._binding)
        return self._logits[0, 0]


start = Conversation
