op: gather_rows
doc: Look rows up in a table.
inputs:
  table: float32[Rows, D]
  indices: int64[N]
outputs:
  y: float32[N, D]
compute: |
  y[n, d] = table[indices[n], d]
