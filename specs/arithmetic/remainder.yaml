op: remainder
doc: >-
  Element-wise remainder with the sign of the divisor, as Python's `%`. A zero divisor gives NaN, or 0 for
  integers.
types:
  T: [float32, float64, float16, bfloat16, int64]
inputs:
  a: T[...]
  b: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = a[...] % b[...]
examples:
  - inputs: {a: [7, -7, 7, -7], b: [3, 3, -3, -3]}
    outputs: {y: [1, 2, -2, -1]}
