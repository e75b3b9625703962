# The Euclidean distances between two sets of points.
op: distances_formula
inputs:
  a: float32[M, D]
  b: float32[N, D]
outputs:
  y: float32[M, N]
compute: |
  y[i, j] = sqrt(sum((a[i, d] - b[j, d]) ** 2 for d in range(D)))
---
op: distances_broadcast
inputs:
  a: float32[M, D]
  b: float32[N, D]
workspaces:
  gap: float32[M, N, D]
  square: float32[M, N]
outputs:
  y: float32[M, N]
compute: |
  gap[i, j, d] = a[i, d] - b[j, d]
  square[i, j] = sum(gap[i, j, d] * gap[i, j, d] for d in range(D))
  y[i, j] = sqrt(square[i, j])
---
op: distances_loops
inputs:
  a: float32[M, D]
  b: float32[N, D]
outputs:
  y: float32[M, N]
compute: |
  for i in range(M):
      for j in range(N):
          total = 0.0
          for d in range(D):
              gap = a[i, d] - b[j, d]
              total += gap * gap
          y[i, j] = sqrt(total)
