"""Graphs whose constants reach cases that an op's own spec cannot."""

import numpy as np
import pytest

pytestmark = pytest.mark.usefixtures("quick_cc")

SPEC = """
op: every_nth
attrs:
  step: 1
inputs:
  x: float32[N]
outputs:
  y: float32[]
compute: |
  y = sum(x[k] for k in range(0, N, step))
---
graph: no_step
inputs:
  x: float32[3]
nodes:
  total: {op: every_nth, inputs: {x: x}, attrs: {step: 0}}
outputs:
  y: total
---
graph: whole_means
inputs:
  x: float32[N, 41]
constants:
  ones: {type: "float32[2, 41]", value: 1}
  count: {type: "float32[]", value: 41}
nodes:
  total: {op: fully_connected, inputs: {x: x, weight: ones}}
  mean: {op: divide, inputs: {a: total, b: count}}
outputs:
  y: mean
---
op: two_products
inputs:
  product: float32[N, N]
outputs:
  y: float32[N, N]
compute: |
  y[i, j] = sum(product[i, k] * product[k, j] for k in range(N)) * sum(
      product[i, k] * product[j, k] for k in range(N)
  )
"""


@pytest.fixture(scope="module")
def kernels(load_spec):
    return load_spec(SPEC)


def test_a_constant_step_of_zero_fails_as_it_does_in_the_op(kernels):
    with pytest.raises(ValueError, match=r"no_step: node 'total': every_nth: the step .* must not be 0"):
        kernels.no_step(np.ones(3, np.float32))


def test_tensors_may_be_named_like_the_tiling(kernels):
    x = np.arange(49, dtype=np.float32).reshape(7, 7) % 5
    np.testing.assert_array_equal(kernels.two_products(x), (x @ x) * (x @ x.T))


def test_a_single_scale_stays_out_of_the_weights(kernels):
    numbers = np.arange(1, 9, dtype=np.float32)[:, None]
    np.testing.assert_array_equal(kernels.whole_means(numbers.repeat(41, axis=1)), numbers.repeat(2, axis=1))
