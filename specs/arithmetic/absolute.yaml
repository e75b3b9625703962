op: absolute
doc: The magnitude of each element.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = abs(x[...])
