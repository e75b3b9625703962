op: sum_of_squares
doc: The sum of the squares of a whole matrix.
inputs:
  x: float32[N, D]
outputs:
  y: float32[]
compute: |
  y[()] = sum(x[n, d] ** 2 for n in range(N) for d in range(D))
