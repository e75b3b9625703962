op: harris_corners
doc: The Harris corner response of a colour image, wherever its 5x5 window fits.
inputs:
  image: float32[3, H + 4, W + 4]
workspaces:
  gray: float32[H + 4, W + 4]
  dx: float32[H + 2, W + 2]
  dy: float32[H + 2, W + 2]
  xx: float32[H, W]
  yy: float32[H, W]
  xy: float32[H, W]
outputs:
  y: float32[H, W]
compute: |
  gray[i, j] = 0.299 * image[0, i, j] + 0.587 * image[1, i, j] + 0.114 * image[2, i, j]
  dx[i, j] = (
      gray[i, j + 2] - gray[i, j] + 2 * (gray[i + 1, j + 2] - gray[i + 1, j]) + gray[i + 2, j + 2] - gray[i + 2, j]
  ) / 12
  dy[i, j] = (
      gray[i + 2, j] - gray[i, j] + 2 * (gray[i + 2, j + 1] - gray[i, j + 1]) + gray[i + 2, j + 2] - gray[i, j + 2]
  ) / 12
  xx[i, j] = sum(dx[i + p, j + q] * dx[i + p, j + q] for p in range(3) for q in range(3))
  yy[i, j] = sum(dy[i + p, j + q] * dy[i + p, j + q] for p in range(3) for q in range(3))
  xy[i, j] = sum(dx[i + p, j + q] * dy[i + p, j + q] for p in range(3) for q in range(3))
  y[i, j] = xx[i, j] * yy[i, j] - xy[i, j] ** 2 - 0.04 * (xx[i, j] + yy[i, j]) ** 2
