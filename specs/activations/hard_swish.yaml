op: hard_swish
doc: MobileNetV3's piecewise form of swish, `x * clip(x + 3, 0, 6) / 6`. As in torch, -inf gives NaN.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = x[...] * (min(max(x[...] + 3, 0), 6) / 6)
examples:
  - inputs: {x: [-2, 0, 1]}
    outputs: {y: [-0.33333, 0, 0.66667]}
