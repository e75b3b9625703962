# A matrix product.
op: matmul_sum
inputs:
  a: float32[M, K]
  b: float32[K, N]
outputs:
  y: float32[M, N]
compute: |
  y[i, j] = sum(a[i, k] * b[k, j] for k in range(K))
---
op: matmul_local
inputs:
  a: float32[M, K]
  b: float32[K, N]
outputs:
  y: float32[M, N]
compute: |
  for i in range(M):
      for j in range(N):
          total = 0.0
          for k in range(K):
              total += a[i, k] * b[k, j]
          y[i, j] = total
---
op: matmul_in_place
inputs:
  a: float32[M, K]
  b: float32[K, N]
outputs:
  y: float32[M, N]
compute: |
  for i in range(M):
      for k in range(K):
          for j in range(N):
              y[i, j] += a[i, k] * b[k, j]
---
op: matmul_products
inputs:
  a: float32[M, K]
  b: float32[K, N]
workspaces:
  terms: float32[M, K, N]
outputs:
  y: float32[M, N]
compute: |
  terms[i, k, j] = a[i, k] * b[k, j]
  y[i, j] = sum(terms[i, k, j] for k in range(K))
