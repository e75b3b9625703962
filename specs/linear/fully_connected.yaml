op: fully_connected
doc: >-
  A dense layer, `x @ weight.T + bias`. The weight is stored as `torch.nn.Linear` stores it. 16-bit floats are
  summed in float32 and rounded once.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[..., In]
  weight:
    type: T[Out, In]
    doc: One row for each output feature.
  bias:
    type: T[Out]
    default: 0
outputs:
  y: T[..., Out]
compute: |
  y[..., o] = bias[o] + sum(x[..., i] * weight[o, i] for i in range(In))
examples:
  - inputs: {x: [1, 2], weight: [[1, 0], [0, 1], [3, -1]], bias: [0, 0, 10]}
    outputs: {y: [1, 2, 11]}
  - sizes: {"...": [256], In: 768, Out: 1024}
