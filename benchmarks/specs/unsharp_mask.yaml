op: unsharp_mask
doc: Sharpens a colour image by the difference between its brightness and a blur of that.
inputs:
  image: float32[3, H, W]
  taps: float32[7]
workspaces:
  gray: float32[H, W]
  down: float32[H, W]
  blurred: float32[H, W]
  ratio: float32[H, W]
outputs:
  y: float32[3, H, W]
compute: |
  gray[i, j] = 0.299 * image[0, i, j] + 0.587 * image[1, i, j] + 0.114 * image[2, i, j]
  down[i, j] = sum(taps[p] * gray[min(max(i + p - 3, 0), H - 1), j] for p in range(7))
  blurred[i, j] = sum(taps[q] * down[i, min(max(j + q - 3, 0), W - 1)] for q in range(7))
  ratio[i, j] = (2 * gray[i, j] - blurred[i, j]) / gray[i, j]
  y[c, i, j] = ratio[i, j] * image[c, i, j]
