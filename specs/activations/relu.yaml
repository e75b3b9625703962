op: relu
doc: The rectifier, `max(x, 0)`. NaN stays NaN.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = max(x[...], 0)
examples:
  - inputs: {x: [-2, 0, 1]}
    outputs: {y: [0, 0, 1]}
