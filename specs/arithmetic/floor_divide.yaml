op: floor_divide
doc: >-
  Element-wise quotient rounded towards minus infinity, as Python's `//`. Integer division by zero gives 0.
types:
  T: [float32, float64, float16, bfloat16, int64]
inputs:
  a: T[...]
  b: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = a[...] // b[...]
examples:
  - inputs: {a: [7, -7, 7, -7], b: [2, 2, -2, -2]}
    outputs: {y: [3, -4, -4, 3]}
