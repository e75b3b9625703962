op: l2_normalize
doc: >-
  Scale each row to Euclidean length 1. Rows lie along the last axis, or along `axis`. A row of zeros stays
  zeros. As in torch, the squares are summed unscaled, so a float32 row longer than about 1.8e19 gives zeros.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  eps: {type: float, default: 1e-12, doc: The least length that a row is divided by.}
inputs:
  x: T[..., D]
requires:
  - eps >= 0
workspaces:
  length: T[...]
outputs:
  y: T[..., D]
compute: |
  length[...] = max(sqrt(sum(x[..., d] ** 2 for d in range(D))), eps)
  y[..., d] = x[..., d] / length[...]
examples:
  - inputs: {x: [[3, -4], [0, 0]]}
    outputs: {y: [[0.6, -0.8], [0, 0]]}
