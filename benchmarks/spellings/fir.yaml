# A signal correlated with a short filter.
op: fir_sum
inputs:
  x: float32[N]
  w: float32[K]
outputs:
  y: float32[N - K + 1]
compute: |
  y[i] = sum(x[i + k] * w[k] for k in range(K))
---
op: fir_windows
inputs:
  x: float32[N]
  w: float32[K]
workspaces:
  window: float32[N - K + 1, K]
outputs:
  y: float32[N - K + 1]
compute: |
  window[i, k] = x[i + k]
  y[i] = sum(window[i, k] * w[k] for k in range(K))
---
op: fir_loops
inputs:
  x: float32[N]
  w: float32[K]
outputs:
  y: float32[N - K + 1]
compute: |
  for i in range(N - K + 1):
      for k in range(K):
          y[i] += x[i + k] * w[k]
---
op: fir_shifts
inputs:
  x: float32[N]
  w: float32[K]
outputs:
  y: float32[N - K + 1]
compute: |
  for k in range(K):
      for i in range(N - K + 1):
          y[i] += x[i + k] * w[k]
