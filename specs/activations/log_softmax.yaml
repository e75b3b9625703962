op: log_softmax
doc: >-
  The logarithm of softmax over the last axis, or over `axis`. It stays finite where softmax underflows to 0.
  An element of -inf gives -inf. A row that holds NaN or +inf, or nothing but -inf, gives NaN throughout.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[..., D]
workspaces:
  top: T[...]
  log_total: T[...]
outputs:
  y: T[..., D]
compute: |
  top[...] = max(x[..., d] for d in range(D))
  log_total[...] = log(sum(exp(x[..., d] - top[...]) for d in range(D)))
  y[..., d] = (x[..., d] - top[...]) - log_total[...]
examples:
  - inputs: {x: [[0, 0], [1000, 1001]]}
    outputs: {y: [[-0.69315, -0.69315], [-1.31326, -0.31326]]}
