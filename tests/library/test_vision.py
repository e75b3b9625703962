"""Convolution and pooling against torch, run in float64."""

import numpy as np
import pytest

from library.dense import assert_close, draw, dtypes_of, wide

IMAGES = [(7, 7), (9, 37)]
KERNELS = [(1, 1), (3, 3), (2, 3)]
STEPS = [(1, 0, 1), (1, 1, 1), (2, 1, 1), (1, 2, 2), (3, 4, 3)]  # stride, pad, dilation
POOLS = [(1, 1, 0), (2, None, 0), (3, None, 1), (2, 1, 1), (3, 2, 1), (2, 3, 0), (7, 1, 3)]


@pytest.mark.parametrize("image", IMAGES)
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("stride", "pad"), [(1, 0), (1, 1), (2, 1), (3, 4)])
def test_conv2d(library, F, image, kernel, stride, pad):
    for dtype in dtypes_of(library, "conv2d"):
        inputs = draw((2, 5, *image), dtype), draw((7, 5, *kernel), dtype, 1), draw(7, dtype, 2)
        expected = F.conv2d(*map(wide, inputs), stride, pad)
        assert_close(library.conv2d(*inputs, stride=stride, pad=pad), expected, dtype, 3)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("stride", "pad", "dilation"), STEPS)
@pytest.mark.parametrize(("groups", "ins", "outs"), [(1, 5, 7), (3, 2, 13), (5, 1, 2), (2, 37, 1)])
def test_grouped_conv2d(library, F, kernel, stride, pad, dilation, groups, ins, outs):
    for dtype in dtypes_of(library, "grouped_conv2d"):
        x, weight = draw((2, groups * ins, 9, 21), dtype), draw((groups * outs, ins, *kernel), dtype, 1)
        bias = draw(groups * outs, dtype, 2)
        y = library.grouped_conv2d(x, weight, bias, stride=stride, pad=pad, dilation=dilation, groups=groups)
        assert_close(y, F.conv2d(wide(x), wide(weight), wide(bias), stride, pad, dilation, groups), dtype, 3)


@pytest.mark.parametrize("image", IMAGES)
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("stride", "pad", "dilation"), STEPS)
def test_depthwise_conv2d(library, F, image, kernel, stride, pad, dilation):
    for dtype in dtypes_of(library, "depthwise_conv2d"):
        inputs = draw((2, 5, *image), dtype), draw((5, 1, *kernel), dtype, 1), draw(5, dtype, 2)
        y = library.depthwise_conv2d(*inputs, stride=stride, pad=pad, dilation=dilation)
        assert_close(y, F.conv2d(*map(wide, inputs), stride, pad, dilation, groups=5), dtype)


@pytest.mark.parametrize("name", ["conv2d", "grouped_conv2d", "depthwise_conv2d"])
def test_the_bias_is_optional(library, F, name):
    x, weight = draw((2, 1, 5, 9)), draw((1, 1, 3, 3), seed=1)
    assert_close(getattr(library, name)(x, weight), F.conv2d(wide(x), wide(weight)), np.float32)


@pytest.mark.parametrize(
    ("weight", "attrs", "broken"),
    [
        ((4, 3, 1, 1), {"groups": 0}, "groups >= 1"),
        ((4, 2, 1, 1), {"groups": 2}, "C == groups"),
        ((5, 3, 1, 1), {"groups": 2}, "M % groups"),
        ((4, 6, 3, 3), {"dilation": 3}, "H . 2 . pad > dilation"),
    ],
)
def test_grouped_conv2d_names_what_does_not_fit(library, weight, attrs, broken):
    with pytest.raises(ValueError, match=broken):
        library.grouped_conv2d(draw((1, 6, 6, 6)), draw(weight), **attrs)


@pytest.mark.parametrize("image", IMAGES)
@pytest.mark.parametrize(("kernel", "stride", "pad"), POOLS)
def test_max_pool2d(library, F, image, kernel, stride, pad):
    for dtype in dtypes_of(library, "max_pool2d"):
        x = draw((2, 3, *image), dtype) - 9  # below any zero that padding might bring in
        x[0, 0, 3, 3], x[1, 1] = np.nan, -np.inf
        y = library.max_pool2d(x, kernel=kernel, stride=stride, pad=pad)
        np.testing.assert_array_equal(y, F.max_pool2d(wide(x), kernel, stride, pad))


@pytest.mark.parametrize("image", IMAGES)
@pytest.mark.parametrize(("kernel", "stride", "pad"), POOLS)
@pytest.mark.parametrize("include", [True, False])
def test_average_pool2d(library, F, image, kernel, stride, pad, include):
    for dtype in dtypes_of(library, "average_pool2d"):
        x = draw((2, 3, *image), dtype)
        y = library.average_pool2d(x, kernel=kernel, stride=stride, pad=pad, count_include_pad=include)
        assert_close(y, F.avg_pool2d(wide(x), kernel, stride, pad, count_include_pad=include), dtype)


@pytest.mark.parametrize("name", ["max_pool2d", "average_pool2d"])
def test_a_window_wholly_in_the_padding_is_refused(library, name):
    with pytest.raises(ValueError, match="pad <= kernel // 2"):
        getattr(library, name)(draw((1, 1, 4, 4)), kernel=2, pad=2)


@pytest.mark.parametrize("image", [(1, 1), *IMAGES, (131, 67)])
def test_global_average_pool(library, image):
    for dtype in dtypes_of(library, "global_average_pool"):
        x = draw((2, 19, *image), dtype)
        assert_close(library.global_average_pool(x), x.astype(float).mean(axis=(2, 3)), dtype, 0.1)
