# Each row at mean 0 and variance 1, then scaled.
op: layer_norm_workspaces
inputs:
  x: float32[N, D]
  gain: float32[D]
workspaces:
  mean: float32[N]
  centred: float32[N, D]
  variance: float32[N]
outputs:
  y: float32[N, D]
compute: |
  mean[n] = sum(x[n, d] for d in range(D)) / D
  centred[n, d] = x[n, d] - mean[n]
  variance[n] = sum(centred[n, d] ** 2 for d in range(D)) / D
  y[n, d] = centred[n, d] / sqrt(variance[n] + 1e-5) * gain[d]
---
op: layer_norm_helpers
inputs:
  x: float32[N, D]
  gain: float32[D]
outputs:
  y: float32[N, D]
compute: |
  def mean(n):
      return sum(x[n, k] for k in range(D)) / D

  def variance(n):
      return sum((x[n, k] - mean(n)) ** 2 for k in range(D)) / D

  y[n, d] = (x[n, d] - mean(n)) / sqrt(variance(n) + 1e-5) * gain[d]
---
op: layer_norm_loops
inputs:
  x: float32[N, D]
  gain: float32[D]
outputs:
  y: float32[N, D]
compute: |
  for n in range(N):
      mean = 0.0
      for d in range(D):
          mean += x[n, d]
      mean /= D
      variance = 0.0
      for d in range(D):
          variance += (x[n, d] - mean) ** 2
      scale = 1 / sqrt(variance / D + 1e-5)
      for d in range(D):
          y[n, d] = (x[n, d] - mean) * scale * gain[d]
