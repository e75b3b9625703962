op: silu
doc: The sigmoid linear unit, `x * sigmoid(x)`, also called swish. As in torch, -inf gives NaN.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = x[...] * sigmoid(x[...])
examples:
  - inputs: {x: [-2, 0, 1]}
    outputs: {y: [-0.23841, 0, 0.73106]}
