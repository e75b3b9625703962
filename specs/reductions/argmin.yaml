op: argmin
doc: >-
  The position of the smallest element along the last axis, or along `axis`. The first wins a tie, and a NaN
  beats every number. An empty axis is refused.
types:
  T: [float32, float64, float16, bfloat16]
inputs:
  x: T[..., D]
requires:
  - D > 0
outputs:
  position: int64[...]
compute: |
  position[...] = argmin(x[..., d] for d in range(D))
examples:
  - inputs: {x: [[1, 5, 3], [4, 2, 4]]}
    outputs: {position: [0, 1]}
