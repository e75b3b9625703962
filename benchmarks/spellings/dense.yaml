# A dense layer with a bias and a relu.
op: dense_formula
inputs:
  x: float32[N, K]
  w: float32[M, K]
  bias: float32[M]
outputs:
  y: float32[N, M]
compute: |
  y[n, m] = max(sum(x[n, k] * w[m, k] for k in range(K)) + bias[m], 0)
---
op: dense_steps
inputs:
  x: float32[N, K]
  w: float32[M, K]
  bias: float32[M]
outputs:
  y: float32[N, M]
compute: |
  y[n, m] = sum(x[n, k] * w[m, k] for k in range(K))
  y[n, m] += bias[m]
  y[n, m] = y[n, m] if y[n, m] > 0 else 0
---
op: dense_loops
inputs:
  x: float32[N, K]
  w: float32[M, K]
  bias: float32[M]
outputs:
  y: float32[N, M]
compute: |
  for n in range(N):
      for m in range(M):
          total = bias[m]
          for k in range(K):
              total += x[n, k] * w[m, k]
          if total > 0:
              y[n, m] = total
          else:
              y[n, m] = 0
