op: rows
doc: Twice the sum of each row.
types:
  T: [float32, float64]
inputs:
  x: T[R, D]
outputs:
  y: T[R]
compute: |
  y[r] = sum(2 * x[r, d] for d in range(D))
---
graph: model
inputs:
  x: float32[R, D]
nodes:
  total: {op: rows, inputs: {x: x}}
outputs:
  y: total
