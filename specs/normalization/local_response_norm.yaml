op: local_response_norm
doc: >-
  Divide each element by a power of the energy in the channels around it, as in AlexNet. The divisor is
  `(k + alpha * s / size) ** beta`, where `s` is the sum of squares over a window of `size` channels, and
  channels that do not exist count as 0. An even window reaches one channel further down than up, as in torch;
  ONNX has it the other way round.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  size: {type: int, default: 5, doc: The number of channels in the window.}
  alpha: 1e-4
  beta: 0.75
  k: 1.0
inputs:
  x:
    type: T[N, C, H, W]
    format: NCHW
requires:
  - size >= 1
outputs:
  y:
    type: T[N, C, H, W]
    format: NCHW
compute: |
  def energy(n, c, i, j):
      first = c - size // 2
      return sum(x[n, near, i, j] ** 2 for near in range(max(first, 0), min(first + size, C)))
  y[n, c, i, j] = x[n, c, i, j] / (k + alpha / size * energy(n, c, i, j)) ** beta
examples:
  - inputs: {x: [[[[1]], [[2]], [[3]]]]}
    attrs: {size: 3, alpha: 3.0, beta: 1.0}
    outputs: {y: [[[[0.16667]], [[0.13333]], [[0.21429]]]]}
