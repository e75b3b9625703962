op: divide
doc: Element-wise quotient, broadcast as in NumPy. A zero divisor gives an infinity, or NaN for 0 / 0.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  a: T[...]
  b: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = a[...] / b[...]
