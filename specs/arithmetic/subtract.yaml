op: subtract
doc: Element-wise difference, broadcast as in NumPy. Integers wrap.
types:
  T: [float32, float64, float16, bfloat16, int32, int64]
inputs:
  a: T[...]
  b: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = a[...] - b[...]
