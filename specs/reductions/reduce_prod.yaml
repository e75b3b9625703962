op: reduce_prod
doc: >-
  The product over the last axis, or over `axis`. An empty axis gives 1. The order of the factors is not
  fixed, which matters where a partial product overflows or underflows.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[..., D]
outputs:
  y: T[...]
compute: |
  y[...] = prod(x[..., d] for d in range(D))
examples:
  - inputs: {x: [[1, 5, 3], [4, 2, 4]]}
    outputs: {y: [15, 32]}
  - ranges: {x: [0.9, 1.1]}
