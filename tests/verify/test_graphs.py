"""`verify` on graphs and devices: it passes what is right, and catches what is not."""

from types import SimpleNamespace

import numpy as np
import pytest

from opkiln.graph.reading import read_all
from opkiln.verify import verify_op

pytestmark = pytest.mark.usefixtures("quick_cc")

SPECS = """
op: pick
inputs: {table: "float32[Rows]", at: "int64[N]"}
outputs: {y: "float32[N]"}
compute: |
  y[n] = table[at[n]]
---
op: grow
inputs: {total: "float32[N]", x: "float32[N]"}
outputs: {grown: {updates: total}}
compute: |
  grown[n] = total[n] + x[n]
---
op: flip
inputs: {x: "float32[N]"}
outputs: {y: "float32[N]"}
gradient: flip_back
passthrough:
  - language: c
    function: |
      for (int64_t i = 0; i < N; i++) y[i] = x[N - 1 - i];
      return 0;
---
op: flip_back
inputs: {d_y: "float32[N]"}
outputs: {d_x: "float32[N]"}
compute: |
  d_x[i] = d_y[N - 1 - i]
---
graph: tally
inputs: {total: "float32[N]", at: "int64[N]", unused: "int64[N]"}
constants:
  prices: {type: "float32[3]", value: [1.5, 2.5, 4]}
nodes:
  price: {op: pick, inputs: {table: prices, at: at}}
  dead: {op: pick, inputs: {table: prices, at: unused}}
  add: {op: grow, inputs: {total: total, x: price}}
outputs: {y: price}
---
graph: flipped
inputs: {table: "float32[Rows]", at: "int64[N]"}
nodes:
  picked: {op: pick, inputs: {table: table, at: at}}
  back: {op: flip, inputs: {x: picked}}
outputs: {y: back}
---
op: twice
inputs: {x: "float32[N]"}
outputs: {y: "float32[N]"}
compute: |
  y[i] = 2 * x[i]
passthrough:
  - language: opencl
    threads: [N]
    function: |
      int64_t i = get_global_id(0);
      if (i < N) y[i] = i == 32 ? x[i] : 2 * x[i];
"""


@pytest.fixture(scope="module")
def ops(write_spec):
    return {op.signature.name: op for op in read_all([write_spec(SPECS)])}


@pytest.fixture(scope="module")
def package(load_spec):
    return load_spec(SPECS, ops=["tally", "flipped"])


@pytest.mark.parametrize("name", ["tally", "flipped"])
def test_a_right_graph_passes(ops, package, name):
    [verdict] = verify_op(ops[name], package)
    assert verdict.passed, verdict.detail


def test_a_graph_is_given_bad_indices(ops, package):
    def clamping(total, at, unused):
        return package.tally(total, np.clip(at, 0, 2), unused)

    [verdict] = verify_op(ops["tally"], SimpleNamespace(tally=clamping))
    assert "expected IndexError" in verdict.detail


def test_an_update_that_is_no_output_is_checked(ops, package):
    def forgetful(total, at, unused):
        return package.tally(total.copy(), at, unused)

    [verdict] = verify_op(ops["tally"], SimpleNamespace(tally=forgetful))
    assert not verdict.passed
    assert " expected " in verdict.detail


def test_a_graph_with_a_passthrough_is_held_against_its_nodes(ops):
    [verdict] = verify_op(ops["flipped"], SimpleNamespace(flipped=lambda table, at: table[at]))
    assert not verdict.passed
    assert "node by node" in verdict.detail


def test_a_devices_passthrough_is_held_against_compute(ops, load_spec, opencl):
    package = load_spec(SPECS, ops=["twice"], devices="cpu,opencl")
    [on_cpu], [on_device] = (verify_op(ops["twice"], package, device=device) for device in ("cpu", opencl))
    assert on_cpu.passed
    assert on_device.detail.startswith("y[32] is ")
