op: cumsum
doc: >-
  Running sums along the last axis, or along `axis`. Each includes its own element, and they are added in
  order, as in NumPy. The result has the input's dtype, so the only integers taken are int64, which wrap: cast
  narrower ones and bools first.
types:
  T: [float32, float64, int64]
inputs:
  x: T[..., D]
outputs:
  y: T[..., D]
compute: |
  y[..., d] = x[..., d] + (y[..., d - 1] if d > 0 else 0)
examples:
  - inputs: {x: [[1, 5, 3], [4, 2, 4]]}
    outputs: {y: [[1, 6, 9], [4, 6, 10]]}
