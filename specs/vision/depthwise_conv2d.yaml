op: depthwise_conv2d
doc: >-
  Convolve each channel with a kernel of its own. It equals `grouped_conv2d` with one group for each channel,
  and takes the same weight. For several outputs from each channel, use that op.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  stride: 1
  pad: {type: int, default: 0, doc: Zeros added on each of the four sides.}
  dilation: {type: int, default: 1, doc: The distance between the kernel's taps.}
inputs:
  x:
    type: T[N, C, H, W]
    format: NCHW
  weight:
    type: T[C, 1, KH, KW]
    format: NCHW
  bias:
    type: T[C]
    default: 0
requires:
  - stride >= 1 and dilation >= 1 and pad >= 0
  - KH >= 1 and KW >= 1
  - H + 2 * pad > dilation * (KH - 1) and W + 2 * pad > dilation * (KW - 1)
dims:
  OH: (H + 2 * pad - dilation * (KH - 1) - 1) // stride + 1
  OW: (W + 2 * pad - dilation * (KW - 1) - 1) // stride + 1
outputs:
  y:
    type: T[N, C, OH, OW]
    format: NCHW
compute: |
  def source(position, tap):
      return position * stride + tap * dilation - pad
  y[n, c, i, j] = bias[c] + sum(
      x[n, c, source(i, p), source(j, q)] * weight[c, 0, p, q]
      for p in range(KH) for q in range(KW)
      if 0 <= source(i, p) < H and 0 <= source(j, q) < W
  )
examples:
  - sizes: {N: 4, C: 64, H: 56, W: 56, KH: 3, KW: 3}
    attrs: {pad: 1}
