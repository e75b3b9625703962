"""ONNX Runtime's own operators, held against it."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import ValueInfoProto, helper, numpy_helper

from opkiln.onnx import ModelError
from opkiln.onnx.backend import load_drafts
from opkiln.onnx.convert import convert

RANDOM = np.random.default_rng(0)


@dataclass
class Given:
    """An input of the model. `axes` names the leading ones, with `_` for one that is fixed."""

    array: np.ndarray
    axes: str = ""

    def declared(self, name):
        symbols = dict(enumerate(self.axes))
        shape = [
            size if symbols.get(n, "_") == "_" else symbols[n] for n, size in enumerate(self.array.shape)
        ]
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(self.array.dtype), shape)


def case(operator, *inputs, outputs="y", domain="com.microsoft", **attributes):
    """A model of one node, and its inputs. Each letter of `outputs` is one, and `_` leaves one out."""
    named = {f"x{n}": x for n, x in enumerate(inputs)}
    results = [name.strip("_") for name in outputs]
    wired = ["" if x is None else name for name, x in named.items()]
    graph = helper.make_graph(
        [helper.make_node(operator, wired, results, domain=domain, **attributes)],
        "one",
        [x.declared(name) for name, x in named.items() if isinstance(x, Given)],
        [ValueInfoProto(name=name) for name in results if name],
        [
            numpy_helper.from_array(x, name)
            for name, x in named.items()
            if isinstance(x, np.ndarray | np.generic)
        ],
    )
    opsets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=10)
    return model, [np.asarray(x.array) for x in inputs if isinstance(x, Given)]


def real(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def byte(*shape, dtype=np.uint8):
    """Signed ones have 7 bits, so that ONNX Runtime's products do not saturate without VNNI."""
    return RANDOM.integers(*((0, 256) if dtype is np.uint8 else (-64, 64)), shape).astype(dtype)


def signed(*shape):
    return byte(*shape, dtype=np.int8)


def scales(*shape):
    return RANDOM.uniform(0.01, 0.02, shape).astype(np.float32)


def tokens(width, length=3):
    return Given(real(2, length, width), "BS")


def quantised(*shape):
    return Given(byte(*shape)), scales(), np.uint8(120)


def past(heads, length=4, width=8):
    return Given(real(2, heads, length, width), "B_P")


def grouped(length, before, last, total, *later, packed=False, width=8, outputs="ykv", **attributes):
    """`last` has the last position of each row. The cache holds `before` positions."""
    batch = len(last)
    parts = [8 * width] if packed else [4 * width, 2 * width, 2 * width]
    new = [Given(real(batch, length, each), "BS") for each in parts] + [None] * (3 - len(parts))
    cache = [None if before is None else Given(real(batch, 2, before, width), "B_P") for _ in "kv"]
    lengths = Given(np.int32(last), "B"), total
    return case(
        "GroupQueryAttention",
        *new,
        *cache,
        *lengths,
        *later,
        outputs=outputs,
        num_heads=4,
        kv_num_heads=2,
        **attributes,
    )


def few_bits(bits, zeros=None, depth=40, **attributes):
    blocks = -(-depth // 16)
    weights = byte(5, blocks, 2 * bits), scales(5 * blocks), zeros, None, real(5)
    return case("MatMulNBits", tokens(depth), *weights, K=depth, N=5, bits=bits, block_size=16, **attributes)


IDS, MASK = Given(np.int32([[1, 5, 2], [0, 3, 3]]), "BS"), Given(np.int32([[1, 1, 1], [1, 1, 0]]), "BS")
OUT = np.float32(0.03), np.uint8(100)
TABLES = real(12, 8), real(12, 8)
QKV = tokens(6), real(6, 48), real(48)
IMAGE = Given(real(1, 2, 5, 5))

CASES = {
    "gelu": case("Gelu", tokens(4)),
    "bias_gelu": case("BiasGelu", tokens(4), real(4)),
    "fast_gelu": case("FastGelu", tokens(4), real(4)),
    "quick_gelu": case("QuickGelu", tokens(4)),
    "matmul": case(
        "FusedMatMul", Given(real(4, 2, 3)), real(2, 5, 4), alpha=0.5, transA=1, transBatchA=1, transB=1
    ),
    "gemm": case(
        "FusedGemm",
        Given(real(3, 4)),
        real(5, 4),
        real(5),
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.2,
    ),
    "conv": case(
        "FusedConv",
        IMAGE,
        real(2, 2, 3, 3),
        real(2),
        IMAGE,
        pads=[1] * 4,
        activation="Clip",
        activation_params=[0.0, 6.0],
    ),
    "layer_norm": case("LayerNormalization", tokens(4), real(4), real(4), domain=""),
    "rms_norm": case("SimplifiedLayerNormalization", tokens(4), real(4), domain="", outputs="yr"),
    "skip_norm": case(
        "SkipLayerNormalization", tokens(4), tokens(4), real(4), real(4), real(4), outputs="ymrs"
    ),
    "skip_rms_norm": case("SkipSimplifiedLayerNormalization", tokens(4), tokens(4), real(4), outputs="ymrs"),
    "embed": case(
        "EmbedLayerNormalization",
        IDS,
        MASK,
        real(6, 4),
        real(5, 4),
        real(2, 4),
        real(4),
        real(4),
        MASK,
        outputs="yms",
    ),
    "embed_at": case(
        "EmbedLayerNormalization",
        IDS,
        None,
        real(6, 4),
        real(6, 4),
        None,
        real(4),
        real(4),
        None,
        IDS,
        outputs="ym",
    ),
    "attention_ends": case("Attention", *QKV, Given(np.int32([3, 1]), "B"), num_heads=2),
    "attention_spans": case(
        "Attention", Given(real(2, 3, 6)), *QKV[1:], Given(np.int32([3, 2, 1, 0])), num_heads=2, scale=0.1
    ),
    "attention_widths": case(
        "Attention", *QKV, MASK, None, Given(real(1, 2, 3, 3)), num_heads=2, qkv_hidden_sizes=[12, 12, 24]
    ),
    "attention_past": case(
        "Attention",
        *QKV,
        None,
        Given(real(2, 2, 2, 4, 8), "_B_P"),
        outputs="yp",
        num_heads=2,
        unidirectional=1,
    ),
    "heads_cross": case(
        "MultiHeadAttention",
        tokens(16),
        Given(real(2, 5, 16)),
        Given(real(2, 5, 8)),
        real(40),
        Given(np.int32(real(2, 3, 5) > 0)),
        num_heads=2,
        mask_filter_value=-5.0,
    ),
    "heads_cached": case("MultiHeadAttention", tokens(16), past(2), past(2), real(48), num_heads=2),
    "heads_past": case(
        "MultiHeadAttention",
        *[tokens(16) for _ in "qkv"],
        None,
        None,
        None,
        past(2),
        past(2),
        outputs="ykv",
        num_heads=2,
        unidirectional=1,
    ),
    "rotary": case("RotaryEmbedding", tokens(32), Given(np.int64([4])), *TABLES),
    "rotary_part": case(
        "RotaryEmbedding",
        Given(real(2, 2, 3, 20)),
        Given(np.int64(IDS.array)),
        *TABLES,
        interleaved=1,
        rotary_embedding_dim=16,
        num_heads=2,
    ),
    "grouped_prompt": grouped(3, None, [2, 2], np.int32(3), packed=True, softcap=2.0, scale=0.5),
    "grouped_ragged": grouped(1, 4, [4, 2], Given(np.int32(5)), *TABLES, width=16, do_rotary=1),
    "grouped_chunk": grouped(
        3, 4, [6], np.int32(7), *TABLES, width=32, do_rotary=1, rotary_interleaved=1, local_window_size=2
    ),
    "grouped_roomy": grouped(1, 8, [4, 4], np.int32(5), outputs="ykv", smooth_softmax=1),
    "grouped_sinks": grouped(1, 4, [4, 4], np.int32(5), None, None, None, Given(real(2, 1, 1, 5)), real(4)),
    "quantize": case("QuantizeLinear", tokens(4), np.float32(1e-4), np.int16(3)),
    "dequantize": case("DequantizeLinear", Given(byte(2, 3)), scales(3), byte(3), axis=1),
    "add": case("QLinearAdd", *quantised(4, 9), *quantised(9), *OUT),
    "multiply": case(
        "QLinearMul", Given(signed(4, 9)), scales(), np.int8(0), signed(9), scales(), np.int8(3), scales()
    ),
    "sigmoid": case("QLinearSigmoid", *quantised(4, 9), *OUT),
    "leaky_relu": case("QLinearLeakyRelu", *quantised(4, 9), *OUT, alpha=0.3),
    "softmax": case(
        "QLinearSoftmax", *quantised(4, 3, 3), np.float32(1 / 256), np.uint8(0), opset=13, axis=1
    ),
    "global_pool": case("QLinearGlobalAveragePool", *quantised(2, 3, 3, 4), *OUT, channels_last=1),
    "pool": case("QLinearAveragePool", *quantised(1, 2, 5, 5), *OUT, kernel_shape=[3, 3], pads=[1] * 4),
    "where": case("QLinearWhere", Given(real(4, 9) > 0), *quantised(4, 9), *quantised(4, 9), *OUT),
    "concat": case("QLinearConcat", *OUT, *quantised(2, 3), *quantised(2, 5), axis=-1),
    "byte_gemm": case(
        "QGemm",
        *quantised(3, 8),
        signed(5, 8),
        scales(5),
        np.zeros(5, np.int8),
        np.int32(99 * real(5)),
        *OUT,
        transB=1,
    ),
    "byte_gemm_to_float": case(
        "QGemm", *quantised(8, 3), signed(8, 5), scales(), np.int8(1), transA=1, alpha=0.5
    ),
    "to_float": case(
        "MatMulIntegerToFloat",
        Given(byte(2, 3, 8)),
        signed(8, 5),
        scales(1),
        scales(5),
        byte(1),
        signed(5),
        real(5),
    ),
    "dynamic": case("DynamicQuantizeMatMul", tokens(8), signed(8, 5), scales(5), None, real(5)),
    "byte_attention": case(
        "QAttention",
        Given(byte(2, 3, 6)),
        signed(6, 48),
        real(48),
        scales(),
        scales(),
        MASK,
        np.uint8(120),
        np.int8(0),
        num_heads=2,
    ),
    "byte_embed": case(
        "QEmbedLayerNormalization",
        IDS,
        MASK,
        byte(6, 4),
        byte(5, 4),
        byte(2, 4),
        byte(4),
        byte(4),
        MASK,
        *scales(5),
        *byte(5),
        outputs="ym",
    ),
    "four_bits": few_bits(4),
    "four_bits_packed_zeros": few_bits(4, byte(5, 2)),
    "four_bits_real_zeros": few_bits(4, real(5, 3) + 8),
    "four_bits_given_zeros": few_bits(4, Given(byte(5, 2))),
    "two_bits": few_bits(2, byte(5, 1), depth=64),
    "eight_bits": few_bits(8, byte(5, 3)),
    "gather_bits": case(
        "GatherBlockQuantized",
        byte(6, 24),
        Given(np.int64([[1, -1]])),
        scales(6, 3),
        byte(6, 2),
        block_size=16,
    ),
    "gather_int4": case(
        "GatherBlockQuantized",
        (signed(6, 48) >> 3).astype(ml_dtypes.int4),
        Given(np.int64([[1, -1]])),
        scales(6, 3),
        (signed(6, 3) >> 3).astype(ml_dtypes.int4),
        block_size=16,
    ),
    "gather_uint4": case(
        "GatherBlockQuantized",
        (byte(6, 40) >> 4).astype(ml_dtypes.uint4),
        Given(np.int32([4])),
        scales(6, 3),
        block_size=16,
    ),
}


def assert_agree(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        if theirs.dtype.kind == "f":
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
        else:
            assert ours.dtype == theirs.dtype and np.abs(np.int64(ours) - theirs).max() <= (
                theirs.itemsize < 4
            )
            assert np.mean(ours == theirs) > 0.9
        assert ours.shape == theirs.shape


@pytest.mark.parametrize("name", CASES)
def test_an_operator_agrees_with_onnx_runtime(name, interpreted, onnx_runtime):
    model, inputs = CASES[name]
    assert_agree(interpreted(model)(*inputs), onnx_runtime(model)(*inputs))


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (grouped(1, 4, [4], np.int32(5), qk_output=1), "qk_output=1 is not supported"),
        (
            grouped(1, 4, [4], np.int32(5), kv_cache_bit_width=4),
            "the attribute `kv_cache_bit_width` is not supported",
        ),
        (
            grouped(1, 4, [4], np.int32(5), None, None, np.int64([[4]])),
            "the input position_ids is not supported",
        ),
        (case("Attention", *QKV), "Attention needs the attribute `num_heads`"),
        (case("BiasGelu", tokens(4), byte(4)), "the input bias cannot be uint8"),
        (case("MoE", tokens(4)), "the operator com.microsoft.MoE is not supported"),
    ],
)
def test_what_is_not_understood_is_refused(node, message):
    with pytest.raises(ModelError, match=message):
        convert(node[0])


DECODER = """
    <ir_version: 10, opset_import: ["" : 14, "com.microsoft" : 1]>
    layer (float[B, S, 32] x, int64[B, T] mask, float[B, 1, P, 16] past_k, float[B, 1, P, 16] past_v)
        => (float[B, S, 32] y, float[B, 1, T, 16] k, float[B, 1, T, 16] v)
        <int64 one = {1}, int64[1] axis = {1}> {
        count = ReduceSum(mask, axis)
        last = Sub(count, one)
        seqlens = Cast<to = 6>(last)
        shape = Shape(mask)
        length = Gather(shape, one)
        total = Cast<to = 6>(length)
        qkv = com.microsoft.MatMulNBits<K = 32, N = 64, bits = 4, block_size = 16>(x, weight, scales)
        h, k, v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1, do_rotary = 1>(
            qkv, "", "", past_k, past_v, seqlens, total, cosines, sines)
        y = com.microsoft.SkipSimplifiedLayerNormalization(h, x, gamma)
    }
"""


@pytest.mark.usefixtures("quick_cc")
def test_a_compiled_decoder_follows_onnx_runtime_from_its_prompt_on(onnx_runtime):
    model = onnx.parser.parse_model(DECODER)
    weights = {"weight": byte(64, 2, 8), "scales": scales(64, 2), "gamma": real(32)}
    weights |= {"cosines": TABLES[0], "sines": TABLES[1]}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    ours, theirs = load_drafts({"decoder": convert(model)})["decoder"], onnx_runtime(model)

    cache = [real(1, 1, 0, 16)] * 2
    for new in (5, 1, 3):
        inputs = real(1, new, 32), np.ones((1, cache[0].shape[2] + new), np.int64), *cache
        _, *cache = found = ours(*inputs)
        assert_agree(found, theirs(*inputs))
    with pytest.raises(ValueError, match="0 <= last"):
        ours(inputs[0], 0 * inputs[1], *inputs[2:])
