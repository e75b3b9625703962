op: sparse_matvec
doc: A matrix in compressed sparse rows, times a vector.
inputs:
  values: float32[Entries]
  columns: int32[Entries]
  starts: int32[Rows + 1]
  x: float32[Columns]
outputs:
  y: float32[Rows]
compute: |
  y[r] = sum(values[k] * x[columns[k]] for k in range(starts[r], starts[r + 1]))
