op: max_pool2d
doc: >-
  The largest element of each square window. Padding never wins, and any NaN in a window gives NaN. Rows and
  columns that do not fill a last window are dropped.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  kernel: {type: int, default: 2, doc: The side of the window.}
  stride: {type: int, default: kernel}
  pad: {type: int, default: 0, doc: Added on each of the four sides; at most half the window.}
inputs:
  x:
    type: T[N, C, H, W]
    format: NCHW
requires:
  - kernel >= 1 and stride >= 1
  - 0 <= pad <= kernel // 2
  - H >= 1 and W >= 1
  - H + 2 * pad >= kernel and W + 2 * pad >= kernel
dims:
  OH: (H + 2 * pad - kernel) // stride + 1
  OW: (W + 2 * pad - kernel) // stride + 1
outputs:
  y:
    type: T[N, C, OH, OW]
    format: NCHW
compute: |
  def source(position, tap):
      return position * stride + tap - pad
  y[n, c, i, j] = max(
      x[n, c, source(i, p), source(j, q)]
      for p in range(kernel) for q in range(kernel)
      if 0 <= source(i, p) < H and 0 <= source(j, q) < W
  )
examples:
  - inputs: {x: [[[[1, 2, -5, -6, 9], [4, 3, -8, -7, 9]]]]}
    outputs: {y: [[[[4, -5]]]]}
  - sizes: {N: 4, C: 64, H: 112, W: 112}
    attrs: {kernel: 3, stride: 2, pad: 1}
