op: l1_distance
doc: The city-block distance between every pair of rows.
inputs:
  a: float32[M, D]
  b: float32[N, D]
outputs:
  y: float32[M, N]
compute: |
  y[m, n] = sum(abs(a[m, d] - b[n, d]) for d in range(D))
