"""Real models, compiled, against ONNX Runtime."""

import numpy as np
import pytest
from benchmarks.models import zoo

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
    for batch, length in ((1, 1), (1, 128), (3, 17), (8, 5), (1, 200)):
        inputs = zoo.tokens(batch, length)
        np.testing.assert_allclose(ours(*inputs), theirs(*inputs)[0], rtol=0, atol=1e-4, strict=True)
    with pytest.raises(ValueError, match="SequenceLength <= 512"):
        ours(*zoo.tokens(1, 513))

    from examples.embed_sentences import SENTENCES, embed

    vectors = embed(ours, SENTENCES)
    similarity = vectors @ vectors.T - np.eye(len(SENTENCES))
    assert similarity.argmax(axis=1).tolist() == [2, 3, 0, 1]
