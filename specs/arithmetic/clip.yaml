op: clip
doc: >-
  Limit each element to the interval from `low` to `high`. The limits broadcast as in NumPy, and either may be
  left out. Where they cross, `high` wins. A NaN in any of the three gives NaN.
types:
  T: [float32, float64, float16, bfloat16]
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
  # Unlike `min` and `max`, this gives `x` the whole gradient where it equals a limit, as torch does.
  def limited(value, limit, is_beyond):
      return limit if is_beyond or isnan(limit) else value
  def capped(value):
      return limited(value, high[...], value > high[...])
  y[...] = capped(limited(x[...], low[...], x[...] < low[...]))
examples:
  - inputs: {x: [-3, 0.5, 7], low: 0, high: 6}
    outputs: {y: [0, 0.5, 6]}
