"""A flat chain of operators is not nested, and keeps its order."""

from functools import reduce

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("quick_cc")


def test_a_long_sum_adds_from_left_to_right(load_spec):
    terms = " + ".join(f"x[i, {k}]" for k in range(400))
    header = 'op: add_up\ninputs: {x: "float32[N, 400]"}\noutputs: {y: "float32[N]"}\n'
    x = np.random.default_rng(0).standard_normal((19, 400), np.float32)
    found = load_spec(f"{header}compute: |\n  y[i] = {terms}\n").add_up(x)
    np.testing.assert_array_equal(found, reduce(np.add, x.T))
