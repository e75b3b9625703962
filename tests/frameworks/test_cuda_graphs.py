"""Which ops a CUDA graph may capture: what torch's compiler is told, and what calls do on the emulator."""

import ast

import pytest

import opkiln
from support import ROOT, quick_compiler, run_python

SPEC = """
op: shifted
inputs: {x: "float32[N]", by: {type: "float32[]", default: 0.5}}
outputs: {y: "float32[N]"}
compute: y[n] = x[n] + by
---
op: counted
inputs: {x: "float32[N]", calls: "float32[]"}
outputs: {new_calls: {updates: calls}}
compute: new_calls = calls + 1
---
op: clamped
inputs: {x: "float32[N]"}
outputs: {y: "float32[N]"}
compute: y[n] = x[min(max(int64(x[n]), 0), N - 1)]
---
op: picked
inputs: {x: "float32[N]"}
outputs: {y: "float32[N]"}
compute: y[n] = x[int64(x[n])]
---
op: rotated
inputs: {x: "float32[N]"}
outputs: {y: "complex64[N]"}
compute: y[n] = 1j * x[n]
---
op: halved
inputs: {x: "float32[N]"}
dims: {C: {at_most: N}}
outputs: {y: "float32[C]"}
compute: "C = N // 2\\ny[c] = x[c]"
---
op: times
private: true
inputs: {x: "float32[N]", w: "float32[N]"}
outputs: {y: "float32[N]"}
compute: y[n] = x[n] * w[n]
---
graph: weighted
inputs: {x: "float32[4]"}
constants: {w: {type: "float32[4]", value: [1, 2, 3, 4]}}
nodes: {y: {op: times, inputs: {x: x, w: w}}}
outputs: {y: y}
---
graph: checked
inputs: {x: "float32[N]"}
nodes: {y: {op: picked, inputs: {x: x}}}
outputs: {y: y}
---
graph: mixed
inputs: {x: "float32[N]"}
nodes: {y: {op: shifted, inputs: {x: x}, device: cpu}}
outputs: {y: y}
"""
CAPTURED, LEFT_OUT = ["shifted", "clamped", "rotated", "weighted"], ["picked", "halved", "checked", "mixed"]


@pytest.fixture(scope="module")
def on_cuda(write_spec, emulator):
    with quick_compiler(), pytest.MonkeyPatch.context() as patch:
        patch.setenv("NVCC", emulator["NVCC"])
        yield opkiln.load(write_spec(SPEC), devices=["cpu", "cuda"])


def test_just_the_ops_that_wait_are_left_out(on_cuda, torch, write_spec, emulator):
    code = """
        import sys, numpy as np, opkiln
        from gpu.cases import Lent

        ops, refused = opkiln.load(sys.argv[1], devices=["cpu", "cuda"]), []
        for name in sys.argv[2:]:
            try:
                getattr(ops, name)(Lent(np.ones(4, np.float32), 99))  # the emulator's captured stream
            except RuntimeError as error:
                assert "while a graph is being captured" in str(error), error
                refused.append(name)
        print(refused)
    """
    names = CAPTURED + LEFT_OUT
    assert (
        ast.literal_eval(run_python(code, write_spec(SPEC), *names, cwd=ROOT / "tests", env=emulator))
        == LEFT_OUT
    )
    tags = {name: getattr(on_cuda, name.title()).torch_op().tags for name in names}
    assert [name for name in names if torch.Tag.cudagraph_unsafe in tags[name]] == LEFT_OUT


def traced(torch, function):
    """The names of the ops that a call becomes, on a vector of the device and a number of the host."""
    from torch._subclasses import FakeTensorMode
    from torch.fx.experimental.proxy_tensor import make_fx

    with FakeTensorMode():
        x, number = torch.empty(4, device="cuda"), torch.empty(())
    nodes = make_fx(function, tracing_mode="fake")(x, number).graph.nodes
    return [node.target.__name__.removesuffix(".default") for node in nodes if node.op == "call_function"]


def test_a_tensor_of_the_host_is_copied_outside_the_op(on_cuda, torch):
    assert traced(torch, lambda x, by: on_cuda.shifted(x, by)) == ["_to_copy", "shifted"]
    updating = traced(torch, lambda x, calls: on_cuda.counted(x, calls, device="cuda"))
    assert updating == ["_to_copy", "counted", "copy_"]
