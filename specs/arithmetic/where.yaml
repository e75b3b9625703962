op: where
doc: >-
  Elements of `a` where the condition holds, and of `b` elsewhere. All three broadcast as in NumPy. A NaN that
  is not chosen has no effect.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  condition: bool[...]
  a: T[...]
  b: T[...]
outputs:
  y: T[...]
compute: |
  y[...] = a[...] if condition[...] else b[...]
examples:
  - inputs: {condition: [true, false, true], a: [1, 2, 3], b: 0}
    outputs: {y: [1, 0, 3]}
