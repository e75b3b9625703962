op: tanh
doc: The hyperbolic tangent of each element. Large elements give exactly 1 or -1.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = tanh(x[...])
examples:
  - inputs: {x: [-2, 0, 1]}
    outputs: {y: [-0.96403, 0, 0.76159]}
