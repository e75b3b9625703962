op: log
doc: The natural logarithm of each element. Zero gives -inf, and a negative element NaN.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = log(x[...])
