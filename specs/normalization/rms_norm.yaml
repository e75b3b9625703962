op: rms_norm
doc: >-
  Divide each row by its root mean square, then scale it. Rows lie along the last axis, or along `axis`. Unlike
  `layer_norm`, it subtracts no mean. 16-bit floats are rounded once, after the scaling.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  eps: {type: float, default: 1e-6, doc: Added to the mean square.}
inputs:
  x: T[..., D]
  gamma:
    type: T[D]
    default: 1
    doc: The scale.
requires:
  - eps >= 0
workspaces:
  scale: T[...]
outputs:
  y: T[..., D]
compute: |
  scale[...] = rsqrt(sum(x[..., d] ** 2 for d in range(D)) / D + eps)
  y[..., d] = x[..., d] * scale[...] * gamma[d]
examples:
  - inputs: {x: [1, -7], gamma: [1, 2]}
    outputs: {y: [0.2, -2.8]}
