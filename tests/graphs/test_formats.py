"""The six formats: conversions between them, and blocked ports of ops."""

from itertools import permutations

import numpy as np
import pytest

from graphs import dense
from graphs.layouts import FORMATS, declared, stored
from graphs.specs import graph_text, node, read
from opkiln import SpecError
from opkiln.graph.formats import BLOCKED_FORMATS, conversion, stored_shape
from opkiln.graph.model import Value
from opkiln.graph.simplify.folding import compute_call
from opkiln.ir.expressions import BATCH_SIZE, Var
from opkiln.ir.program import Tensor
from opkiln.reference import evaluate
from opkiln.spec.dtypes import DType

pytestmark = pytest.mark.usefixtures("quick_cc")

NCHW = tuple(map(Var, "NCHW"))

BLOCKED_OPS = """\
op: shift_channels
inputs:
  x: {type: "float32[N, C, H, W]", format: NC1HWC0}
  bias: float32[C]
requires:
  - all(x[n, C - 1, 0, 0] >= 0 for n in range(N))
outputs:
  y: {type: "float32[N, C, H, W]", format: NC1HWC0}
compute: |
  y[n, c, h, w] = x[n, C - 1 - c, h, w] + bias[c]
---
op: channel_mean
inputs:
  x: {type: "float32[N, C, H, W]", format: NC1HWC0}
outputs:
  y: float32[N, H, W]
compute: |
  y[n, h, w] = sum(x[n, c, h, w] for c in range(C)) / C
examples:
  - sizes: {N: 2, C: 19, H: 3, W: 4}
---
op: bump_filters
inputs:
  weight: {type: "int8[M, C, 2, 3]", format: FRACTAL_Z}
  steps: int8[M, C]
outputs:
  new_weight: {updates: weight}
compute: |
  for m in range(M):
      for c in range(C):
          new_weight[m, c, 1, 2] += steps[m, c]
---
op: negate_stored
inputs:
  x: {type: "float32[N, C, H, W]", format: NC1HWC0}
outputs:
  y: {type: "float32[N, C, H, W]", format: NC1HWC0}
passthrough:
  - language: c
    function: for (int64_t i = 0; i < N * ((C + 15) / 16) * H * W * 16; i++) y[i] = 0 - x[i];
---
"""


def image_port(axes, format):
    return {"type": f"float32[{', '.join(map(str, declared(axes, format)))}]", "format": format}


@pytest.fixture(scope="module")
def signature():
    return read(graph_text({"copy": node("relu", x="x")}, inputs={"x": "float32[N, C, H, W]"})).signature


@pytest.fixture(scope="module")
def blocked(load_spec):
    nodes = {"negated": node("negate_stored", x="x"), "mean": node("channel_mean", x="negated")}
    inputs = {"x": image_port("NCHW", "NHWC")}
    through = graph_text(
        nodes, {"y": "mean", "z": {"from": "negated", "format": "HWCN"}}, inputs, "through_blocks"
    )
    nodes = {"conv": node("conv2d", x="x", weight="weight", attrs={"pad": 1})}
    inputs = {"x": image_port("NCHW", "NC1HWC0"), "weight": "float32[M, C, 3, 3]"}
    conv = graph_text(nodes, {"y": {"from": "conv", "format": "FRACTAL_Z"}}, inputs, "blocked_conv")
    return load_spec(f"{BLOCKED_OPS}{through}---\n{conv}")


@pytest.fixture
def image():
    return np.random.default_rng(0).random((2, 19, 3, 4), np.float32)


@pytest.mark.parametrize(("dtype", "block"), [(DType.FLOAT16, 16), (DType.INT8, 32)])
@pytest.mark.parametrize(("source", "target"), list(permutations(FORMATS[1:], 2)))
def test_any_format_converts_to_any_other(signature, source, target, dtype, block):
    array = np.random.default_rng(0).integers(1, 100, (17, 35, 2, 3)).astype(dtype.value)
    tensor = Tensor("x", dtype, stored_shape(NCHW, source, dtype))
    value = Value(tensor, source, NCHW if source in BLOCKED_FORMATS else None)
    call, result = conversion(value, target, "y", signature, signature.location)
    arrays = compute_call(
        call, {"x": stored(array, source, block)}, dict(zip("NCHW", array.shape, strict=True))
    )
    np.testing.assert_array_equal(arrays["y"], stored(array, target, block), strict=True)
    assert result.format == target


def test_leading_axes_can_only_stay_first(signature):
    value = Value(Tensor("x", DType.FLOAT32, (BATCH_SIZE, *NCHW[1:])), "NCHW")
    assert conversion(value, "NHWC", "y", signature, signature.location)[1].tensor.batched
    with pytest.raises(SpecError, match=r"`\.\.\.` stands for an axis that would move"):
        conversion(value, "HWCN", "y", signature, signature.location)


def test_compute_sees_declared_axes_and_pads_with_zeros(blocked, image):
    bias = np.arange(1, 20, dtype=np.float32)
    y = blocked.shift_channels(stored(image, "NC1HWC0"), bias)
    np.testing.assert_array_equal(y, stored(image[:, ::-1] + bias[:, None, None], "NC1HWC0"))


def test_requires_sees_declared_axes(blocked, image):
    image[1, 18, 0, 0] = -1
    with pytest.raises(ValueError, match="requires"):
        blocked.shift_channels(stored(image, "NC1HWC0"), np.zeros(19, np.float32))


def test_a_size_that_padding_hides_is_passed_by_name(blocked, image):
    x = stored(image, "NC1HWC0")
    np.testing.assert_allclose(blocked.channel_mean(x, C=19), image.mean(1), rtol=1e-6)
    with pytest.raises(TypeError, match="C"):
        blocked.channel_mean(x)
    with pytest.raises(ValueError, match="x"):
        blocked.channel_mean(x, C=16)


def test_a_blocked_input_is_updated_in_place(blocked):
    weight = np.random.default_rng(0).integers(-9, 9, (18, 33, 2, 3), np.int8)
    steps = np.random.default_rng(1).integers(-9, 9, (18, 33), np.int8)
    memory = stored(weight, "FRACTAL_Z", 32)
    blocked.bump_filters(memory, steps)
    weight[:, :, 1, 2] += steps
    np.testing.assert_array_equal(memory, stored(weight, "FRACTAL_Z", 32))


def test_a_graph_gives_blocked_nodes_their_sizes(blocked, image):
    y, z = blocked.through_blocks(stored(image, "NHWC"))
    np.testing.assert_allclose(y, -image.mean(1), rtol=1e-6)
    np.testing.assert_array_equal(z, stored(-image, "HWCN"))


def test_a_graph_has_blocked_ports(blocked, image):
    weight = np.random.default_rng(1).random((5, 19, 3, 3), np.float32)
    y = blocked.blocked_conv(stored(image, "NC1HWC0"), weight)
    np.testing.assert_allclose(y, stored(dense.conv2d(image, weight, pad=1), "FRACTAL_Z"), rtol=1e-5)


def test_an_index_into_the_padding_is_refused(image):
    op = read(BLOCKED_OPS.split("---\n")[1].replace("range(C))", "range(C + 1))"))
    with pytest.raises(IndexError):
        evaluate(op.programs[0], {"x": stored(image, "NC1HWC0")}, {"C": 19})


@pytest.mark.parametrize(
    ("port", "message"),
    [
        ('{type: "T[N, 3, 2, 2]", format: NC1HWC0}', "blocks of 32 for some dtypes of `T`"),
        ('{type: "float32[N, 3]", format: NC1HWC0}', "`NC1HWC0` has 4 axes, but `x` has 2"),
        ('{type: "float32[..., 3, 2, 2]", format: FRACTAL_Z}', "`FRACTAL_Z` has 4 axes, but `x` has 3"),
    ],
)
def test_a_blocked_port_that_cannot_be_stored_is_refused(port, message):
    text = f"op: bad\ntypes: {{T: [int8, int16]}}\ninputs:\n  x: {port}\noutputs:\n  y: T[]\ncompute: y = 1\n"
    with pytest.raises(SpecError) as error:
        read(text)
    [mistake] = error.value.diagnostics
    assert message in mistake.message
    assert mistake.location.line == 4
