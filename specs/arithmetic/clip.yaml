op: clip
doc: >-
  Limit each element to the interval from `low` to `high`. The limits broadcast as in NumPy, and either may be
  left out. Where they cross, `high` wins. A NaN in any of the three gives NaN.
types:
  T: [float32, float64]
inputs:
  x: T[...]
  low:
    type: T[...]
    default: -.inf
  high:
    type: T[...]
    default: .inf
outputs:
  y: T[...]
compute: |
  y[...] = min(max(x[...], low[...]), high[...])
examples:
  - inputs: {x: [-3, 0.5, 7], low: 0, high: 6}
    outputs: {y: [0, 0.5, 6]}
