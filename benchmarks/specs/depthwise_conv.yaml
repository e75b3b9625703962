op: depthwise_conv
doc: A 3x3 filter for each channel, with zeros outside the image.
inputs:
  x: float32[N, C, H, W]
  weight: float32[C, 3, 3]
outputs:
  y: float32[N, C, H, W]
compute: |
  y[n, c, i, j] = sum(
      x[n, c, i + p - 1, j + q - 1] * weight[c, p, q] for p in range(3) for q in range(3)
      if 0 <= i + p - 1 < H and 0 <= j + q - 1 < W
  )
