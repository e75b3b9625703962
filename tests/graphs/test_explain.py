"""`explain` and `draw`."""

import json
import re
from xml.etree import ElementTree

import pytest

from graphs.specs import node, options, read_graph
from opkiln import BuildError
from opkiln.graph.draw import draw
from opkiln.graph.explain import explain, explain_text
from opkiln.ir.text import spell
from opkiln.reference import scalar
from opkiln.target.devices import HOST
from opkiln.target.isa import INSTRUCTION_SETS
from support import require_tool

ISA = INSTRUCTION_SETS["avx2"]
BOTH = options("cpu,opencl")
AWKWARD = r'<b>a & "b"</b> \N \\ {{ x }} */ é'


@pytest.fixture(scope="module")
def op():
    dense = ["net", "dense"]
    nodes = {
        "conv": node("conv2d", x="x", weight="filters", attrs={"pad": 1}, component=["net"]),
        "means": node(
            "global_average_pool", x="conv", component=["net"], parallel={"scheme": "split_by_batch"}
        ),
        "flat": node("reshape", x="means", attrs={"shape": ["2 * N"]}, device="cpu"),
        "log": node("audit", x="flat"),
        "bent": node("tanh", x="flat", after=["log"], device=["cuda", "opencl"], component=dense),
        "grown": node("exp", x="bent", device="opencl", component=dense),
    }
    return read_graph(
        nodes,
        inputs={"x": {"type": "float32[N, H, 4, 1]", "format": "NHWC"}},
        constants={"filters": {"type": "float32[2, 1, 3, 3]", "value": [[[[1, 2, 3]] * 3]] * 2}},
        doc=AWKWARD,
        examples=[{"sizes": {"N": 3, "H": 5}}],
    )


@pytest.fixture(scope="module")
def plan(op):
    [variant] = json.loads(json.dumps(explain(op, BOTH, HOST, ISA)))["variants"]
    return variant


def test_ports_have_an_index_a_format_and_a_status(plan):
    nodes = {entry["name"]: entry for entry in plan["nodes"]}
    ports = [
        (port["index"], port["name"], port["format"], port["status"]) for port in nodes["conv"]["inputs"]
    ]
    assert ports == [(0, "x", "NCHW", "data"), (1, "weight", "NCHW", "const"), (2, "bias", "ND", "suspended")]
    assert nodes["bent"]["inputs"][-1] == {"index": -1, "name": "after", "nodes": ["log"]}
    assert nodes["log"]["outputs"][-1]["index"] == -1
    assert nodes["log"]["logical_type"] == "Audit"
    [control] = (edge for edge in plan["edges"] if edge["kind"] == "control")
    assert (control["from"]["node"], control["to"]["node"], control["to"]["index"]) == ("log", "bent", -1)


def test_conversions_copies_groups_and_schemes(plan):
    assert [(entry["from"], entry["to"]) for entry in plan["conversions"]] == [("NHWC", "NCHW")]
    assert [(entry["from"], entry["to"]) for entry in plan["copies"]] == [
        ("cpu", "opencl"),
        ("opencl", "cpu"),
    ]
    launches = {tuple(step["nodes"]): step for step in plan["steps"] if step["kind"] == "kernel"}
    assert launches["bent", "grown"]["device"] == "opencl"
    assert launches["means",]["parallel"]["scheme"] == "split_by_batch"
    assert {step["kernel"] for step in launches.values()} <= {kernel["name"] for kernel in plan["kernels"]}


def test_memory_is_given_as_formulas_and_as_numbers(plan):
    memory = plan["memory"]
    assert memory["example_sizes"] == {"N": 3, "H": 5}
    assert memory["weights_bytes"] >= 2 * 9 * 4
    assert [arena["device"] for arena in memory["arenas"]] == ["cpu", "opencl"]
    for arena in memory["arenas"]:
        assert arena["bytes"] == sum(slot["bytes"] for slot in arena["slots"])
        assert eval(arena["formula"], {"N": 3, "H": 5}) == arena["bytes"]
    assert max(slot["bytes"] for slot in memory["arenas"][0]["slots"]) >= 4 * 3 * 2 * 5 * 4  # conv


def test_a_formula_means_what_its_size_does():
    text = "(N - (H - 1)) // 2 * (3 - N % H) - -N + (N if N > H else max(H, 2)) * N // (H * 2)"
    signature = read_graph(
        {"y0": node("exp", x="x")}, inputs={"x": "float32[N, H]"}, dims={"S": text}
    ).signature
    [size] = (entry.value for entry in signature.bindings if entry.name == "S")
    for sizes in ({"N": 11, "H": 4}, {"N": 3, "H": 8}):
        assert eval(spell(size), dict(sizes)) == scalar(size, sizes) == eval(text, dict(sizes))


def test_the_text(op):
    text = explain_text(op, BOTH, HOST, ISA)
    for line in (
        "in   2 bias: ND, suspended",
        "in  -1 control: after log",
        "node bent: tanh on opencl (from cuda, opencl), component net/dense",
        "conversion of x from NHWC to NCHW",
        "on opencl, fusing bent, grown",
        "from cpu to opencl",
        "passthrough in c (Audit)",
        " lanes",
    ):
        assert line in text


def test_the_picture_shows_devices_components_groups_and_control_edges(op):
    source = draw(op, BOTH, HOST, "dot")
    fills = {
        name: re.search(rf"<b>{name}</b>.*fillcolor=(\S+)", source)[1] for name in ("conv", "log", "bent")
    }
    assert fills["conv"] == fills["log"] != fills["bent"]
    assert len(re.findall(r"->.*style=dashed", source)) == 1
    assert re.search(r"\n\t\tgraph .*<b>net</b>|\n\t\t\S.*<b>net</b>", source)
    assert re.search(r"(?s)<b>net</b>.*<b>dense</b>.*fused: step.*<b>bent</b>.*<b>grown</b>", source)
    assert "float32[N, H, 4, 1] NHWC" in source


def test_text_stays_text_in_svg(op):
    require_tool("dot")
    picture = ElementTree.fromstring(draw(op, BOTH, HOST, "svg"))
    assert AWKWARD in [element.text for element in picture.iter()]


def test_svg_without_graphviz_says_what_to_install(op, monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(BuildError, match="install Graphviz"):
        draw(op, BOTH, HOST, "svg")
