# The nearest centre of each point.
op: nearest_formula
inputs:
  x: float32[N, D]
  centres: float32[K, D]
outputs:
  y: int64[N]
compute: |
  y[n] = argmin(sum((x[n, d] - centres[k, d]) ** 2 for d in range(D)) for k in range(K))
---
op: nearest_workspace
inputs:
  x: float32[N, D]
  centres: float32[K, D]
workspaces:
  distance: float32[N, K]
outputs:
  y: int64[N]
compute: |
  distance[n, k] = sum((x[n, d] - centres[k, d]) ** 2 for d in range(D))
  y[n] = argmin(distance[n, k] for k in range(K))
---
op: nearest_loops
inputs:
  x: float32[N, D]
  centres: float32[K, D]
outputs:
  y: int64[N]
compute: |
  for n in range(N):
      least, best = inf, 0
      for k in range(K):
          distance = 0.0
          for d in range(D):
              distance += (x[n, d] - centres[k, d]) ** 2
          if distance < least:
              least, best = distance, k
      y[n] = best
