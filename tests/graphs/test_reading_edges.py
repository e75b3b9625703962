"""Edges whose two ends are declared differently, and still fit."""

import numpy as np
import pytest

from opkiln.graph.reading import read_all
from opkiln.reference import Refused, compute
from opkiln.spec.diagnostics import SpecError

LAYER = """
inputs: {x: "float32[N, K]"}
constants: {w: {type: "float32[%s, 2]", value: [[1, 0], [0, 1], [1, 1]]}}
nodes:
  product: {op: matmul, inputs: {a: x, b: w}}
outputs: {y: product, same: x}
"""


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "spec.yaml").write_text(f"graph: g{text}")
        return read_all([tmp_path / "spec.yaml"])[0]

    return read


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("rows", ["3", "K"])
def test_a_number_fixes_a_size_of_the_inputs(read, rows):
    op = read(LAYER % rows)
    assert op.signature.outputs[1].shape_text == ("N", "3")
    assert compute(op.programs[0], {"x": ramp(2, 3)})["y"].tolist() == [[2, 3], [8, 9]]
    with pytest.raises(Refused, match=r"K == 3, for '(product|w)'"):
        compute(op.programs[0], {"x": ramp(2, 4)})


def test_two_numbers_for_one_size_name_both_ends(read):
    text = """
inputs: {x: "float32[K]", three: "float32[3]", four: "float32[4]"}
nodes:
  first: {op: add, inputs: {a: x, b: three}}
  second: {op: add, inputs: {a: x, b: four}}
outputs: {y: first, z: second}
"""
    with pytest.raises(SpecError, match=r"(?s)`four` .* 3 is not 4.*K == 3, for 'first'"):
        read(text)


def test_filters_in_another_format_are_converted_for_a_convolution(read):
    op = read("""
inputs: {x: "float32[1, 2, 2, 2]", w: {type: "float32[2, 2, 2, 2]", format: HWCN}}
nodes:
  conv: {op: conv2d, inputs: {x: x, weight: w, bias: null}}
outputs: {y: conv}
""")
    x, w = ramp(1, 2, 2, 2), ramp(2, 2, 2, 2)
    y = compute(op.programs[0], {"x": x, "w": w})["y"]
    np.testing.assert_array_equal(y[:, :, 0, 0], np.einsum("nchw,hwcm->nm", x, w))


def test_a_port_of_five_axes_sees_a_blocked_value_as_it_is_stored(read):
    op = read("""
inputs: {x: {type: "float32[1, 32, 1, 1]", format: NC1HWC0}}
nodes:
  sums: {op: block_sums, inputs: {x: x}}
outputs: {y: sums}
---
op: block_sums
inputs: {x: "float32[N, B, H, W, 16]"}
outputs: {y: "float32[B]"}
compute: y[b] = sum(x[0, b, 0, 0, c] for c in range(16))
""")
    assert compute(op.programs[0], {"x": ramp(1, 2, 1, 1, 16)})["y"].tolist() == [120, 376]


STEP = """
inputs:
  w: {type: "float32[1, 2, 1, 1]", format: NC1HWC0}
  v: {type: "float32[1, 2, 1, 1]", format: NC1HWC0}
  g: {type: "float32[1, 1, 1, %d]", format: NHWC}
nodes:
  step: {op: sgd, inputs: {weight: w, velocity: v, grad: g}, attrs: {lr: 0.5}}
outputs: {plain: {from: step.new_weight, format: NCHW}}
"""


def test_an_optimiser_updates_blocked_weights_in_place(read):
    with pytest.raises(SpecError, match="cannot update `w` in place"):
        read(STEP % 1)
    op = read(STEP % 2)
    w, v = np.zeros((2, 1, 1, 1, 1, 16), np.float32)
    result = compute(op.programs[0], {"w": w, "v": v, "g": ramp(1, 1, 1, 2) + 1})
    assert result["plain"].ravel().tolist() == [-0.5, -1]


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("{op: add, inputs: {a: x, b: scale}}", "`scale` is an attr or a size, not a value"),
        ("{op: relu, inputs: {x: x}, parallel: {scheme: shard}}", "`shard` needs a `key`"),
    ],
)
def test_a_refusal_says_what_is_missing(read, node, message):
    with pytest.raises(SpecError, match=message):
        read(f"\nattrs: {{scale: 2.0}}\ninputs:\n  x: float32[N]\nnodes: {{n: {node}}}\noutputs: {{y: n}}")
