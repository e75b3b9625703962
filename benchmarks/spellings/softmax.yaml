# The softmax of each row.
op: softmax_workspaces
inputs:
  x: float32[N, D]
workspaces:
  top: float32[N]
  e: float32[N, D]
  total: float32[N]
outputs:
  y: float32[N, D]
compute: |
  top[n] = max(x[n, d] for d in range(D))
  e[n, d] = exp(x[n, d] - top[n])
  total[n] = sum(e[n, d] for d in range(D))
  y[n, d] = e[n, d] / total[n]
---
op: softmax_formula
inputs:
  x: float32[N, D]
outputs:
  y: float32[N, D]
compute: |
  y[n, d] = exp(x[n, d] - max(x[n, k] for k in range(D))) / sum(
      exp(x[n, j] - max(x[n, k] for k in range(D))) for j in range(D)
  )
---
op: softmax_loops
inputs:
  x: float32[N, D]
outputs:
  y: float32[N, D]
compute: |
  for n in range(N):
      top = -inf
      for d in range(D):
          if x[n, d] > top:
              top = x[n, d]
      total = 0.0
      for d in range(D):
          y[n, d] = exp(x[n, d] - top)
          total += y[n, d]
      for d in range(D):
          y[n, d] /= total
