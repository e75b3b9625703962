"""`torch.onnx.export` of models that hold ops, imported again and held against the eager model."""

import numpy as np
import pytest

import opkiln
from opkiln.graph.reading import read_all
from opkiln.reference import evaluate
from support import SPECS, require_module

pytestmark = pytest.mark.usefixtures("quick_cc")


@pytest.fixture
def exported(torch, tmp_path):
    """Writes a function's model, and gives its nodes of opkiln's domain."""
    require_module("onnxscript")
    import onnx

    def export(function, *inputs, dynamic=None, is_program=False, **options):
        model = type("Model", (torch.nn.Module,), {"forward": staticmethod(function)})().eval()
        if is_program:
            model, dynamic = torch.export.export(model, inputs, dynamic_shapes=dynamic), None
        torch.onnx.export(
            model, inputs, tmp_path / "net.onnx", dynamic_shapes=dynamic, verbose=False, **options
        )
        model = onnx.load(tmp_path / "net.onnx")
        onnx.checker.check_model(model)
        return [node for node in model.graph.node if node.domain == "opkiln"]

    return export


@pytest.fixture
def imported(tmp_path):
    def imported(specs=()):
        from opkiln.onnx import import_model

        return import_model(tmp_path / "net.onnx", tmp_path / "net", specs=specs)[0]

    return imported


def assert_agrees(spec, function, *inputs):
    """In the reference evaluator."""
    graph = read_all([spec])[0]
    arrays = {port.name: x.numpy() for port, x in zip(graph.signature.inputs, inputs, strict=True)}
    found = [output.value for output in evaluate(graph.programs[0], arrays).outputs.values()]
    for ours, eager in zip(found, function(*inputs), strict=True):
        assert ours.shape == eager.shape
        np.testing.assert_allclose(ours, eager.numpy(), rtol=1e-14 if eager.dtype.itemsize == 8 else 1e-6)


def test_attrs_outputs_omitted_inputs_and_symbolic_sizes(ops, torch, exported, imported):
    def model(x, row):
        y, total = ops.blend(x, x + 1, gain=1 / 3, axis=0)
        pairs = ops.windows(row.repeat(2), width=row.shape[0] - 1, stride=2, sign="minus")
        return y.flatten(), total, ops.times(pairs, pairs).flatten(), ops.windows(row.repeat(2))

    def inputs(rows, columns, length):
        return torch.rand(rows, columns, dtype=torch.float64), torch.rand(length)

    free = torch.export.Dim.DYNAMIC
    nodes = exported(model, *inputs(3, 4, 6), dynamic=({0: free, 1: free}, {0: free}))
    assert [node.op_type for node in nodes] == ["blend", "windows", "times", "windows"]
    assert [len(nodes[0].input), len(nodes[0].output)] == [2, 2]
    spec = imported()
    assert spec.read_text().count("\nop: net_windows\n") == 1
    assert_agrees(spec, model, *inputs(5, 2, 9))


def test_updates_and_graphs_in_an_exported_program(ops, torch, exported, imported):
    def model(start, x):
        state = start + 1
        old = state * 2
        y = ops.tracked(state, x)
        return y, ops.decay(state, x, rate=0.25).before, state, old

    inputs = torch.rand(3), torch.rand(3)
    assert [node.op_type for node in exported(model, *inputs, is_program=True)] == ["tracked", "decay"]
    net = opkiln.load(imported()).net
    torch.testing.assert_close(tuple(net(*inputs)), model(*inputs))


@pytest.mark.exhaustive
def test_what_no_import_could_read_is_refused(ops, torch, exported):
    with pytest.raises(torch.onnx.OnnxExporterError, match="the data decides its results' sizes"):
        exported(lambda x: ops.positives(x).y, torch.rand(3))
    with pytest.raises(torch.onnx.OnnxExporterError, match="it is a gradient"):
        exported(lambda x: ops.times_grad(x, x, x).d_a, torch.rand(3))


def test_the_librarys_ops_keep_their_names(torch, exported, imported):
    paths = [next(SPECS.rglob(f"{name}.yaml")) for name in ("saxpy", "quantize_int8")]
    library = opkiln.load(paths)

    def model(x):
        return (library.quantize_int8(library.saxpy(x, x, alpha=40.0), 0.5),)

    x = torch.rand(4)
    with pytest.raises(RuntimeError, match="dynamo=True"), pytest.warns(DeprecationWarning):
        exported(model, x, dynamo=False)
    nodes = exported(model, x.clone().requires_grad_())  # although the package has no gradients
    assert b"threadIdx" not in nodes[0].SerializeToString()
    spec = imported()
    assert [op.signature.name for op in read_all([spec])] == ["net"]
    assert "op: saxpy" in spec.read_text()
    assert_agrees(spec, model, x)
