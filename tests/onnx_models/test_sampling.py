"""Random operators against their distributions, and the DFT and RoiAlign against other implementations."""

from itertools import product

import numpy as np
import pytest

from opkiln.onnx import ModelError
from opkiln.onnx.backend import load_drafts
from opkiln.onnx.convert import convert

RANDOM = np.random.default_rng(0)

DRAWS = """(float[N] seed, float[1, 4] logits)
    => (float[N] a, float[N] b, double[N] c, bool[N] d, int32[1, S] e) {
    a = RandomUniformLike<low = 2.0, high = 5.0>(seed)
    b = RandomUniformLike<low = 2.0, high = 5.0>(seed)
    c = RandomNormalLike<mean = 1.0, scale = 3.0, dtype = 11, seed = 7.0>(seed)
    d = Bernoulli<dtype = 9>(seed)
    e = Multinomial<sample_size = 20000>(logits)
}"""


@pytest.mark.usefixtures("quick_cc")
def test_draws_follow_their_distributions_and_the_seed(make_model):
    draw = load_drafts({"draws": convert(make_model(DRAWS))})["draws"]
    inputs = np.full(20000, 0.25, np.float32), np.float32([[0, -np.inf, np.log(3), -np.inf]])
    a, b, c, d, e = first = draw(*inputs)
    assert 2 <= a.min() < 2.01 and 4.99 < a.max() <= 5 and abs(np.corrcoef(a, b)[0, 1]) < 0.03
    found = a.mean(), a.var(), c.mean() / 3, c.std() / 3, d.mean()
    np.testing.assert_allclose(found, [3.5, 0.75, 1 / 3, 1, 0.25], atol=0.03)
    assert set(e[0]) == {0, 2} and abs(np.mean(e == 2) - 0.75) < 0.02
    assert all(map(np.array_equal, first, draw(*inputs, seed=0)))
    assert not any(map(np.array_equal, first, draw(*inputs, seed=1)))


def test_each_step_of_a_loop_draws_anew(make_model, interpreted):
    text = """(float[1] x) => (float[3, 4] y) {
        y = Loop(trips, "") <body = step (int64 i, bool go) => (bool again, float[4] row) {
            again = Identity(go)
            row = RandomNormal<shape = [4]>()
        }>
    }"""
    (y,) = interpreted(make_model(text, trips=np.int64(3)))(np.float32([0]))
    assert len(set(y.flat)) == 12
    with pytest.raises(ModelError, match="random numbers in a loop that is not unrolled"):
        convert(make_model(text, trips=np.int64(100)))


@pytest.mark.parametrize(
    ("function", "parts", "length"),
    [("fft", 2, 4), ("ifft", 2, 9), ("rfft", 1, 7), ("irfft", 2, 7), ("irfft", 2, 12)],
)
def test_a_dft_is_that_of_numpy(function, parts, length, make_model, interpreted):
    flags = f"inverse = {int('i' in function)}, onesided = {int('r' in function)}"
    text = f"(float[B, N, 3, {parts}] x) => (float[B, K, 3, P] y) {{ y = DFT<{flags}>(x, length, axis) }}"
    x = RANDOM.standard_normal((2, 6, 3, parts)).astype(np.float32)
    (y,) = interpreted(make_model(text, length=np.int64(length), axis=np.int64(1)))(x)
    expected = getattr(np.fft, function)(x @ [1, 1j] if parts == 2 else x[..., 0], length, axis=1)
    np.testing.assert_allclose(y @ [1, 1j][: y.shape[-1]], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("mode", "corners"), list(product(["avg", "max"], ["half_pixel", "output_half_pixel"]))
)
def test_roi_align_agrees_with_onnx_runtime(mode, corners, make_model, interpreted, onnx_runtime):
    text = f"""(float[N, 2, H, W] x, float[R, 4] boxes, int64[R] images) => (float[R, 2, 2, 3] y) {{
        y = RoiAlign<mode = "{mode}", coordinate_transformation_mode = "{corners}", spatial_scale = 0.5,
            output_height = 2, output_width = 3,
            sampling_ratio = {2 * (corners == "output_half_pixel")}>(x, boxes, images)
    }}"""
    boxes = np.float32([[1, 2, 13.3, 9], [-7, -5.1, 4, 3], [8, 6, 25, 19], [3, 3, 3, 3], [2.2, 1, 2.9, 1.5]])
    inputs = RANDOM.standard_normal((2, 2, 6, 8)).astype(np.float32), boxes, np.int64([0, 1, 1, 0, 1])
    model = make_model(text)
    np.testing.assert_allclose(interpreted(model)(*inputs)[0], onnx_runtime(model)(*inputs)[0], atol=1e-5)


def test_an_stft_keeps_faint_bins_and_its_real_bins_are_real(make_model, interpreted):
    window = np.float32(np.hanning(21)[:20])
    text = "(float[1, 40, 1] x) => (y) { y = STFT(x, step, window) }"
    x = np.full((1, 40, 1), -0.3, np.float32)
    (y,) = interpreted(make_model(text, step=np.int64(5), window=window), rounds=True)(x)
    wanted = np.fft.rfft(np.float64(x[0, :20, 0]) * window)
    np.testing.assert_allclose(y[0, 0, :, 0] + 1j * y[0, 0, :, 1], wanted, rtol=1e-6, atol=1e-14)
    assert not y[:, :, [0, 10], 1].any()
