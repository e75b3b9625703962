from itertools import groupby

import ml_dtypes
import numpy as np
import pytest

from library.dense import FLOATS

TOLERANCES = {np.float32: 2e-5, np.float64: 1e-12}


def scan_inputs(dtype, batch, steps, channels, states):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((*batch, steps, channels), dtype)
    delta = rng.random(x.shape, dtype) / 4
    a = -rng.random((channels, states), dtype) - 0.1
    b, c = rng.standard_normal((2, *batch, steps, states), dtype)
    return x, delta, a, b, c, rng.standard_normal(channels, dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("sizes", [((), 1, 1, 1), ((2,), 9, 5, 3), ((), 30, 33, 19), ((3,), 40, 130, 16)])
def test_selective_scan(library, dtype, sizes):
    inputs = scan_inputs(dtype, *sizes)
    x, delta, a, b, c, skip = (array.astype(np.float64) for array in inputs)
    # The closed form: step s reaches step t after decaying by all the deltas between them.
    decay = np.exp(np.cumsum(delta, axis=-2)[..., None] * a)
    states = decay * np.cumsum(np.einsum("...td,...tn->...tdn", delta * x, b) / decay, axis=-3)
    y, state = library.selective_scan(*inputs)
    expected = np.einsum("...tdn,...tn->...td", states, c) + skip * x
    np.testing.assert_allclose(y, expected, atol=TOLERANCES[dtype], rtol=0)
    np.testing.assert_allclose(state, states[..., -1, :, :], atol=TOLERANCES[dtype], rtol=0)


def test_a_scan_continues_from_its_state(library):
    x, delta, a, b, c, _ = scan_inputs(np.float32, (), 12, 5, 4)
    whole = library.selective_scan(x, delta, a, b, c)
    first = library.selective_scan(x[:7], delta[:7], a, b[:7], c[:7])
    rest = library.selective_scan(x[7:], delta[7:], a, b[7:], c[7:], initial=first.state)
    np.testing.assert_array_equal(np.vstack([first.y, rest.y]), whole.y)
    np.testing.assert_array_equal(rest.state, whole.state)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("optional", [True, False])
@pytest.mark.parametrize(("batch", "steps", "width", "hidden"), [(1, 1, 1, 1), (3, 7, 5, 9), (9, 20, 37, 50)])
def test_lstm(library, torch, dtype, optional, batch, steps, width, hidden):
    torch.manual_seed(0)
    kind = getattr(torch, dtype.__name__)
    layer = torch.nn.LSTM(width, hidden, bias=optional, batch_first=True, dtype=kind).requires_grad_(False)
    x = torch.randn(batch, steps, width, dtype=kind)
    h0, c0 = torch.randn(2, 1, batch, hidden, dtype=kind)
    y, (h, c) = layer(x, (h0, c0) if optional else None)

    inputs = [x, layer.weight_ih_l0, layer.weight_hh_l0]
    if optional:
        inputs += [layer.bias_ih_l0 + layer.bias_hh_l0, h0[0], c0[0]]
    results = library.lstm(*(tensor.numpy() for tensor in inputs))
    for result, expected in zip(results, (y, h[0], c[0]), strict=True):
        np.testing.assert_allclose(result, expected.numpy(), atol=TOLERANCES[dtype], rtol=0, strict=True)


def test_16_bit_states_are_rounded_only_at_the_end(library):
    """In bfloat16, 256 + 1 is 256."""
    ones = np.ones((512, 1), ml_dtypes.bfloat16)
    assert library.selective_scan(ones, ones, ones[:1] * 0, ones, ones).state.tolist() == [[512]]
    assert library.lstm(ones, ones[:4] * 50, ones[:4] * 0).c.tolist() == [512]


def test_an_lstm_of_no_steps_returns_its_first_state(library):
    y, h, c = library.lstm(
        np.ones((0, 3), np.float32),
        np.ones((8, 3), np.float32),
        np.ones((8, 2), np.float32),
        h0=[1.0, 2],
        c0=[3.0, 4],
    )
    assert (y.shape, h.tolist(), c.tolist()) == ((0, 2), [1, 2], [3, 4])


@pytest.mark.parametrize("dtype", [np.int32, np.uint8])
@pytest.mark.parametrize("size", [0, 1, 500])
def test_run_lengths(library, dtype, size):
    x = np.random.default_rng(0).integers(0, 3, size, dtype)
    assert library.run_lengths(x).tolist() == [len(list(run)) for _, run in groupby(x)]
