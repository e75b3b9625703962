import os
import sys

import numpy as np
import pytest

from opkiln.graph.reading import read_all
from opkiln.reference import compute, evaluate
from support import ROOT

# They share the models with the benchmark, and the running of node tests with the coverage tool.
sys.path.append(str(ROOT))


@pytest.fixture
def make_model():
    """`make_model("(float[N] x) => (float[N] y) { y = Relu(x) }", weight=array)`"""
    import onnx

    def make(text, opset=21, functions="", **weights):
        header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
        model = onnx.parser.parse_model(f"{header} model {text} {functions}")
        model.graph.initializer.extend(onnx.numpy_helper.from_array(v, name) for name, v in weights.items())
        return model

    return make


@pytest.fixture
def imported(tmp_path):
    """Imports a model, and gives the text of its spec."""
    from opkiln.onnx import import_model

    def run(model):
        (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
        return import_model(tmp_path / "model.onnx", tmp_path / "specs", "net")[0].read_text()

    return run


@pytest.fixture
def interpreted(imported, tmp_path):
    """Imports a model, and gives a function that runs it in the reference evaluator.

    That works in float64, unless it `rounds` as a kernel does, which a size that comes from floats needs.
    """

    def prepare(model, rounds=False):
        imported(model)
        graph = next(op for op in read_all([tmp_path / "specs"]) if op.signature.name == "net")

        def run(*arrays):
            inputs = {
                port.name: np.asarray(x) for port, x in zip(graph.signature.inputs, arrays, strict=True)
            }
            if rounds:
                return list(compute(graph.programs[0], inputs).values())
            return [output.value for output in evaluate(graph.programs[0], inputs).outputs.values()]

        return run

    return prepare


@pytest.fixture(scope="session")
def onnx_runtime():
    """`onnx_runtime(model or path)` is a function from the inputs to the list of outputs."""
    import onnxruntime

    def prepare(model):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        source = model if isinstance(model, os.PathLike) else model.SerializeToString()
        session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
        names = [port.name for port in session.get_inputs()]
        return lambda *arrays: session.run(None, dict(zip(names, arrays, strict=True)))

    return prepare
