op: reduce_max
doc: The largest element along the last axis, or along `axis`. Any NaN gives NaN. An empty axis is refused.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[..., D]
requires:
  - D > 0
outputs:
  y: T[...]
compute: |
  y[...] = max(x[..., d] for d in range(D))
examples:
  - inputs: {x: [[1, 5, 3], [4, 2, 4]]}
    outputs: {y: [5, 4]}
