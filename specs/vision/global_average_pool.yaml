op: global_average_pool
doc: >-
  The mean of each channel over the whole image. Height and width are dropped, not kept with length 1, so the
  result can go straight into `fully_connected`. An empty image gives NaN.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x:
    type: T[N, C, H, W]
    format: NCHW
outputs:
  y: T[N, C]
compute: |
  y[n, c] = sum(x[n, c, i, j] for i in range(H) for j in range(W)) / (H * W)
examples:
  - inputs: {x: [[[[1, 2], [3, 4]], [[0, 0], [0, 8]]]]}
    outputs: {y: [[2.5, 2]]}
  - sizes: {N: 32, C: 2048, H: 7, W: 7}
