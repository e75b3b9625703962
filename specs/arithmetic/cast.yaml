op: cast
doc: >-
  Convert each element to the dtype `To`, as in `cast(x, To="int64")`. Floats round to nearest even, and
  overflow to infinity. A float becomes an integer by truncation: it saturates, and NaN gives 0, where NumPy
  leaves both undefined.
types:
  From: [float32, float64, float16, bfloat16, int32, int64, bool]
  To: [float32, float64, float16, bfloat16, int64]
inputs:
  x: From[...]
outputs:
  y: To[...]
compute: |
  y[...] = To(x[...])
examples:
  - types: {From: float32, To: int64}
    inputs: {x: [-1.75, 0.5, 2.5, .nan]}
    outputs: {y: [-1, 0, 2, 0]}
