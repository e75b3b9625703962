op: laplacian_3d
doc: The seven-point Laplacian on the interior of a grid.
inputs:
  u: float32[D, H, W]
requires:
  - D >= 2 and H >= 2 and W >= 2
outputs:
  y: float32[D - 2, H - 2, W - 2]
compute: |
  y[i, j, k] = (
      u[i, j + 1, k + 1] + u[i + 2, j + 1, k + 1]
      + u[i + 1, j, k + 1] + u[i + 1, j + 2, k + 1]
      + u[i + 1, j + 1, k] + u[i + 1, j + 1, k + 2]
      - 6 * u[i + 1, j + 1, k + 1]
  )
