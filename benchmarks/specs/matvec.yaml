op: matvec
doc: A matrix times a vector.
inputs:
  a: float32[M, K]
  x: float32[K]
outputs:
  y: float32[M]
compute: |
  y[m] = sum(a[m, k] * x[k] for k in range(K))
