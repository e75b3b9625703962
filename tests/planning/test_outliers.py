"""Winograd's method keeps each value inside its window, against the direct form in float64."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import opkiln
from opkiln.graph.plan import Options
from opkiln.graph.planning import plan_graph
from opkiln.graph.reading import read_all

# By the side of a tile: the channels, the batch and image as declared and as called, and the padding.
LAYERS = {4: (32, "N, {}, H, W", (2, 14, 17), 1), 2: (128, "1, {}, 4, 5", (1, 4, 5), 3)}
# Adding `nothing` changes no value, but has the data stored with its channels last, as after any layer.
SPEC = """
graph: tile{side}
inputs:
  carrier: float32[{carrier}]
  x: float32[{data}]
constants:
  zeros: {{type: "float32[{channels}, 16, 1, 1]", value: 0}}
  w: {{type: "float32[{channels}, {channels}, 3, 3]", file: w{side}.npy}}
nodes:
  nothing: {{op: conv2d, inputs: {{x: carrier, weight: zeros}}}}
  data: {{op: add, inputs: {{a: nothing, b: x}}}}
  layer: {{op: conv2d, inputs: {{x: data, weight: w}}, attrs: {{pad: {pad}}}}}
outputs:
  y: layer
"""
TINY_CHANNEL, IGNORED_CHANNEL = 5, 7


def weights(channels):
    w = np.random.default_rng(0).standard_normal((channels, channels, 3, 3)) / (3 * channels**0.5)
    w[::2, :, 1, 1] = w[::3, :, 0] = 0  # as after pruning
    w[:, TINY_CHANNEL] *= 1e-6
    w[::4, IGNORED_CHANNEL] = w[1] = 0
    return w.astype(np.float32)


def notes_of(folder, side):
    """Writes the spec beside its weights, and plans it."""
    channels, shape, _, pad = LAYERS[side]
    shapes = {"carrier": shape.format(16), "data": shape.format(channels)}
    (folder / f"{side}.yaml").write_text(SPEC.format(side=side, channels=channels, pad=pad, **shapes))
    (op,) = read_all([folder / f"{side}.yaml"])
    return " ".join(note for step in plan_graph(op.graphs[0], Options()).steps for note in step.notes)


@pytest.fixture(scope="module")
def kernels(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outliers")
    for side, (channels, *_) in LAYERS.items():
        np.save(folder / f"w{side}.npy", weights(channels))
        assert f"Winograd's F({side}x" in notes_of(folder, side)
    return opkiln.load(folder)


@pytest.fixture(params=LAYERS)
def side(request):
    return request.param


@pytest.fixture
def x(side):
    channels, _, (batch, *image), _ = LAYERS[side]
    return np.random.default_rng(1).standard_normal((batch, channels, *image), np.float32)


@pytest.fixture
def check(kernels, side):
    """Outputs may be off by a small part of their terms, and of their windows' ordinary values."""
    channels, _, _, pad = LAYERS[side]
    w = weights(channels).astype(np.float64).reshape(channels, -1).T

    def check(x):
        found = getattr(kernels, f"tile{side}")(np.zeros_like(x[:, :16]), x).transpose(0, 2, 3, 1)
        padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (pad, pad), (pad, pad)])
        windows = sliding_window_view(padded, (3, 3), axis=(2, 3)).transpose(0, 2, 3, 1, 4, 5)
        rows = windows.reshape(*found.shape[:3], -1)
        with np.errstate(invalid="ignore"):
            expected, sizes = rows @ w, np.abs(rows) @ np.abs(w)
        sizes += np.minimum(np.abs(rows), 1) @ np.abs(w).mean(axis=1, keepdims=True)
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(found[~finite], expected[~finite])
        assert (np.abs(found[finite] - expected[finite]) <= 2e-5 * sizes[finite]).all()

    return check


@pytest.mark.parametrize("outlier", [np.nan, np.inf, -np.inf, 1e4, -1e8, 9.97e36])
def test_one_outlier_at_each_place_in_a_tile(check, x, outlier):
    for i, j in [*np.ndindex(4, 5), (-1, -1)]:
        odd = x.copy()
        odd[0, 3, i, j] = outlier
        check(odd)


@pytest.mark.parametrize("scale", [0, 1e-30, 1e-4, 1e4, 1e30])
@pytest.mark.parametrize(
    "region", [np.s_[2:], np.s_[:, 3:], np.s_[1:3, 1:3], np.s_[::3, ::3], np.s_[:]], ids=str
)
def test_a_region_of_another_scale(check, x, region, scale):
    x.transpose(2, 3, 0, 1)[region] *= np.float32(scale)
    check(x)


def test_an_outlier_among_zeros(check, x):
    x[:] = 0
    x[0, 3, 2, 2] = 1e8
    check(x)


def test_data_that_would_overflow_only_in_the_transforms(check, x):
    x[:, TINY_CHANNEL] = np.copysign(3e38, x[:, 0])
    check(x)


def test_a_channel_in_other_units_hides_no_outlier(check, x):
    x[:, TINY_CHANNEL] *= 1e6
    x[0, 3, 2, 2] = 1e6
    check(x)


@pytest.mark.parametrize("size", [1e3, 1e5, 1e8])
def test_a_large_channel_hides_no_outlier_from_the_filters_that_ignore_it(check, x, size):
    x[:, IGNORED_CHANNEL] = size
    for outlier in (size, 100 * size):
        x[0, 3, 2, 2] = outlier
        check(x)


def test_a_block_diagonal_layer_takes_the_direct_form(tmp_path):
    w = weights(32)
    w[:16, 16:] = w[16:, :16] = 0
    np.save(tmp_path / "w4.npy", w)
    assert "Winograd" not in notes_of(tmp_path, 4)


def test_mostly_zeros(check, x):
    check(np.maximum(x - 1.5, 0))
