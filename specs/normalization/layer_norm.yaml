op: layer_norm
doc: >-
  Layer normalisation over the last axis, or over `axis`. Each row is brought to mean 0 and variance 1, then
  scaled and shifted. The variance is the biased one, and is taken about the mean, so that a large common
  offset does not cancel it.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  eps: {type: float, default: 1e-5, doc: Added to the variance.}
inputs:
  x: T[..., D]
  gamma:
    type: T[D]
    default: 1
    doc: The scale.
  beta:
    type: T[D]
    default: 0
    doc: The shift.
requires:
  - eps >= 0
workspaces:
  mean: T[...]
  scale: T[...]
outputs:
  y: T[..., D]
compute: |
  mean[...] = sum(x[..., d] for d in range(D)) / D
  scale[...] = rsqrt(sum((x[..., d] - mean[...]) ** 2 for d in range(D)) / D + eps)
  y[..., d] = (x[..., d] - mean[...]) * scale[...] * gamma[d] + beta[d]
examples:
  - inputs: {x: [1, 2, 3, 4]}
    outputs: {y: [-1.34164, -0.44721, 0.44721, 1.34164]}
