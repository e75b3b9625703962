op: edge_strength
doc: A binomial blur, the length of its gradient, and the greatest of that in each 3x3 window.
inputs:
  image: float32[H, W]
workspaces:
  across: float32[H, W]
  smooth: float32[H, W]
  slope: float32[H, W]
outputs:
  y: float32[H, W]
compute: |
  def row(i):
      return min(max(i, 0), H - 1)

  def column(j):
      return min(max(j, 0), W - 1)

  across[i, j] = (image[i, column(j - 1)] + 2 * image[i, j] + image[i, column(j + 1)]) / 4
  smooth[i, j] = (across[row(i - 1), j] + 2 * across[i, j] + across[row(i + 1), j]) / 4
  slope[i, j] = sqrt(
      (smooth[i, column(j + 1)] - smooth[i, column(j - 1)]) ** 2 + (smooth[row(i + 1), j] - smooth[row(i - 1), j]) ** 2
  )
  y[i, j] = max(slope[row(i + p), column(j + q)] for p in range(-1, 2) for q in range(-1, 2))
