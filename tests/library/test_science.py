import numpy as np
import pytest
import scipy.ndimage

from library.dense import FLOATS


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("softening", [0.0, 0.1])
@pytest.mark.parametrize("count", [0, 1, 2, 19, 403])
def test_gravity(library, dtype, softening, count):
    rng = np.random.default_rng(0)
    position, mass = rng.standard_normal((count, 3), dtype), rng.random(count, dtype)
    offsets = position.astype(np.float64) - position[:, None]
    squared = (offsets**2).sum(axis=2) + softening**2
    np.fill_diagonal(squared, np.inf)
    pairs = 2.5 * (squared**-1.5 * mass * mass[:, None])[..., None] * offsets
    force = library.gravity(position, mass, g=2.5, softening=softening)
    assert (force.dtype, force.shape) == (dtype, (count, 3))
    assert (np.abs(force - pairs.sum(axis=1)) <= 20 * np.finfo(dtype).eps * np.abs(pairs).sum(axis=1)).all()


def test_softening_lets_bodies_meet(library):
    assert not library.gravity(np.ones((2, 3), np.float32), np.ones(2, np.float32), softening=0.1).any()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("shape", [(2, 2), (3, 3), (7, 21), (501, 403)])
def test_heat_step(library, dtype, shape):
    u = np.random.default_rng(0).random(shape, dtype)
    expected = (u + 0.2 * scipy.ndimage.laplace(u))[1:-1, 1:-1]
    y = library.heat_step(u, alpha=0.2)
    np.testing.assert_allclose(y, expected, rtol=0, atol=4 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize("limit", [0, 1, 60])
def test_escape_time(library, limit):
    re, im = np.linspace(-2.1, 0.7, 203), np.linspace(-1.2, 1.2, 101)[:, None]
    x, y = np.zeros((2, 101, 203))
    alive, expected = np.ones(x.shape, bool), np.zeros(x.shape, np.int32)
    for _ in range(limit):
        alive &= x * x + y * y <= 4
        x, y = np.where(alive, [x * x - y * y + re, 2 * x * y + im], 0)
        expected += alive
    np.testing.assert_array_equal(library.escape_time(re, im, limit=limit), expected, strict=True)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("rows", [(), (3,), (10, 13)])
def test_fft(library, dtype, rows):
    for length in (*range(1, 20), 32, 64, 97, 1000, 2048):
        x = np.random.default_rng(length).standard_normal((*rows, length, 2)) @ [1, 1j]
        for inverse, transform in ((False, np.fft.fft), (True, np.fft.ifft)):
            y, expected = library.fft(x.astype(dtype), inverse=inverse), transform(x)
            assert (y.dtype, y.shape) == (dtype, x.shape)
            assert np.linalg.norm(y - expected) <= 6 * np.finfo(dtype).eps * np.linalg.norm(expected)


def test_fft_of_columns_and_of_nothing(library):
    x = np.random.default_rng(0).standard_normal((12, 8, 2)) @ [1, 1j]
    np.testing.assert_allclose(library.fft(library.fft(x), axis=0), np.fft.fft2(x), atol=1e-13)
    assert library.fft(x[:, :0]).shape == (12, 0)
