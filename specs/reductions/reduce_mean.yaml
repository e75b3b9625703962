op: reduce_mean
doc: The mean over the last axis, or over `axis`. An empty axis gives NaN.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[..., D]
outputs:
  y: T[...]
compute: |
  y[...] = sum(x[..., d] for d in range(D)) / D
examples:
  - inputs: {x: [[1, 5, 3], [4, 2, 4]]}
    outputs: {y: [3, 3.33333]}
