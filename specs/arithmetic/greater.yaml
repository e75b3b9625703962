op: greater
doc: Element-wise `a > b`, broadcast as in NumPy. False where either is NaN.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  a: T[...]
  b: T[...]
outputs:
  y: bool[...]
compute: |
  y[...] = a[...] > b[...]
examples:
  - inputs: {a: [1, 2, 3], b: 2}
    outputs: {y: [false, false, true]}
