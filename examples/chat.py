"""Chats with SmolLM2-135M-Instruct, from its published weights.

    pip install . huggingface_hub 'tokenizers>=1'
    python examples/chat.py ["a question"] [--weights float32|bfloat16|int8|int4]

With no question, it reads one from each line. The first run downloads the model (270 MB), writes it as a
graph of the ops in chat.yaml into the folder `smollm-WEIGHTS`, and compiles that.
"""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import yaml
from huggingface_hub import hf_hub_download
from ml_dtypes import bfloat16
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

import opkiln

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
OPS = Path(__file__).with_suffix(".yaml")
DENSE = {"float32": "dense", "bfloat16": "dense", "int8": "dense_int8", "int4": "dense_int4"}


def narrow(weight: np.ndarray, kind: str) -> dict[str, np.ndarray]:
    """A matrix as the inputs of its dense op. A block's largest weight becomes the most negative integer."""
    if kind in ("float32", "bfloat16"):
        return {"weight": weight.astype(kind)}
    limit = 128 if kind == "int8" else 8
    blocks = np.float32(weight).reshape(len(weight), -1, 32)
    scale = np.take_along_axis(blocks, abs(blocks).argmax(axis=2, keepdims=True), axis=2) / -limit
    levels = np.rint(blocks / np.where(scale, scale, 1)).clip(-limit, limit - 1).reshape(weight.shape)
    if kind == "int8":
        return {"weight": np.int8(levels), "scale": scale[..., 0]}
    halves = np.uint8(levels + 8)
    return {"weight": halves[:, 0::2] | halves[:, 1::2] << 4, "scale": scale[..., 0]}


def write_model(config: dict, weights: dict[str, np.ndarray], kind: str, folder: Path) -> None:
    """Writes the graph `decoder(tokens, *caches, past=…)`, which gives the logits of the next token."""
    heads, groups = config["num_attention_heads"], config["num_key_value_heads"]
    size = config["hidden_size"] // heads
    inputs, constants, nodes = {"tokens": "int64[T]"}, {}, {}

    def node(op: str, attrs: dict | None = None, **ports: str | np.ndarray) -> str:
        name = f"{op}{len(nodes)}"
        for port, given in ports.items():
            if isinstance(given, np.ndarray):
                constants[f"{name}_{port}"], ports[port] = given, f"{name}_{port}"
        nodes[name] = {"op": op, "inputs": ports, "attrs": attrs or {}}
        return name

    def dense(x: str, name: str) -> str:
        return node(DENSE[kind], x=x, **narrow(weights[f"model.{name}.weight"], kind))

    def norm(x: str, name: str) -> str:
        gamma = np.float32(weights[f"model.{name}.weight"])
        return node("rms_norm", {"eps": config["rms_norm_eps"]}, x=x, gamma=gamma)

    def rows(x: str, *shape: int) -> str:
        return node("reshape", {"shape": ["T", *shape]}, x=x)

    def rotate(x: str) -> str:
        return node("rotate", x=rows(x, -1, size), cosine=f"{angles}.cosine", sine=f"{angles}.sine")

    def attention(x: str, name: str, cache: str) -> str:
        query = rows(rotate(dense(x, f"{name}.q_proj")), groups, heads // groups, size)
        key, value = rotate(dense(x, f"{name}.k_proj")), dense(x, f"{name}.v_proj")
        cache = node("append", {"past": "past"}, cache=cache, key=key, value=value)
        return dense(rows(node("attend", {"past": "past"}, query=query, cache=cache), -1), f"{name}.o_proj")

    def feed_forward(x: str, name: str) -> str:
        gate = node("silu", x=dense(x, f"{name}.gate_proj"))
        return dense(node("multiply", a=gate, b=dense(x, f"{name}.up_proj")), f"{name}.down_proj")

    frequency = np.float32(config["rope_theta"] ** -(np.arange(0, size, 2) / size))
    angles = node("rotary_angles", {"past": "past", "count": "T"}, frequency=frequency)
    x = node("embed", tokens="tokens", table=weights["model.embed_tokens.weight"].astype(bfloat16))
    for number in range(config["num_hidden_layers"]):
        layer, cache = f"layers.{number}", f"cache{number}"
        inputs[cache] = f"float32[2, {groups}, Capacity, {size}]"
        x = node("add", a=x, b=attention(norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn", cache))
        x = node("add", a=x, b=feed_forward(norm(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp"))
    last = node("slice", {"start": "T - 1"}, x=x)
    logits = dense(norm(last, "norm"), "embed_tokens")

    folder.mkdir(parents=True, exist_ok=True)
    save_file(constants, folder / "weights.safetensors")
    graph = {
        "graph": "decoder",
        "attrs": {"past": 0},
        "inputs": inputs,
        "requires": ["T >= 1"],
        "constants": {
            name: {"type": f"{array.dtype}{list(array.shape)}", "file": "weights.safetensors"}
            for name, array in constants.items()
        },
        "nodes": nodes,
        "outputs": {"logits": logits},
    }
    (folder / "decoder.yaml").write_text(yaml.safe_dump(graph, sort_keys=False, default_flow_style=None))


def load_config() -> dict:
    return json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())


def load_model(kind: str, folder: Path):
    if not (folder / "decoder.yaml").exists():
        write_model(load_config(), load_file(hf_hub_download(REPOSITORY, "model.safetensors")), kind, folder)
    return opkiln.load([OPS, folder]).decoder


class Conversation:
    """The keys and values of all the tokens so far."""

    def __init__(self, decoder, config: dict) -> None:
        size = config["hidden_size"] // config["num_attention_heads"]
        shape = 2, config["num_key_value_heads"], config["max_position_embeddings"], size
        self.caches = [np.zeros(shape, np.float32) for _ in range(config["num_hidden_layers"])]
        self.decoder, self.end, self.length = decoder, config["eos_token_id"], 0

    def read(self, tokens: list[int]) -> np.ndarray:
        """Takes in any number of tokens in one call, and gives the logits of the next."""
        logits = self.decoder(np.int64(tokens), *self.caches, past=self.length)
        self.length += len(tokens)
        return logits[0]

    def reply(self, prompt: list[int], most: int) -> Iterator[int]:
        """The likeliest token, again and again."""
        logits = self.read(prompt)
        for _ in range(most):
            if (token := int(logits.argmax())) == self.end:
                return
            yield token
            logits = self.read([token])


def turn(question: str, is_first: bool) -> str:
    """The model's chat template. A turn starts by closing the system's message, or the last reply."""
    opening = f"<|im_start|>system\n{SYSTEM}" if is_first else ""
    return f"{opening}<|im_end|>\n<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("question", nargs="?")
    parser.add_argument("--weights", choices=DENSE, default="float32")
    parser.add_argument("--most", type=int, default=256, help="tokens in a reply")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
    config = load_config()
    chat = Conversation(load_model(options.weights, Path(f"smollm-{options.weights}")), config)
    for question in [options.question] if options.question else sys.stdin:
        prompt = tokenizer.encode(turn(question.strip(), is_first=not chat.length)).ids
        if chat.length + len(prompt) + options.most > config["max_position_embeddings"]:
            sys.exit(f"the model reads at most {config['max_position_embeddings']} tokens: start again")
        stream = tokenizer.decode_stream()
        for token in chat.reply(prompt, options.most):
            print(stream.step(token) or "", end="", flush=True)
        print()


if __name__ == "__main__":
    main()
