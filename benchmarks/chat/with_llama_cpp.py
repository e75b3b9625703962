"""llama.cpp, timed by its own llama-bench, which feeds it random tokens.

Every matrix has the row's type, the logits' too. It has flash attention and a float16 cache, and with
Q8_0 and Q4_0 it rounds the activations to 8 bits.
"""

import json
import subprocess
from pathlib import Path

import gguf
import numpy as np
from examples import chat

from benchmarks.chat.files import cached, weight
from benchmarks.processes import Failure

TYPES = {"float32": "F32", "bfloat16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
NAMES = {
    "input_layernorm": "attn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "post_attention_layernorm": "ffn_norm",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def _write(path: Path, matrix_type: gguf.GGMLQuantizationType) -> None:
    config, writer = chat.load_config(), gguf.GGUFWriter(path, "llama")
    size = config["hidden_size"] // config["num_attention_heads"]
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")

    names = {"embed_tokens": "token_embd", "norm": "output_norm"}
    for n in range(config["num_hidden_layers"]):
        names |= {f"layers.{n}.{published}": f"blk.{n}.{name}" for published, name in NAMES.items()}
    for published, name in names.items():
        array = weight(published)
        if name.endswith(("attn_q", "attn_k")):  # its rotary embedding pairs neighbours, not halves
            array = np.reshape(array.reshape(-1, 2, size // 2, array.shape[1]).swapaxes(1, 2), array.shape)
        stored = matrix_type if array.ndim == 2 else gguf.GGMLQuantizationType.F32
        writer.add_tensor(f"{name}.weight", gguf.quantize(array, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def file(kind: str) -> Path:
    return cached(f"smollm-{TYPES[kind]}.gguf", lambda to: _write(to, gguf.GGMLQuantizationType[TYPES[kind]]))


def speeds(program: str, model: Path, threads: int, prompt: int, steps: int) -> tuple[float, float]:
    """Tokens a second, of the prompt and of the steps after it."""

    def run(*test: object) -> float:
        command = [program, "-m", model, "-t", threads, "-fa", 1, "-r", 1, "-o", "json", *test]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
        if done.returncode:
            raise Failure(f"{program}: {done.stderr[-2000:]}")
        return json.loads(done.stdout)[0]["avg_ts"]

    return run("-p", prompt, "-n", 0), run("-p", 0, "-d", prompt, "-n", steps)
