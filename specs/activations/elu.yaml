op: elu
doc: >-
  The exponential linear unit: `x` where positive, else `alpha * (exp(x) - 1)`. It keeps its relative accuracy
  near 0.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  alpha: 1.0
inputs:
  x: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = x[...] if x[...] > 0 else alpha * expm1(x[...])
examples:
  - inputs: {x: [-2, 0, 1]}
    outputs: {y: [-0.86466, 0, 1]}
