"""Real models, compiled, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from benchmarks.models import distances, zoo
from benchmarks.models.shipped import KOKORO

import opkiln
from opkiln.onnx import import_model
from support import missing

pytestmark = pytest.mark.usefixtures("quick_cc")


def fetched(name):
    try:
        return zoo.MODELS[name].file()
    except OSError as error:
        return missing(f"the model {name} ({type(error).__name__})", "it is downloaded from Hugging Face")


def built(name, folder):
    import_model(fetched(name), folder, name)
    return getattr(opkiln.load(folder, ops=[name]), name)


@pytest.mark.parametrize("name", [pytest.param("resnet18", marks=pytest.mark.exhaustive), "lenet", "mlp"])
def test_a_network_matches_at_two_batch_sizes(name, onnx_runtime, tmp_path):
    ours, theirs = built(name, tmp_path), onnx_runtime(fetched(name))
    (example,) = zoo.MODELS[name].inputs()
    for batch in (1, 2):
        (x,) = zoo.normal(batch, *example.shape[1:])
        np.testing.assert_allclose(ours(x), theirs(x)[0], rtol=0, atol=1e-4, strict=True)


def test_minilm_matches_at_every_size_and_embeds_sentences(onnx_runtime, tmp_path):
    ours, theirs = built("minilm", tmp_path), onnx_runtime(fetched("minilm"))
    for batch, length in ((1, 1), (3, 7), (1, 70)):
        inputs = zoo.tokens(batch, length)
        np.testing.assert_allclose(ours(*inputs), theirs(*inputs)[0], rtol=0, atol=1e-4, strict=True)
    with pytest.raises(ValueError, match="SequenceLength <= 512"):
        ours(*zoo.tokens(1, 513))

    from examples.embed_sentences import SENTENCES, embed

    vectors = embed(ours, SENTENCES)
    similarity = vectors @ vectors.T - np.eye(len(SENTENCES))
    assert similarity.argmax(axis=1).tolist() == [2, 3, 0, 1]


@pytest.mark.exhaustive
def test_piper_speaks_as_in_onnx_runtime(onnx_runtime, tmp_path):
    from examples import speak

    piper, settings = speak.load_model(tmp_path), speak.load_settings()
    ids = speak.phoneme_ids("həlˈəʊ, wˈɜːld.", settings)  # noqa: RUF001
    inputs = ids, np.int64([ids.shape[1]]), np.float32([0, 1, 0])
    theirs = onnx_runtime(zoo.download(speak.REPOSITORY, speak.VOICE))
    np.testing.assert_allclose(piper(*inputs), theirs(*inputs)[0], rtol=0, atol=1e-3, strict=True)


def test_the_spectral_distance_hears_pitch_and_loudness_but_no_phase():
    angles = np.arange(24_000) * 0.1
    wave = np.sin(angles)
    assert distances.spectral(np.cos(angles), wave) < 0.01
    assert distances.spectral(np.sin(angles * 1.5), wave) > KOKORO.tolerance
    (noise,) = zoo.normal(24_000)
    assert distances.spectral(2 * noise, noise) == pytest.approx(6.02, abs=0.01)


@pytest.mark.exhaustive
def test_each_stage_of_kokoro_matches(onnx_runtime, tmp_path):
    """Its decoder reads the phases of bins that hold only rounding errors, so no two runtimes give one wave.

    ONNX Runtime gets our value at each cut, and must then give our value at the next.
    """
    model = onnx.load(KOKORO.file())
    stages = ["Transpose", "m_source/l_sin_gen/Transpose_3", "m_source/l_tanh/Tanh", "Concat_3"]
    cuts = [f"/decoder/decoder/generator/{stage}_output_0" for stage in stages]
    model.graph.output.extend(onnx.ValueInfoProto(name=cut) for cut in cuts)
    onnx.save(model, tmp_path / "model.onnx")
    import_model(tmp_path / "model.onnx", tmp_path / "specs", "kokoro")
    inputs = KOKORO.inputs()
    ours = list(opkiln.load(tmp_path / "specs").kokoro(*inputs))
    assert KOKORO.distance(ours[0], onnx_runtime(KOKORO.file())(*inputs)[0]) < KOKORO.tolerance

    for node in model.graph.node:
        node.input[:] = [f"given{name}" if name in cuts else name for name in node.input]
    model.graph.input.extend(onnx.helper.make_tensor_value_info(f"given{cut}", 1, None) for cut in cuts)
    theirs = onnx_runtime(model)(*inputs, *ours[1:])
    for results in (ours, theirs):
        magnitudes, phases = np.split(results[-1], 2, axis=1)
        results[-1] = magnitudes * np.exp(1j * phases)
    for found, wanted in zip(ours, theirs, strict=True):
        assert np.linalg.norm(found - wanted) < 1e-4 * np.linalg.norm(wanted)
