# The variance of all elements.
op: variance_workspaces
inputs:
  x: float32[N]
workspaces:
  mean: float32[]
  square: float32[N]
outputs:
  y: float32[]
compute: |
  mean = sum(x[i] for i in range(N)) / N
  square[i] = (x[i] - mean) ** 2
  y = sum(square[i] for i in range(N)) / N
---
op: variance_formula
inputs:
  x: float32[N]
outputs:
  y: float32[]
compute: |
  y = sum((x[i] - sum(x[k] for k in range(N)) / N) ** 2 for i in range(N)) / N
---
op: variance_loops
inputs:
  x: float32[N]
outputs:
  y: float32[]
compute: |
  total = 0.0
  for i in range(N):
      total += x[i]
  mean = total / N
  for i in range(N):
      y += (x[i] - mean) ** 2
  y /= N
