"""Nodes of opkiln's own domain, in models that are written here as no exporter would write them."""

import json

import numpy as np
import onnx
import pytest
from onnx import helper

import opkiln
from opkiln.cli.importing import import_onnx_file
from opkiln.graph.reading import read_all
from opkiln.onnx import ModelError, import_model

SCALE = {
    "op": "scale",
    "attrs": {"gain": 2.0, "sign": {"choices": ["plus", "minus"]}},
    "inputs": {"x": "float32[N]"},
    "requires": ["gain < 100"],
    "outputs": {"y": "float32[N]"},
    "compute": 'factor = gain if sign == "plus" else -gain\ny[i] = factor * x[i]',
}
NATIVE = {
    **{key: SCALE[key] for key in ("op", "inputs", "outputs")},
    "passthrough": [{"language": "c", "function": "for (int64_t i = 0; i < N; i++) y[i] = 5 * x[i];"}],
}
WITH_FILE = {
    "graph": "scale",
    "inputs": {"x": "float32[N]"},
    "constants": {"w": {"type": "float32[2]", "file": "weights.npy"}},
    "outputs": {"y": "w"},
}
X = np.float32([-1, 2])


@pytest.fixture
def model(make_model):
    def model(
        documents, text="(float[N] x) => (float[N] y) { y = opkiln.scale(x) }", version=1, **attributes
    ):
        model = make_model(text)
        model.opset_import.append(helper.make_opsetid("opkiln", version))
        if documents:
            attributes["_spec"] = documents if isinstance(documents, str) else json.dumps(documents)
        for node in (node for node in model.graph.node if node.domain == "opkiln"):
            node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        return model

    return model


@pytest.mark.parametrize(
    ("documents", "options", "message"),
    [
        ([NATIVE], {}, "has a passthrough body, which is native code.*--specs"),
        ([{**NATIVE, "compute": "y[i] = x[i]"}], {}, "native code"),
        ([{**SCALE, "gradient": "other"}, {**NATIVE, "op": "other"}], {}, "native code"),
        ([{**SCALE, "<<": NATIVE}], {}, "its spec has a mistake.*<<"),
        ([WITH_FILE], {}, "reads constants from a file"),
        (None, {}, "the model has no spec for it.*--specs"),
        ("[{", {}, "its spec is damaged"),
        ("[" * 5000, {}, "nested too deeply"),
        ([{**SCALE, "compute": "y[i] = z[i]"}], {}, "its spec has a mistake.*`z`"),
        ([{**SCALE, "op": "other"}], {}, "that of another op"),
        ([{**SCALE, "gradient": "other"}], {}, "lacks the gradient `other`"),
        ([SCALE], {"version": 2}, "version 2 of the domain opkiln"),
        ([SCALE], {"loss": 1}, "no attribute `loss`"),
        ([SCALE], {"sign": "N"}, "`sign` cannot be 'N'"),
        ([SCALE], {"gain": [1.0]}, "`gain` cannot be"),
        ([SCALE], {"gain": 100.0}, "requires `gain < 100`"),
        ([SCALE], {"text": "(double[N] x) => (double[N] y) { y = opkiln.scale(x) }"}, "cannot be float64"),
        ([SCALE], {"text": "(float[N, 2] x) => (float[N] y) { y = opkiln.scale(x) }"}, "has 2 axes"),
        ([SCALE], {"text": "(float[N] x) => (float[N] y) { y = opkiln.scale(x, x) }"}, "2 inputs"),
        ([SCALE], {"text": "(float[N] x) => (float[N] y) { y, z = opkiln.scale(x) }"}, "2 outputs"),
        ([SCALE], {"text": "(float[N] x) => (float[N] y) { y = opkiln.scale() }"}, "`x` is missing"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_is_refused(model, imported, tmp_path, documents, options, message):
    with pytest.raises(ModelError, match=message):
        imported(model(documents, **options))
    assert not (tmp_path / "specs").exists()


def test_a_carried_op_hides_no_other(model, interpreted):
    text = "(float[N] x) => (float[N] y, float[N] z) { y = opkiln.relu(x) z = Relu(x) }"
    run = interpreted(model([{**SCALE, "op": "relu"}], text, gain=3.0, sign="minus"))
    assert [each.tolist() for each in run(X)] == [[3, -6], [0, 2]]


def test_a_hand_written_gradient_comes_along(model, imported, tmp_path):
    straight = {
        "op": "straight",
        "inputs": {"d_y": "float32[N]"},
        "outputs": {"d_x": "float32[N]"},
        "compute": "d_x[i] = d_y[i]",
    }
    imported(model([{**SCALE, "gradient": "straight"}, straight]))
    ops = {op.signature.name: op.gradient for op in read_all([tmp_path / "specs"])}
    assert ops == {"net": None, "net_scale": "net_straight", "net_straight": None}


def test_formats_convert_nothing(model, interpreted):
    def port(format):
        return {"type": "float32[A, B, C, D]", "format": format}

    spec = {"op": "scale", "inputs": {"x": port("NCHW")}, "outputs": {"y": port("NHWC")}}
    text = "(float[1, 2, 3, 4] x) => (float[1, 2, 3, 4] y) { h = opkiln.scale(x) y = opkiln.scale(h) }"
    x = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)
    [y] = interpreted(model([{**spec, "compute": "y[a, b, c, d] = 2 * x[a, b, c, d]"}], text))(x)
    assert y.tolist() == (4 * x).tolist()


def test_the_users_own_spec_may_be_native(model, write_spec, tmp_path, quick_cc):
    mine = write_spec(json.dumps(NATIVE))
    onnx.save(model([SCALE]), tmp_path / "net.onnx")
    message = import_onnx_file(tmp_path / "net.onnx", tmp_path / "specs", None, specs=[mine])
    assert f"opkiln build {tmp_path / 'specs'} {mine} -o" in message
    assert opkiln.load([tmp_path / "specs", mine], ops="net").net(X).tolist() == [-5, 10]


def test_the_users_own_spec_may_not_hide_the_librarys(model, write_spec, tmp_path):
    text = "(float[N] x) => (float[N] y) { h = opkiln.relu(x) y = Relu(h) }"
    onnx.save(model(None, text), tmp_path / "net.onnx")
    with pytest.raises(ModelError, match="would hide the library's"):
        import_model(
            tmp_path / "net.onnx", tmp_path / "specs", specs=write_spec(json.dumps({**NATIVE, "op": "relu"}))
        )
