"""Graphs with more ports than a kernel can have, as a deep decoder with a cache for each layer has."""

import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opkiln
from graphs.specs import graph_text, node, plan_of, read
from opkiln.spec.diagnostics import SpecError
from support import require_module, require_tool

DEPTH = 70


def layers(depth):
    """`y{n}` is the sum of the inputs up to `x{n}`. The last input is optional."""
    inputs = {f"x{n}": "float32[...]" for n in range(depth)}
    inputs[f"x{depth}"] = {"type": "float32[...]", "default": 0.5}
    nodes = {f"s{n}": node("add", a=f"s{n - 1}" if n > 1 else "x0", b=f"x{n}") for n in range(1, depth + 1)}
    return graph_text(nodes, {f"y{name[1:]}": name for name in nodes}, inputs)


@pytest.fixture(scope="module")
def deep(load_spec, quick_cc):
    return load_spec(layers(DEPTH), fuse=False)


@pytest.fixture
def arrays():
    return list(np.random.default_rng(0).integers(100, size=(DEPTH + 1, 5)).astype(np.float32))


def sums(arrays):
    return np.cumsum(np.broadcast_arrays(*arrays), axis=0, dtype=np.float32)[1:]


def test_every_port_is_read_and_written(deep, arrays):
    assert_array_equal(deep.subject(*arrays), sums(arrays))
    assert_array_equal(deep.Subject().bind(*arrays).run(), sums(arrays))
    assert deep.Subject().infer(*arrays)[f"y{DEPTH}"] == (5,)


def test_a_late_input_may_be_a_number_or_be_omitted(deep, arrays):
    assert_array_equal(deep.subject(*arrays[:-2], 3.0), sums([*arrays[:-2], 3, 0.5]))


def test_a_late_input_may_overlap_a_target(deep, arrays):
    expected = sums(arrays)
    assert_array_equal(deep.subject(*arrays, out=(arrays[-1], *[None] * (DEPTH - 1))), expected)


def test_jax_may_omit_a_late_input(deep, arrays):
    require_module("jax")
    import jax

    assert_array_equal(jax.jit(deep.subject)(*arrays[:-1]), sums([*arrays[:-1], 0.5]))


def test_torch_takes_them_all(deep, arrays):
    require_module("torch")
    import torch

    tensors = list(map(torch.from_numpy, arrays))
    assert_array_equal(torch.stack(deep.subject(*tensors)), sums(arrays))


def test_c_takes_them_all(write_spec, tmp_path):
    opkiln.build(write_spec(layers(DEPTH)), tmp_path, emit="c", fuse=False)
    arrays = ", ".join(["&one"] * (DEPTH + 1) + [f"y + {n}" for n in range(DEPTH)])
    (tmp_path / "program.c").write_text(f"""
        #include "kernels.h"
        int main(void) {{
            float one = 1, y[{DEPTH}];
            return subject_run(&(subject_params){{.Batch = 1}}, {arrays}, NULL, 0) ? 0 : y[{DEPTH - 1}];
        }}""")
    subprocess.run([require_tool("make"), "-s", "-C", tmp_path, "CFLAGS=-O0", "program"], check=True)
    assert subprocess.run(tmp_path / "program").returncode == DEPTH + 1


def test_layers_that_read_their_own_inputs_share_a_kernel():
    inputs = {"x": "float32[8, 8]"} | {f"cache{n}": "float32[8, 8]" for n in range(5)}
    nodes = {f"s{n}": node("matmul", a=f"s{n - 1}" if n else "x", b=f"cache{n}") for n in range(5)}
    steps = plan_of(read(graph_text(nodes, inputs=inputs))).steps
    assert len({step.kernel for step in steps[1:-1]}) == 1 and len(steps) == 5


def test_no_kernel_gets_more_ports_than_an_op_can_have():
    inputs = {f"x{n}": "float32[N]" for n in range(100)}
    nodes = {"joined": node("concat", x=list(inputs), attrs={"axis": 0})}
    nodes["total"] = node("reduce_sum", x="joined")
    assert max(len(step.call.inputs) for step in plan_of(read(graph_text(nodes, inputs=inputs))).steps) < 64


def test_the_limit_is_stated(monkeypatch):
    monkeypatch.setattr("opkiln.spec.graphs.MAX_GRAPH_PORTS", 6)
    with pytest.raises(SpecError, match="this graph has 7 inputs and outputs, and the limit is 6"):
        read(layers(3))
