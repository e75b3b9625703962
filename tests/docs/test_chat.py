"""The decoder of examples/chat.py at a tiny size, against NumPy's, which has no cache."""

import numpy as np
import pytest
from examples import chat
from ml_dtypes import bfloat16

import opkiln

WIDTH, HIDDEN, HEADS, GROUPS, SIZE, VOCABULARY, LAYERS, CAPACITY = 96, 160, 6, 2, 16, 50, 2, 40
CONFIG = {
    "hidden_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_key_value_heads": GROUPS,
    "num_hidden_layers": LAYERS,
    "max_position_embeddings": CAPACITY,
    "rms_norm_eps": 1e-5,
    "rope_theta": 100,
    "eos_token_id": -1,
}
LAYER = {
    "input_layernorm": (WIDTH,),
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (GROUPS * SIZE, WIDTH),
    "self_attn.v_proj": (GROUPS * SIZE, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "post_attention_layernorm": (WIDTH,),
    "mlp.gate_proj": (HIDDEN, WIDTH),
    "mlp.up_proj": (HIDDEN, WIDTH),
    "mlp.down_proj": (WIDTH, HIDDEN),
}


def random_weights(random, kind):
    """`kind` holds these exactly: each block is a power of 2 times integers, among them the least."""
    limit = 8 if kind == "int4" else 128
    shapes = {f"layers.{n}.{name}": shape for n in range(LAYERS) for name, shape in LAYER.items()}
    weights = {}
    for name, shape in (shapes | {"embed_tokens": (VOCABULARY, WIDTH), "norm": (WIDTH,)}).items():
        levels = random.integers(1 - limit, limit, shape).reshape(-1, 32)
        levels[:, 5] = -limit
        scales = random.choice([0, 0.25, -0.25, 0.125, -0.125], (len(levels), 1)) / limit
        weights[f"model.{name}.weight"] = bfloat16((levels * scales).reshape(shape) + (len(shape) == 1))
    return weights


def reference(weights, tokens):
    """The logits after each token, and each layer's keys and values."""
    w = {name[6:-7]: np.float64(array) for name, array in weights.items()}
    turns = np.exp(1j * np.outer(range(len(tokens)), 100 ** -np.linspace(0, 1, SIZE // 2, endpoint=False)))

    def norm(x, name):
        return x / np.sqrt((x * x).mean(axis=1, keepdims=True) + 1e-5) * w[name]

    def rotate(x):
        z = (x[..., : SIZE // 2] + 1j * x[..., SIZE // 2 :]) * turns
        return np.concatenate([z.real, z.imag], axis=2)

    x, caches = w["embed_tokens"][tokens], []
    for layer in (f"layers.{n}" for n in range(LAYERS)):
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (
            (h @ w[f"{layer}.self_attn.{each}_proj"].T).reshape(len(x), -1, SIZE).swapaxes(0, 1)
            for each in "qkv"
        )
        caches.append([rotate(k), v])
        k, v = np.repeat(caches[-1], HEADS // GROUPS, axis=1)
        p = np.tril(np.exp(rotate(q) @ k.mT / SIZE**0.5))
        mixed = (p / p.sum(axis=2, keepdims=True) @ v).swapaxes(0, 1).reshape(x.shape)
        x = x + mixed @ w[f"{layer}.self_attn.o_proj"].T
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = h @ w[f"{layer}.mlp.gate_proj"].T, h @ w[f"{layer}.mlp.up_proj"].T
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w[f"{layer}.mlp.down_proj"].T
    return norm(x, "norm") @ w["embed_tokens"].T, np.array(caches)


@pytest.mark.parametrize(
    "kind",
    ["float32", "int4", *(pytest.param(kind, marks=pytest.mark.exhaustive) for kind in ("bfloat16", "int8"))],
)
def test_prompts_and_steps_fill_the_cache_in_place(kind, tmp_path, quick_cc):
    random = np.random.default_rng(0)
    weights, tokens = random_weights(random, kind), random.integers(VOCABULARY, size=CAPACITY).tolist()
    logits, caches = reference(weights, tokens)
    chat.write_model(CONFIG, weights, kind, tmp_path)
    conversation = chat.Conversation(opkiln.load([chat.OPS, tmp_path]).decoder, CONFIG)
    arrays = list(conversation.caches)
    for array in arrays:
        array.fill(np.nan)  # so that reading past the filled part shows

    for stop in (1, 19, 20, 21, 26, 39, CAPACITY):
        ours = conversation.read(tokens[conversation.length : stop])
        np.testing.assert_allclose(ours, logits[stop - 1], rtol=0, atol=1e-4)
        np.testing.assert_allclose(np.array(arrays)[..., :stop, :], caches[..., :stop, :], rtol=0, atol=1e-4)
        assert np.isnan(np.array(arrays)[..., stop:, :]).all()
    with pytest.raises(ValueError, match="past <= Capacity - T"):
        conversation.read([0])

    conversation.length = 0
    reply = list(conversation.reply(tokens[:7], 5))
    assert reply == reference(weights, tokens[:7] + reply)[0][6:-1].argmax(axis=1).tolist()
    assert len(reply) == 5
