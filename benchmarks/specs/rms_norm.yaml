op: rms_norm
doc: Scale each row to a root mean square of one.
attrs:
  eps: 1e-6
inputs:
  x: float32[..., D]
  gamma: float32[D]
workspaces:
  scale: float32[...]
outputs:
  y: float32[..., D]
compute: |
  scale[...] = rsqrt(sum(x[..., d] ** 2 for d in range(D)) / D + eps)
  y[..., d] = x[..., d] * scale[...] * gamma[d]
