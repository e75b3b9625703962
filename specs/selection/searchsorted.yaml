op: searchsorted
doc: |
  For each value, the place in an ascending row at which inserting it would keep the order.

  `side` says whether that is before or after its equals. NaN counts as greater than any number, as in NumPy.
  The row's order is not checked. Each value takes log K steps.
types:
  T: [float32, float64, float16, bfloat16, int64]
attrs:
  side: {choices: [left, right]}
inputs:
  ascending: T[..., K]
  values: T[..., N]
dims:
  Levels: int64(ceil(log2(K + 1)))
outputs:
  places: int64[..., N]
compute: |
  def precedes(a, b):
      return (a == a) & (not a >= b)

  def place(value):
      passed = 0
      for level in range(Levels - 1, -1, -1):
          further = min(passed + (1 << level), K)
          last = ascending[..., further - 1]
          is_passed = precedes(last, value) if side == "left" else not precedes(value, last)
          passed = further if is_passed else passed
      return passed

  places[..., n] = place(values[..., n])
examples:
  - inputs: {ascending: [1, 3, 3, 5], values: [0, 3, 6]}
    outputs: {places: [0, 1, 4]}
  - inputs: {ascending: [1, 3, 3, 5], values: [0, 3, 6]}
    attrs: {side: right}
    outputs: {places: [0, 3, 4]}
