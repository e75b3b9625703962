op: floor
doc: Each element rounded down to a whole number. The dtype stays the same.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = floor(x[...])
examples:
  - inputs: {x: [-1.5, -0.25, 0.75, 2]}
    outputs: {y: [-2, -1, 0, 2]}
