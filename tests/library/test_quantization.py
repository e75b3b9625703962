"""int8 quantisation against NumPy."""

import numpy as np
import pytest

from library.dense import draw

PER_TENSOR = np.float32(0.013), np.int8(-7)
PER_CHANNEL = np.float32([0.5, 0.02, 0.004]).reshape(3, 1, 1), np.int8([127, 0, -128]).reshape(3, 1, 1)


@pytest.mark.parametrize(("scale", "zero_point"), [PER_TENSOR, PER_CHANNEL])
def test_quantize(library, scale, zero_point):
    x = draw((2, 3, 5, 67))
    expected = np.clip(np.rint(x / scale) + zero_point, -128, 127).astype(np.int8)
    np.testing.assert_array_equal(library.quantize_int8(x, scale, zero_point), expected, strict=True)


def test_halves_round_to_even_before_the_zero_point_is_added(library):
    assert library.quantize_int8([-1.5, -0.5, 0.5, 1.5, 2.5], 1.0, 1).tolist() == [-1, 1, 1, 3, 3]


def test_special_values(library):
    assert library.quantize_int8([np.inf, -np.inf, 1e30, np.nan], 0.1).tolist() == [127, -128, 127, 0]


@pytest.mark.parametrize(("scale", "zero_point"), [PER_TENSOR, PER_CHANNEL])
def test_every_level_dequantizes_and_comes_back(library, scale, zero_point):
    levels = np.tile(np.arange(-128, 128).astype(np.int8), (3, 1, 1))
    y = library.dequantize_int8(levels, scale, zero_point)
    np.testing.assert_array_equal(y, (levels.astype(np.int16) - zero_point) * scale, strict=True)
    np.testing.assert_array_equal(library.quantize_int8(y, scale, zero_point), levels)


def test_the_zero_point_is_optional(library):
    assert library.dequantize_int8([-128, 3], 0.5).tolist() == [-64, 1.5]
