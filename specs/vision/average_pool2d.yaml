op: average_pool2d
doc: The mean of each square window. Rows and columns that do not fill a last window are dropped.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  kernel: {type: int, default: 2, doc: The side of the window.}
  stride: {type: int, default: kernel}
  pad: {type: int, default: 0, doc: Added on each of the four sides; at most half the window.}
  count_include_pad:
    type: bool
    default: true
    doc: Count the padding as zeros, as torch does by default. If false, average the real elements alone.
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
  def counted(position, length):
      inside = min(source(position, kernel), length) - max(source(position, 0), 0)
      return kernel if count_include_pad else inside
  y[n, c, i, j] = sum(
      x[n, c, source(i, p), source(j, q)]
      for p in range(kernel) for q in range(kernel)
      if 0 <= source(i, p) < H and 0 <= source(j, q) < W
  ) / (counted(i, H) * counted(j, W))
examples:
  - inputs: {x: [[[[4, 8, 12]]]]}
    attrs: {pad: 1}
    outputs: {y: [[[[1, 5]]]]}
  - inputs: {x: [[[[4, 8, 12]]]]}
    attrs: {pad: 1, count_include_pad: false}
    outputs: {y: [[[[4, 10]]]]}
  - sizes: {N: 4, C: 64, H: 112, W: 112}
