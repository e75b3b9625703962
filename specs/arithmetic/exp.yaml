op: exp
doc: The exponential of each element. It overflows to infinity, and underflows gradually to 0.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = exp(x[...])
