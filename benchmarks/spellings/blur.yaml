# The mean of each 5x5 window of an RGB image, with its edges repeated.
op: blur_clamped
inputs:
  x: float32[H, W, 3]
outputs:
  y: float32[H, W, 3]
compute: |
  y[i, j, c] = sum(
      x[min(max(i + p, 0), H - 1), min(max(j + q, 0), W - 1), c] for p in range(-2, 3) for q in range(-2, 3)
  ) / 25
---
op: blur_padded
inputs:
  x: float32[H, W, 3]
workspaces:
  padded: float32[H + 4, W + 4, 3]
outputs:
  y: float32[H, W, 3]
compute: |
  padded[i, j, c] = x[min(max(i - 2, 0), H - 1), min(max(j - 2, 0), W - 1), c]
  y[i, j, c] = sum(padded[i + p, j + q, c] for p in range(5) for q in range(5)) / 25
---
op: blur_loops
inputs:
  x: float32[H, W, 3]
outputs:
  y: float32[H, W, 3]
compute: |
  for i in range(H):
      for j in range(W):
          for c in range(3):
              total = 0.0
              for p in range(-2, 3):
                  for q in range(-2, 3):
                      row = min(max(i + p, 0), H - 1)
                      column = min(max(j + q, 0), W - 1)
                      total += x[row, column, c]
              y[i, j, c] = total / 25
