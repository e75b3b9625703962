op: byte_product
inputs:
  a: uint8[M, K]
  b: int8[K, N]
outputs:
  y: int32[M, N]
compute: |
  y[i, j] = sum((a[i, k] - 200) * b[k, j] for k in range(K))
