"""Inputs and comparisons that the tests of the dense ops share."""

import numpy as np
import pytest

# The sampled library has float64 for only a few ops.
FLOATS = [np.float32, pytest.param(np.float64, marks=pytest.mark.exhaustive)]
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 1e-8, -1e-8, 100.0, -100.0]
TOLERANCE = {"float64": 1e-12, "float32": 1e-5, "float16": 1e-3, "bfloat16": 8e-3}


def dtypes_of(library, name, variable="T"):
    """Every dtype that the op is built for, so that a dtype added to a spec is tested too."""
    operation = getattr(library, "".join(map(str.capitalize, name.split("_"))))()
    names = [str(dtype) for dtype in operation.signature.types[variable]]
    if "bfloat16" in names:
        import ml_dtypes  # noqa: F401  (registers the name with NumPy)
    return [np.dtype(name) for name in names]


def draw(shape, dtype=np.float32, seed=0):
    """Normal floats, or integers about 0."""
    values = np.random.default_rng(seed).standard_normal(shape)
    return np.asarray(values * 50 if np.dtype(dtype).kind == "i" else values).astype(dtype)


def wide(array):
    """A float64 torch tensor, so that the reference's own rounding does not count."""
    import torch

    return torch.from_numpy(np.array(array, np.float64))


def assert_close(actual, expected, dtype, scale=1.0):
    """Errors count against the element plus `scale`, the size of the terms that may have cancelled in it."""
    expected = np.asarray(expected, np.float64)
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    tolerance = TOLERANCE[np.dtype(dtype).name]
    np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=tolerance, atol=tolerance * scale)
