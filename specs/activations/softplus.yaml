op: softplus
doc: >-
  A smooth rectifier, `log(1 + exp(beta * x)) / beta`. This form of it cannot overflow, so it needs no
  threshold above which to turn linear.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  beta:
    type: float
    default: 1.0
    doc: The larger it is, the sharper the bend.
inputs:
  x: T[...]
requires:
  - beta > 0
outputs:
  y: T[...]
compute: |
  # Both `max` and `abs` have slope 0 at 0, which would lose the gradient there.
  y[...] = max(x[...], 0) + log1p(exp(beta * (-x[...] if x[...] > 0 else x[...]))) / beta
examples:
  - inputs: {x: [-2, 0, 1]}
    outputs: {y: [0.12693, 0.69315, 1.31326]}
