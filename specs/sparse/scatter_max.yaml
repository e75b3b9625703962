op: scatter_max
doc: |
  Raise the row of `table` that each index names to the matching one of `rows`, element by element and in place.

  The table's own values take part, so fill it with `-inf` for the maximum of the rows alone. NaN propagates.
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
          new_table[indices[n], d] = max(new_table[indices[n], d], rows[n, d])
