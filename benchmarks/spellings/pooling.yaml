# The mean of the tokens that a mask keeps.
op: pooling_weights
inputs:
  x: float32[B, S, D]
  mask: bool[B, S]
workspaces:
  count: float32[B]
outputs:
  y: float32[B, D]
compute: |
  count[b] = sum(mask[b, s] for s in range(S))
  y[b, d] = sum(x[b, s, d] * mask[b, s] for s in range(S)) / count[b]
---
op: pooling_filter
inputs:
  x: float32[B, S, D]
  mask: bool[B, S]
outputs:
  y: float32[B, D]
compute: |
  y[b, d] = sum(x[b, s, d] for s in range(S) if mask[b, s]) / sum(1 for s in range(S) if mask[b, s])
---
op: pooling_loops
inputs:
  x: float32[B, S, D]
  mask: bool[B, S]
outputs:
  y: float32[B, D]
compute: |
  for b in range(B):
      count = 0
      for s in range(S):
          if mask[b, s]:
              count += 1
              for d in range(D):
                  y[b, d] += x[b, s, d]
      for d in range(D):
          y[b, d] /= count
