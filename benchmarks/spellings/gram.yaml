# The products of all pairs of rows.
op: gram_definition
inputs:
  x: float32[N, D]
outputs:
  y: float32[N, N]
compute: |
  y[i, j] = sum(x[i, d] * x[j, d] for d in range(D))
---
op: gram_transposed
inputs:
  x: float32[N, D]
workspaces:
  xt: float32[D, N]
outputs:
  y: float32[N, N]
compute: |
  xt[d, j] = x[j, d]
  y[i, j] = sum(x[i, d] * xt[d, j] for d in range(D))
---
op: gram_triangle
inputs:
  x: float32[N, D]
outputs:
  y: float32[N, N]
compute: |
  for i in range(N):
      for j in range(i, N):
          total = 0.0
          for d in range(D):
              total += x[i, d] * x[j, d]
          y[i, j] = total
          y[j, i] = total
