op: negative
doc: Each element with its sign flipped. That of zero flips too.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = -x[...]
