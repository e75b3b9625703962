"""Short ways to write and to read the graphs that tests need."""

import tempfile
from pathlib import Path

import yaml

from opkiln.graph.plan import Launch, Options, Transfer
from opkiln.graph.planning import plan_graph
from opkiln.graph.reading import read_all
from opkiln.target.devices import HOST, Device, DeviceKind

VECTOR = {"x": "float32[N]"}

# Ops that the standard library has no use for.
HELPERS = """\
op: audit
inputs: {x: "float32[N]"}
outputs: {y: "float32[N]"}
passthrough:
  - language: c
    logical_type: Audit
    effects: true
    function: for (int64_t i = 0; i < N; i++) y[i] = x[i];
---
op: only_c
inputs: {x: "float32[N]"}
outputs: {y: "float32[N]"}
passthrough:
  - language: c
    function: for (int64_t i = 0; i < N; i++) y[i] = x[i] + 1;
---
op: only_opencl
inputs: {x: "float32[N]"}
outputs: {y: "float32[N]"}
passthrough:
  - language: opencl
    threads: [N]
    function: long i = get_global_id(0); if (i < N) y[i] = x[i] + 2;
---
"""


def node(op, *, after=None, device=None, component=None, attrs=None, parallel=None, **inputs):
    keys = {"after": after, "device": device, "component": component, "attrs": attrs, "parallel": parallel}
    return {"op": op, "inputs": inputs, **{key: value for key, value in keys.items() if value}}


def graph_text(nodes, outputs=None, inputs=VECTOR, name="subject", **more):
    """By default, the last node is the output `y`."""
    spec = {
        "graph": name,
        "inputs": inputs,
        **more,
        "nodes": nodes,
        "outputs": outputs or {"y": [*nodes][-1]},
    }
    return yaml.safe_dump(spec, sort_keys=False, default_flow_style=None, width=200)


def read(text):
    """The last op or graph of the text."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "spec.yaml")
        path.write_text(text, encoding="utf-8")
        return read_all([path])[-1]


def read_graph(*arguments, **keywords):
    return read(HELPERS + graph_text(*arguments, **keywords))


def options(devices="cpu", fuse=True, **place):
    kinds = tuple(map(DeviceKind, devices.split(",")))
    return Options(kinds, tuple((name, Device.parse(device)) for name, device in place.items()), fuse)


def plan_of(op, devices="cpu", fuse=True, home=HOST):
    return plan_graph(op.graphs[0], options(devices, fuse), home)


def launches(plan):
    return [step for step in plan.steps if isinstance(step, Launch)]


def transfers(plan):
    return [step for step in plan.steps if isinstance(step, Transfer)]
