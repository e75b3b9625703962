"""The commands on graphs, devices and gradients."""

import json
import re
import shutil
from pathlib import Path

import pytest

from opkiln.cli import importing
from support import require_module, require_tool, scaling_spec

pytestmark = pytest.mark.usefixtures("quick_cc")

ONLY_OPENCL = """\
op: twice
inputs: {x: "float32[N]"}
outputs: {y: "float32[N]"}
passthrough:
  - language: opencl
    threads: [N]
    function: |
      int64_t i = get_global_id(0);
      if (i < N) y[i] = 2 * x[i];
"""

WRONG_GRADIENT = """\
gradient: backward
---
op: backward
inputs: {d_y: "float32[N]"}
outputs: {d_x: "float32[N]"}
compute: |
  d_x[i] = 3 * d_y[i]
"""


@pytest.fixture
def on_graphs(opkiln):
    shutil.copy(Path(__file__).with_name("graphs.yaml"), ".")

    def run(command, options=""):
        status, output, errors = opkiln(f"{command} graphs.yaml {options}")
        assert status == 0, output + errors
        return output

    return run


def test_check_counts_graphs(on_graphs):
    assert on_graphs("check") == "No mistakes in 2 ops and 1 graph.\n"


def test_check_takes_the_devices_that_a_spec_needs_unless_told(opkiln):
    Path("twice.yaml").write_text(ONLY_OPENCL)
    assert opkiln("check twice.yaml")[0] == 0
    status, _, errors = opkiln("check twice.yaml --device cpu")
    assert status == 1
    assert "no body for the device cpu" in errors


def test_explain_follows_the_options(on_graphs):
    def plan(options):
        [graph] = json.loads(on_graphs("explain", f"--op chain --json {options}"))
        return json.dumps(graph)

    assert plan("") != plan("--no-fuse")
    assert "opencl" not in plan("--device cpu")
    assert "opencl" in plan("--device cpu,opencl --place front=opencl")
    assert "second" in on_graphs("explain", "--op chain")
    assert len(json.loads(on_graphs("explain", "--op shift --op flip --device cpu,cuda --json"))) == 3
    assert "shift_grad" in on_graphs("explain", "--op shift --gradients")


def test_draw_writes_dot_and_svg(on_graphs):
    assert on_graphs("draw", "-o chain.dot") == "Drew chain in chain.dot.\n"
    assert "digraph" in Path("chain.dot").read_text()
    require_tool("dot")
    on_graphs("draw", "-o pictures/chain.svg --place front=cuda")
    assert "cuda" in Path("pictures/chain.svg").read_text()


def test_draw_shows_every_graph_that_no_other_uses(opkiln):
    graph = "graph: %s\ninputs:\n  x: float32[N]\nnodes: {a: {op: %s, inputs: {x: x}}}\noutputs: {y: a}\n"
    graphs = [("inner", "relu"), ("left", "inner"), ("right", "relu")]
    Path("three.yaml").write_text("---\n".join(graph % each for each in graphs))
    assert opkiln("draw three.yaml -o both.dot")[:2] == (0, "Drew left, right in both.dot.\n")
    edges = re.findall(r"(\w+) -> (\w+)", Path("both.dot").read_text())
    assert len(set(edges)) == 4


def test_explain_adds_the_devices_that_a_placement_needs(on_graphs):
    assert " on cuda" in on_graphs("explain", "--op chain --place front=cuda")


def test_bench_times_nodes_and_components(on_graphs):
    [timing] = json.loads(on_graphs("bench", "--op chain --json"))
    fused, last = timing["steps"]
    assert (fused["nodes"], fused["component"]) == (["first", "second"], "front")
    assert (last["nodes"], last["component"]) == (["last"], "back")
    components = {each["name"]: each["seconds"] for each in timing["components"]}
    expected = {"back": last["seconds"], "front": fused["seconds"], "front/inner": fused["seconds"] / 2}
    assert components == pytest.approx(expected)
    assert "first, second" in on_graphs("bench", "--op chain")


def test_verify_runs_on_each_device_and_skips_an_op_without_a_body(on_graphs, opencl):
    lines = on_graphs("verify", "--device cpu,opencl").splitlines()
    assert [line.split()[:3] for line in lines[:-1]] == [
        ["ok", "shift", "cpu"],
        ["ok", "shift", "opencl"],
        ["ok", "flip", "cpu"],
        ["skip", "flip", "opencl"],
        ["ok", "chain", "cpu"],
        ["ok", "chain", "opencl"],
    ]
    assert lines[-1] == "2 ops and 1 graph: 5 passed, 0 failed, 1 skipped."


def test_an_op_with_no_body_for_any_device_stops_no_other(opkiln):
    Path("twice.yaml").write_text(ONLY_OPENCL)
    status, output, _ = opkiln("verify scale.yaml twice.yaml --gradients")
    assert (status, output.splitlines()[-1]) == (0, "2 ops: 2 passed, 0 failed, 2 skipped.")
    status, _, errors = opkiln("verify twice.yaml")
    assert status == 1 and "`twice` has no body for the device cpu" in errors


def test_bench_runs_on_a_device(on_graphs, opencl):
    timings = json.loads(on_graphs("bench", "--op shift --device cpu,opencl --json"))
    assert [timing["device"] for timing in timings] == ["cpu", "opencl"]
    assert all(timing["seconds"] > 1e-8 for timing in timings)


def test_verify_checks_derived_gradients_on_request_and_written_ones_always(opkiln):
    assert "scale_grad" not in opkiln("verify scale.yaml")[1]
    assert "ok     scale_grad" in opkiln("verify scale.yaml --gradients")[1]
    Path("scale.yaml").write_text(scaling_spec(2) + WRONG_GRADIENT)
    status, output, _ = opkiln("verify scale.yaml --op scale")
    assert status == 1
    assert "FAILED scale_grad" in output


def test_derivatives_are_verified_and_explained_on_request(opkiln):
    status, output, _ = opkiln("verify scale.yaml --derivatives 2")
    passed = [line.split()[1] for line in output.splitlines() if line.startswith("ok")]
    assert (status, passed) == (0, ["scale", "scale_grad", "scale_jvp", "scale_jvp_grad", "scale_jvp2"])
    assert "scale_jvp" in opkiln("explain scale.yaml --derivatives 1")[1]
    assert "must be an order from 0 to 8" in opkiln("build scale.yaml -o out --derivatives 9")[2]


def test_devices_says_what_works_and_why_the_rest_does_not(opkiln, opencl, monkeypatch):
    monkeypatch.setenv("NVCC", "no-such-nvcc")
    cpu, cuda, opencl = json.loads(opkiln("devices --json")[1])
    assert (cpu["can_build"], cpu["can_run"], opencl["can_build"], opencl["can_run"]) == (True,) * 4
    assert not cuda["can_build"]
    assert cuda["can_run"] or cuda["problems"]
    output = opkiln("devices")[1]
    assert "build  no   NVCC names 'no-such-nvcc'" in output
    assert "run    yes  opencl:0: " in output


def test_import_onnx_writes_specs_that_check(opkiln):
    require_module("onnx")
    import onnx.parser

    text = '<ir_version: 8, opset_import: ["": 17]> model (float[N] x) => (float[N] y) { y = Relu(x) }'
    onnx.save(onnx.parser.parse_model(text), "My-Model.onnx")
    assert opkiln("import-onnx My-Model.onnx -o imported --name tiny")[0] == 0
    assert "1 graph" in opkiln("check imported")[1]
    assert "the graph my_model" in opkiln("import-onnx My-Model.onnx -o unnamed")[1]
    status, _, errors = opkiln("import-onnx scale.yaml -o bad")
    assert (status, errors.count("\n")) == (1, 1)


def test_import_onnx_says_what_to_install(opkiln, monkeypatch):
    monkeypatch.setattr(importing, "find_spec", lambda name: None)
    assert opkiln("import-onnx model.onnx -o out") == (
        1,
        "",
        "opkiln: reading ONNX needs the onnx package: in opkiln's folder, pip install '.[onnx]'\n",
    )
