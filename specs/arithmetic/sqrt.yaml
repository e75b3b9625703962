op: sqrt
doc: The square root of each element, correctly rounded. A negative element gives NaN.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = sqrt(x[...])
