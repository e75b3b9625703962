# Each column less its mean.
op: centre_workspace
inputs:
  x: float32[N, D]
workspaces:
  mean: float32[D]
outputs:
  y: float32[N, D]
compute: |
  mean[d] = sum(x[n, d] for n in range(N)) / N
  y[n, d] = x[n, d] - mean[d]
---
op: centre_formula
inputs:
  x: float32[N, D]
outputs:
  y: float32[N, D]
compute: |
  y[n, d] = x[n, d] - sum(x[k, d] for k in range(N)) / N
---
op: centre_columns
inputs:
  x: float32[N, D]
outputs:
  y: float32[N, D]
compute: |
  for d in range(D):
      total = 0.0
      for n in range(N):
          total += x[n, d]
      for n in range(N):
          y[n, d] = x[n, d] - total / N
---
op: centre_rows
inputs:
  x: float32[N, D]
workspaces:
  total: float32[D]
outputs:
  y: float32[N, D]
compute: |
  for n in range(N):
      for d in range(D):
          total[d] += x[n, d]
  for n in range(N):
      for d in range(D):
          y[n, d] = x[n, d] - total[d] / N
