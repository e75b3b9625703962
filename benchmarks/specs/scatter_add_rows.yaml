op: scatter_add_rows
doc: Add rows into a table, in place.
inputs:
  table: float32[Rows, D]
  indices: int64[N]
  values: float32[N, D]
outputs:
  new_table: {updates: table}
compute: |
  for n in range(N):
      for d in range(D):
          new_table[indices[n], d] += values[n, d]
