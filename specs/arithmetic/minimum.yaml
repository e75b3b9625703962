op: minimum
doc: The smaller of each pair of elements, broadcast as in NumPy. A NaN in either gives NaN.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  a: T[...]
  b: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = min(a[...], b[...])
