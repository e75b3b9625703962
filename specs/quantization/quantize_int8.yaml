op: quantize_int8
doc: >-
  Affine quantisation to int8, `round(x / scale) + zero_point`. Halves round to even, the result saturates at
  -128 and 127, and NaN gives 0. `scale` and `zero_point` broadcast as in NumPy: pass numbers for the whole
  tensor, or arrays of shape (C, 1, 1) for the channels of an NCHW one.
inputs:
  x: float32[...]
  scale:
    type: float32[...]
    doc: The step between neighbouring levels.
  zero_point:
    type: int8[...]
    default: 0
    doc: The level that stands for 0.
outputs:
  q: int8[...]
compute: |
  q[...] = int8(round(x[...] / scale[...]) + zero_point[...])
examples:
  - inputs: {x: [-100, -0.25, 0.75, 1, 100], scale: 0.5, zero_point: 10}
    outputs: {q: [-128, 10, 12, 12, 127]}
  - ranges: {x: [-4, 4], scale: [0.02, 0.1], zero_point: [-20, 20]}
