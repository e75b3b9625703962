op: reduce_sum
doc: >-
  The sum over the last axis, or over `axis`. An empty axis gives 0. Floats have the accuracy of pairwise
  summation. The result has the input's dtype, so the only integers taken are int64, which wrap: cast narrower
  ones and bools first.
types:
  T: [float32, float64, float16, bfloat16, int64]
inputs:
  x: T[..., D]
outputs:
  y: T[...]
compute: |
  y[...] = sum(x[..., d] for d in range(D))
examples:
  - inputs: {x: [[1, 5, 3], [4, 2, 4]]}
    outputs: {y: [9, 10]}
