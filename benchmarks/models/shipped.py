"""Thirteen models of the kinds that people ship: deep, quantised, optimised, and sized by their data."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from benchmarks.models import distances
from benchmarks.models.zoo import MINILM, Model, download, normal, tokens

PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def _network(name: str, inputs: Callable[[], list[np.ndarray]], **options: int) -> onnx.ModelProto:
    from benchmarks.models import networks

    return getattr(networks, name)(*inputs(), **options)


def _exported(name: str, shape: str, inputs: Callable[[], list[np.ndarray]], network="", **options) -> Model:
    return Model(name, shape, inputs, partial(_network, network or name, inputs, **options), 1e-4)


def _one_token(layers: int) -> list[np.ndarray]:
    past = np.random.default_rng(1).standard_normal((2 * layers, 1, 3, 256, 64), np.float32)
    return [np.int64([[5]]), np.ones((1, 257), np.int64), np.int64([[256]]), *past]


def _minilm() -> onnx.ModelProto:
    return onnx.load(download(MINILM, "onnx/model.onnx"))


def _half() -> onnx.ModelProto:
    from onnxruntime.transformers import float16, onnx_model

    converted = onnx_model.OnnxModel(float16.convert_float_to_float16(_minilm(), keep_io_types=True))
    converted.topological_sort()
    return converted.model


def _four_bits() -> onnx.ModelProto:
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(_minilm(), block_size=32, is_symmetric=True)
    quantizer.process()
    return quantizer.model.model


def _optimized() -> onnx.ModelProto:
    from onnxruntime.transformers import optimizer

    return optimizer.optimize_model(
        str(download(MINILM, "onnx/model.onnx")), "bert", 12, 384, opt_level=0
    ).model


def _small_image() -> list[np.ndarray]:
    return normal(1, 3, 128, 128)


def _calibrated(form: str) -> onnx.ModelProto:
    from onnxruntime import quantization

    batches = iter([{"x": _small_image()[0]}])

    class Reader(quantization.CalibrationDataReader):
        def get_next(self):
            return next(batches, None)

    with tempfile.TemporaryDirectory() as folder:
        floats, result = Path(folder, "floats.onnx"), Path(folder, "result.onnx")
        quantization.quant_pre_process(_network("small_cnn", _small_image), floats, skip_symbolic_shape=True)
        options = {
            "per_channel": True,
            "activation_type": quantization.QuantType.QUInt8,
            "reduce_range": True,
        }
        quantization.quantize_static(floats, result, Reader(), quantization.QuantFormat[form], **options)
        return onnx.load(result)


def _detector() -> onnx.ModelProto:
    return onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 17]>
        head (float[1, 100, 4] boxes, float[1, 3, 100] logits) => (float[K, 4] kept)
        <int64[1] most = {20}, float[1] iou = {0.5}, float[1] least = {0.3},
         int64 two = {2}, int64[1] zero = {0}> {
            scores = Sigmoid(logits)
            chosen = NonMaxSuppression(boxes, scores, most, iou, least)
            index = Gather<axis = 1>(chosen, two)
            flat = Squeeze(boxes, zero)
            kept = Gather(flat, index)
        }
    """)


def _boxes() -> list[np.ndarray]:
    corners = np.random.default_rng(0).random((1, 100, 2), np.float32)
    return [np.concatenate([corners, corners + 0.3], -1), *normal(1, 3, 100)]


def _phonemes() -> list[np.ndarray]:
    """With both scales of noise at 0, the speech is the same in every run."""
    return [np.random.default_rng(0).integers(3, 120, (1, 40)), np.int64([40]), np.float32([0, 1, 0])]


_IMAGE, _TOKENS = (
    ("1 x 3 x 224 x 224", partial(normal, 1, 3, 224, 224)),
    ("1 x 128 tokens", partial(tokens, 1, 128)),
)
_STEP = "1 token after 256"

SHIPPED = {
    model.name: model
    for model in (
        _exported("mobilenet", *_IMAGE),
        _exported("vit", *_IMAGE),
        _exported("tagger", "1 x 100 tokens", lambda: [tokens(1, 100)[0] % 5000], "lstm"),
        _exported("decoder", _STEP, partial(_one_token, 4), hidden=1536),
        _exported("decoder30", _STEP, partial(_one_token, 30), "decoder", hidden=64),
        Model("fp16", *_TOKENS, _half, 5e-3),
        Model("quantized", *_TOKENS, None, 3e-2, (MINILM, "onnx/model_quantized.onnx")),
        Model("q4", *_TOKENS, _four_bits, 2e-2),
        Model("qdq", "1 x 3 x 128 x 128", _small_image, partial(_calibrated, "QDQ"), 2e-2),
        Model("qoperator", "1 x 3 x 128 x 128", _small_image, partial(_calibrated, "QOperator"), 2e-2),
        Model("optimized", *_TOKENS, _optimized, 1e-4),
        Model("detector", "100 boxes, 3 classes", _boxes, _detector, 1e-4),
        Model("piper", "40 phonemes", _phonemes, None, 1e-2, PIPER),
    )
}


def _hello_world() -> list[np.ndarray]:
    """The phonemes, a random style and the speed."""
    ids = [0, 50, 83, 54, 156, 57, 135, 16, 65, 156, 87, 158, 54, 46, 0]
    return [np.int64([ids]), normal(1, 256)[0] / 10, np.float32([1])]


def _kokoro() -> onnx.ModelProto:
    """With the phase of a negative real number at +pi, as in torch.

    The export tests `imag > 0`, which in the two real bins of each frame reads the sign of a rounding error.
    """
    model = onnx.load(download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model.onnx"))
    (test,) = (n for n in model.graph.node if n.output == ["/decoder/decoder/generator/Greater_output_0"])
    test.input[1] = "below_rounding"
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(-1e-5), test.input[1]))
    return model


# Rounding errors decide the phases of its wave, so its error is that of the spectrogram, in decibels.
KOKORO = Model("kokoro", "13 phonemes", _hello_world, _kokoro, 3, distance=distances.spectral)
