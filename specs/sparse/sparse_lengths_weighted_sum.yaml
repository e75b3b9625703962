op: sparse_lengths_weighted_sum
doc: |
  Look rows up in a table, scale each by its weight, and sum each run of `lengths[s]` of them.
  An empty run gives zeros.
types:
  T: [float32, float64, float16, bfloat16]
  Index: [int64, int32]
inputs:
  table: T[Rows, D]
  indices: Index[L]
  lengths: int32[S]
  weights: T[L]
requires:
  - all(lengths[s] >= 0 for s in range(S))
  - sum(lengths[s] for s in range(S)) == L
workspaces:
  end: int64[S]
outputs:
  pooled: T[S, D]
compute: |
  end[s] = lengths[s] + (end[s - 1] if s > 0 else 0)
  pooled[s, d] = sum(weights[k] * table[indices[k], d] for k in range(end[s] - lengths[s], end[s]))
