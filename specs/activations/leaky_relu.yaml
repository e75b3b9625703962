op: leaky_relu
doc: A rectifier that scales negative elements by `negative_slope`. NaN stays NaN.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  negative_slope: 0.01
inputs:
  x: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = x[...] if x[...] > 0 else negative_slope * x[...]
examples:
  - inputs: {x: [-2, 0, 1]}
    outputs: {y: [-0.02, 0, 1]}
