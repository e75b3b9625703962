op: ceil
doc: Each element rounded up to a whole number. The dtype stays the same.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = ceil(x[...])
examples:
  - inputs: {x: [-1.5, -0.25, 0.75, 2]}
    outputs: {y: [-1, 0, 1, 2]}
