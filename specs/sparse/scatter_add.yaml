op: scatter_add
doc: Add each of `rows` to the row of `table` that its index names, in place. Rows with the same index add up.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  table: T[Rows, D]
  indices: int64[N]
  rows: T[N, D]
outputs:
  new_table: {updates: table}
compute: |
  for n in range(N):
      for d in range(D):
          new_table[indices[n], d] += rows[n, d]
