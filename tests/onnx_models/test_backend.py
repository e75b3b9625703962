"""The standard interface, and a fixed sample of onnx's node tests. tools/onnx_coverage.py runs them all."""

import zlib

import numpy as np
import onnx
import pytest
from tools.onnx_coverage import PASSED, node_tests, run_compiled, trials_of

from opkiln.onnx import ModelError, backend

pytestmark = pytest.mark.usefixtures("quick_cc")


def test_inputs_come_by_position_or_by_name(make_model):
    model = make_model("(float[N] a, float[N] b) => (float[N] y, float[N] z) { y = Sub(a, b) z = Neg(a) }")
    prepared = backend.prepare(model, "CPU")
    assert [y.tolist() for y in prepared.run([np.float32([5]), np.float32([1])])] == [[4], [-5]]
    assert prepared.run({"b": np.float32([1, 2]), "a": np.float32([5, 5])})["y"].tolist() == [4, 3]
    with pytest.raises(TypeError, match="takes the inputs"):
        prepared.run([np.float32([5])])


def test_each_value_that_decides_an_axis_gets_its_own_build(make_model):
    prepared = backend.prepare(
        make_model("(float[N] x, int64[1] a) => (float[A, B] y) { y = Unsqueeze(x, a) }")
    )
    for axis, start in ((0, 0), (1, 10), (0, 20)):
        x = np.arange(start, start + 6, dtype=np.float32)
        assert prepared.run([x, np.int64([axis])])[0].tolist() == np.expand_dims(x, axis).tolist()


def test_a_size_of_1_stretches_though_the_general_build_refuses_it(make_model):
    prepared = backend.prepare(make_model("(float[N] a, float[M] b) => (float[K] y) { y = Sub(a, b) }"))
    assert prepared.run([np.float32([5, 6]), np.float32([1])])[0].tolist() == [4, 5]
    with pytest.raises(ValueError, match="N == M"):
        prepared.run([np.float32([5, 6]), np.float32([1, 2, 3])])


def test_a_node_runs_alone():
    node = onnx.helper.make_node("Softmax", ["x"], ["y"])
    (y,) = backend.run_node(node, [np.zeros((1, 2, 2), np.float32)], opset_version=11)
    assert y.tolist() == [[[0.25, 0.25], [0.25, 0.25]]]


def test_refusals_come_from_prepare(make_model):
    model = make_model("(float[2, 2] x) => (float y) { y = Det(x) }")
    assert backend.supports_device("CPU") and not backend.supports_device("TPU")
    assert not backend.is_compatible(model)
    with pytest.raises(ModelError, match="Det is not supported"):
        backend.prepare(model)


def test_a_fixed_sample_of_the_node_tests_passes():
    sample = [test for test in node_tests() if zlib.crc32(test.name.encode()) % 80 == 0]
    trials, accepted = [], 0
    for test in sample:
        try:
            trials += trials_of(test)
        except ModelError:
            continue
        accepted += 1
    verdicts = zip(trials, run_compiled(trials), strict=True)
    assert {trial.test.name: verdict for trial, verdict in verdicts if verdict[0] != PASSED} == {}
    assert accepted >= 0.7 * len(sample) > 20


def test_nvcc_is_found_where_a_build_finds_it(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "nvcc").write_text("#!/bin/sh\n")
    (tmp_path / "bin" / "nvcc").chmod(0o755)
    monkeypatch.delenv("NVCC", raising=False)
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("ctypes.util.find_library", lambda name: "libcuda.so.1")
    assert backend.supports_device("CUDA")
    monkeypatch.setenv("NVCC", "absent")
    assert not backend.supports_device("CUDA")
