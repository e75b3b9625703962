"""The passes that models need, against plain NumPy in float64."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import opkiln
from graphs.specs import graph_text, launches, node, plan_of, read
from opkiln.backends import cpu
from opkiln.backends.cpu.schedule.pipeline import schedule
from opkiln.graph.plan import Options
from opkiln.graph.planning import plan_graph
from opkiln.graph.planning.toom_cook import transforms
from opkiln.graph.reading import read_all
from opkiln.loops.text import spell_ir
from opkiln.target.isa import AVX2, AVX512, GENERIC

pytestmark = pytest.mark.usefixtures("quick_cc")

RANDOM = np.random.default_rng(0)
SHAPES = {
    "w32": (32, 32, 3, 3),
    "b32": (32,),
    "widen": (128, 8, 1, 1),
    "w128": (128, 128, 3, 3),
    "stem": (21, 3, 5, 4),
    "filters": (21, 1, 3, 3),
    "head": (77, 420),
    "hidden": (40, 21),
    "up": (3, 40, 48),
    "down": (3, 48, 36),
    "last": (5, 40),
    "pointwise": (77, 420, 1, 1),
    "back": (420, 77),
}


def normal(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


W = {name: normal(*shape) / np.float32(np.prod(shape[1:]) ** 0.5) for name, shape in SHAPES.items()}
W["positive32"] = np.abs(normal(32)) + np.float32(0.5)
W["endless"] = np.ones((2, 2, 3, 3), np.float32)
W["endless"][0, 0, 0, 0] = np.inf


@pytest.fixture(scope="module")
def spec(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layers")
    np.savez(folder / "weights.npz", **W)
    return shutil.copy(Path(__file__).with_name("layers.yaml"), folder)


@pytest.fixture(scope="module")
def kernels(spec):
    return opkiln.load(spec)


@pytest.fixture(scope="module")
def plans(spec):
    return {op.signature.name: plan_graph(op.graphs[0], Options()) for op in read_all([spec])}


def notes(plan):
    return " ".join(note for step in plan.steps for note in step.notes)


def windows(x, size, stride=1, pad=0):
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    return sliding_window_view(padded, size, axis=(2, 3))[:, :, ::stride, ::stride]


def conv(x, w, **how):
    return np.einsum("ncijpq,mcpq->nmij", windows(x, w.shape[2:], **how), w, optimize=True)


def assert_close(found, expected, tolerance=2e-5):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("outputs", [2, 4])
def test_the_transforms_make_a_correlation(outputs):
    matrices, data, taps = transforms(outputs), RANDOM.random(outputs + 2), RANDOM.random(3)
    found = matrices.output @ ((matrices.weights @ taps) * (matrices.data @ data))
    np.testing.assert_allclose(found, np.correlate(data, taps), rtol=1e-12)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 4, 8), (3, 13, 10), (1, 41, 3), (0, 5, 5)])
def test_a_residual_block(kernels, shape):
    x, column = normal(shape[0], 32, *shape[1:]), (32, 1, 1)
    mean, variance = W["b32"].reshape(column), W["positive32"].reshape(column)
    first = conv(x, W["w32"], pad=1)
    expected = np.maximum(conv(first, W["w32"], pad=1) / np.sqrt(variance + 1e-5) * mean + first, 0)
    assert_close(kernels.residual_block(x), expected)


def test_explain_names_each_rewrite_of_float_algebra(plans):
    assert "Winograd's F(4x4, 3x3)" in notes(plans["residual_block"])
    assert "folded into the weights" in notes(plans["residual_block"])
    assert "Winograd's F(2x2, 3x3)" in notes(plans["deep_and_small"])
    assert "Winograd" not in notes(plans["classifier"])


def test_the_small_tile(kernels):
    x = normal(1, 8, 8, 9)
    assert_close(kernels.deep_and_small(x), conv(conv(x, W["widen"]), W["w128"]))


@pytest.mark.parametrize("batch", [1, 2, 7, 13])
def test_channels_stay_last_up_to_a_dense_layer(kernels, plans, batch):
    x = normal(batch, 17, 19, 3).transpose(0, 3, 2, 1)
    pooled = windows(conv(x, W["stem"], stride=2, pad=2), (2, 2), stride=2).max(axis=(4, 5))
    each = np.einsum("ncijpq,cpq->ncij", windows(pooled, (3, 3), pad=1), W["filters"][:, 0])
    assert_close(kernels.classifier(x), each.reshape(batch, -1) @ W["head"].T)
    programs = [launch.call.program for launch in launches(plans["classifier"])]
    made = [program.tensors[each.target].shape for program in programs for each in program.statements]
    assert [shape[-1].value for shape in made] == [3, 21, 21, 21, 77]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("leading", [(), (0,), *((rows,) for rows in range(1, 14)), (3, 5), (301,)])
def test_packed_weights_meet_any_rows(kernels, dtype, leading):
    x = normal(*leading, 840).astype(dtype)[..., ::-2]
    assert_close(kernels.dense(x), x.astype(np.float64) @ W["head"].T, 2e-5 if dtype is np.float32 else 1e-12)


def test_small_layers_are_one_kernel(kernels, plans):
    x = normal(9, 21)
    assert_close(kernels.perceptron(x), np.tanh(x.astype(np.float64) @ W["hidden"].T) @ W["last"].T)
    assert len(plans["perceptron"].steps) == 1


@pytest.mark.parametrize("shape", [(1, 1), (2, 96), (3, 97), (1, 300), (2, 0)])
def test_attention_by_nodes(kernels, shape):
    x = normal(*shape, 24)
    queries = x.astype(np.float64).reshape(*shape, 3, 8).transpose(0, 2, 1, 3)
    weights = np.exp(queries @ queries.swapaxes(2, 3))
    assert_close(kernels.heads(x), weights / weights.sum(axis=-1, keepdims=True) @ np.tanh(queries))


@pytest.mark.parametrize("rows", [1, 96, 1000])
def test_a_band_with_packed_weights(kernels, rows):
    x = normal(3, rows, 40)
    assert_close(kernels.experts(x), x.astype(np.float64) @ W["up"] @ W["down"], 1e-6)


def test_attention_stores_no_scores(plans):
    plan = plans["heads"]
    assert not [name for name in plan.buffers if name.startswith(("scores", "weights"))]
    program = plan.steps[-1].call.program
    usual = cpu.explain_program(program, GENERIC)["plans"][0]
    assert len(usual["nests"]) == 1
    assert "full" not in {entry["storage"] for entry in usual["memory"]}


def test_only_the_micro_kernel_reads_weights_in_panels(plans):
    lowered = []
    for launch in launches(plans["pooled"]):
        schedule(launch.call.program, AVX2, lambda done, ir: done == "lower" and lowered.append(spell_ir(ir)))
    assert "multiply(" in "".join(lowered)
    assert "% 16]" not in "".join(lowered)


def test_padding_is_no_zero_beside_an_infinite_weight(kernels):
    y = kernels.endless_weight(np.ones((1, 2, 4, 4), np.float32))
    assert y[0, 0, 0].tolist() == [8, 12, 12, 8]
    assert np.isposinf(y[0, 0, 1:, 1:]).all()


def test_the_generic_micro_kernels_agree(spec):
    """Their vectors are a quarter or an eighth of a panel."""
    dense = opkiln.load(spec, ops=["dense"], isa="generic").dense
    for rows in (1, 9):
        x = normal(rows, 420)
        for dtype in (np.float32, np.float64):
            assert_close(dense(x.astype(dtype)), x.astype(np.float64) @ W["head"].T)


@pytest.mark.parametrize("isa", [AVX2, AVX512], ids=lambda isa: isa.name)
def test_small_layers_keep_their_lanes_off_a_batch_that_may_be_one(isa):
    shapes = {"u": (64, 32), "v": (64, 64), "w": (8, 64)}
    constants = {
        name: {"type": f"float32{list(shape)}", "value": normal(*shape).tolist()}
        for name, shape in shapes.items()
    }
    nodes = {
        "first": node("fully_connected", x="x", weight="u"),
        "bent": node("tanh", x="first"),
        "second": node("fully_connected", x="bent", weight="v"),
        "bent_again": node("tanh", x="second"),
        "last": node("fully_connected", x="bent_again", weight="w"),
    }
    plan = plan_of(read(graph_text(nodes, inputs={"x": "float32[N, 32]"}, constants=constants)))
    (launch,) = launches(plan)
    (nest,) = cpu.explain_program(launch.call.program, isa)["plans"][0]["nests"]
    (rows,) = nest["loops"]
    assert rows["lanes"] == 1
    assert [layer["lanes"] for layer in rows["loops"]] == [isa.vector_bytes // 4] * 3
