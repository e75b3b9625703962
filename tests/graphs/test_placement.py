"""Which device each node gets."""

import pytest

from graphs.specs import node, options, read_graph
from opkiln import SpecError
from opkiln.graph.placement import check_place, place
from opkiln.target.devices import Device

ALL = "cpu,cuda,opencl"


def placed(nodes, devices=ALL, home="cpu", overrides=None, **keywords):
    graph = read_graph(nodes, **keywords).graphs[0]
    placement = place(graph, options(devices, **(overrides or {})), Device.parse(home))
    return [str(placement[name]) for name in nodes]


def chain(*devices, op="exp"):
    return {
        f"n{at}": node(op, x=f"n{at - 1}" if at else "x", device=device) for at, device in enumerate(devices)
    }


@pytest.mark.parametrize(
    ("devices", "expected"), [(ALL, "cuda:1"), ("cpu,opencl", "opencl"), ("opencl", "opencl"), ("cpu", "cpu")]
)
def test_a_list_falls_back(devices, expected):
    assert placed(chain(["cuda:1", "opencl", "cpu"]), devices) == [expected]


def test_passthrough_languages_decide():
    assert placed(chain(["cuda", "opencl", "cpu"], op="only_c")) == ["cpu"]
    assert placed(chain(None, op="only_opencl")) == ["opencl"]
    assert placed(chain(None, op="only_c"), home="cuda") == ["cpu"]


def test_any_is_home_unless_neighbours_are_elsewhere():
    assert placed(chain(None, "any")) == ["cpu", "cpu"]
    assert placed(chain(None, "cuda", None, None, "cuda", "cpu", None)) == [
        "cpu",
        *["cuda"] * 4,
        "cpu",
        "cpu",
    ]
    assert placed(chain("cpu", None, "opencl", None), home="cuda") == ["cpu", "cuda", "opencl", "cuda"]


def test_a_region_moves_where_that_saves_a_copy():
    nodes = {
        "first": node("exp", x="x", device="cuda"),
        "joined": node("add", a="first", b="other"),
        "between": node("exp", x="joined"),
        "last": node("exp", x="between", device="cuda"),
    }
    assert placed(nodes, inputs={"x": "float32[N]", "other": "float32[N]"}) == ["cuda"] * 4


def test_a_node_stays_with_most_of_its_data():
    nodes = {"first": node("exp", x="x", device="cuda"), "last": node("clip", x="first", low="a", high="b")}
    assert placed(nodes, inputs=dict.fromkeys("xab", "float32[N]")) == ["cuda", "cpu"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"dense": "cuda"}, ["cpu", "cuda", "cuda"]),
        ({"head": "cuda"}, ["cuda", "cuda", "cpu"]),
        ({"dense/head": "cuda"}, ["cpu", "cuda", "cpu"]),
        ({"dense/head": "opencl", "dense": "cuda"}, ["cpu", "opencl", "cuda"]),
        ({"c": "opencl", "dense": "cuda"}, ["cpu", "cuda", "opencl"]),
    ],
)
def test_the_narrowest_name_overrides_the_spec(overrides, expected):
    nodes = {
        "a": node("exp", x="x", device="cpu", component=["sparse", "head"]),
        "b": node("exp", x="a", device="cpu", component=["dense", "head"]),
        "c": node("exp", x="b", device="cpu", component=["dense"]),
    }
    assert placed(nodes, overrides=overrides) == expected


def test_a_name_to_place_must_be_in_some_graph():
    ops = [read_graph({"a": node("exp", x="x", component=[name])}) for name in ("dense", "sparse")]
    check_place(ops, options(ALL, dense="cuda", sparse="cpu", a="cpu"))
    with pytest.raises(SpecError, match=r"(?s)named `dens`.*did you mean `dense`"):
        check_place(ops, options(ALL, dens="cuda"))


@pytest.mark.parametrize(
    ("op", "device", "message", "fix"),
    [
        ("exp", "cuda", "`n0` must run on `cuda`, but this build is for `cpu`", "--device cpu,cuda"),
        ("exp", ["cuda", "opencl"], "must run on `cuda` or `opencl`", "[cuda, opencl, cpu]"),
        ("only_opencl", None, "a passthrough only in `opencl`, but this build is for `cpu`", "cpu,opencl"),
        ("only_opencl", "cpu", "must run on `cpu`, but `only_opencl` has no `compute`", "it on `opencl`"),
    ],
)
def test_an_impossible_placement_is_a_located_mistake(op, device, message, fix):
    with pytest.raises(SpecError) as error:
        placed(chain(device, op=op), "cpu")
    [mistake] = error.value.diagnostics
    assert message in mistake.message
    assert fix in mistake.fix
    assert ("device" if device else "n0") in mistake.location.text
