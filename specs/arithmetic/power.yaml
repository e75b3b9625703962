op: power
doc: >-
  Element-wise `a` to the power `b`, broadcast as in NumPy. A negative base gives NaN unless the exponent is
  whole. Anything to the power 0 is 1, and so is 1 to any power.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  a: T[...]
  b: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = a[...] ** b[...]
examples:
  - inputs: {a: [2, 9, -2, 0], b: [-1, 0.5, 3, 0]}
    outputs: {y: [0.5, 3, -8, 1]}
