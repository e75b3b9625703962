op: gather
doc: Look rows up in a table, as an embedding does. `indices` may have any shape, and none may be negative.
types:
  T: [float32, float64, float16, bfloat16]
  Index: [int64, int32]
inputs:
  table: T[Rows, D]
  indices: Index[...]
outputs:
  rows: T[..., D]
compute: |
  rows[..., d] = table[indices[...], d]
