op: blur
doc: The mean of each 3x3 window, with zeros outside the image.
inputs:
  image: float32[H, W]
outputs:
  y: float32[H, W]
compute: |
  y[i, j] = sum(
      image[i + p, j + q] for p in range(-1, 2) for q in range(-1, 2)
      if 0 <= i + p < H and 0 <= j + q < W
  ) / 9
