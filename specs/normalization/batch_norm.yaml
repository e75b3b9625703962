op: batch_norm
doc: >-
  Batch normalisation for inference, with each channel's stored mean and variance. The statistics are not
  updated. Reshape data of another rank to four axes, with the channels second.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  eps: {type: float, default: 1e-5, doc: Added to the variance.}
inputs:
  x:
    type: T[N, C, H, W]
    format: NCHW
  mean: T[C]
  variance: T[C]
  gamma:
    type: T[C]
    default: 1
    doc: The scale.
  beta:
    type: T[C]
    default: 0
    doc: The shift.
requires:
  - eps >= 0
workspaces:
  scale: T[C]
outputs:
  y:
    type: T[N, C, H, W]
    format: NCHW
compute: |
  scale[c] = gamma[c] * rsqrt(variance[c] + eps)
  y[n, c, i, j] = (x[n, c, i, j] - mean[c]) * scale[c] + beta[c]
examples:
  - sizes: {N: 8, C: 64, H: 56, W: 56}
    ranges: {variance: [0.1, 4]}
