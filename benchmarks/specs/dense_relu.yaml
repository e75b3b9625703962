op: dense_relu
doc: A product with a transposed weight, then a bias and a ReLU.
inputs:
  x: float32[M, K]
  weight: float32[N, K]
  bias: float32[N]
outputs:
  y: float32[M, N]
compute: |
  y[m, n] = max(sum(x[m, k] * weight[n, k] for k in range(K)) + bias[n], 0)
