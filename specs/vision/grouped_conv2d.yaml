op: grouped_conv2d
doc: >-
  Two-dimensional convolution with stride, zero padding, dilation and groups. As in torch, the kernel is not
  flipped. Input and output channels are each cut into `groups` consecutive runs, and a run of outputs sees
  only the matching run of inputs. The attrs apply to height and width alike.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  stride: 1
  pad: {type: int, default: 0, doc: Zeros added on each of the four sides.}
  dilation: {type: int, default: 1, doc: The distance between the kernel's taps.}
  groups: 1
inputs:
  x:
    type: T[N, C, H, W]
    format: NCHW
  weight:
    type: T[M, GroupIn, KH, KW]
    format: NCHW
    doc: For each output channel, a kernel over the `C // groups` input channels of its group.
  bias:
    type: T[M]
    default: 0
requires:
  - stride >= 1 and dilation >= 1 and groups >= 1 and pad >= 0
  - C == groups * GroupIn
  - M % groups == 0
  - KH >= 1 and KW >= 1
  - H + 2 * pad > dilation * (KH - 1) and W + 2 * pad > dilation * (KW - 1)
dims:
  GroupOut: M // groups
  OH: (H + 2 * pad - dilation * (KH - 1) - 1) // stride + 1
  OW: (W + 2 * pad - dilation * (KW - 1) - 1) // stride + 1
outputs:
  y:
    type: T[N, M, OH, OW]
    format: NCHW
compute: |
  def source(position, tap):
      return position * stride + tap * dilation - pad
  y[n, m, i, j] = bias[m] + sum(
      x[n, m // GroupOut * GroupIn + c, source(i, p), source(j, q)] * weight[m, c, p, q]
      for c in range(GroupIn) for p in range(KH) for q in range(KW)
      if 0 <= source(i, p) < H and 0 <= source(j, q) < W
  )
examples:
  - inputs: {x: [[[[1, 2, 3]], [[4, 5, 6]]]], weight: [[[[1, 1]]], [[[1, -1]]]]}
    attrs: {groups: 2, dilation: 2}
    outputs: {y: [[[[4]], [[-2]]]]}
  - sizes: {N: 2, C: 64, H: 28, W: 28, M: 64, GroupIn: 16, KH: 3, KW: 3}
    attrs: {groups: 4, pad: 1}
