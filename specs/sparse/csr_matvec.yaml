op: csr_matvec
doc: |
  The product of a matrix in compressed sparse rows and a vector.

  The first three inputs are the arrays of a SciPy `csr_array`. A row's columns may be unsorted, and repeats add up.
types:
  T: [float32, float64, float16, bfloat16]
  Index: [int64, int32]
inputs:
  data: T[Entries]
  indices:
    type: Index[Entries]
    doc: The column of each entry.
  indptr:
    type: Index[Rows + 1]
    doc: Where each row's entries start, and where the last row's end.
  x: T[Columns]
requires:
  - all(indptr[r] <= indptr[r + 1] for r in range(Rows))
outputs:
  y: T[Rows]
compute: |
  y[r] = sum(data[k] * x[indices[k]] for k in range(indptr[r], indptr[r + 1]))
