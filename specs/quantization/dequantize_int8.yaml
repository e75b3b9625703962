op: dequantize_int8
doc: >-
  The values that int8 levels stand for, `(q - zero_point) * scale`. It undoes `quantize_int8` to within half
  a step, unless that saturated. `scale` and `zero_point` broadcast as in NumPy.
inputs:
  q: int8[...]
  scale:
    type: float32[...]
    doc: The step between neighbouring levels.
  zero_point:
    type: int8[...]
    default: 0
    doc: The level that stands for 0.
outputs:
  y: float32[...]
compute: |
  y[...] = (q[...] - zero_point[...]) * scale[...]
examples:
  - inputs: {q: [-128, 10, 127], scale: 0.5, zero_point: 10}
    outputs: {y: [-69, 0, 58.5]}
