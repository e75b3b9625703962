op: column_mean
doc: The mean of each column.
inputs:
  x: float32[N, D]
outputs:
  y: float32[D]
compute: |
  y[d] = sum(x[n, d] for n in range(N)) / N
