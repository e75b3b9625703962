op: sigmoid
doc: The logistic function, `1 / (1 + exp(-x))`. It keeps its relative accuracy in both tails.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = sigmoid(x[...])
examples:
  - inputs: {x: [-2, 0, 1]}
    outputs: {y: [0.1192, 0.5, 0.73106]}
