op: pairwise_distance
doc: >-
  The Euclidean distance from every row of `a` to every row of `b`, as SciPy's `cdist`. Leading axes broadcast.
  It sums squared differences rather than expanding them into products, so close points keep their accuracy
  and equal points give exactly 0.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  squared: {type: bool, default: false, doc: Leave out the square root.}
inputs:
  a: T[..., M, D]
  b: T[..., N, D]
workspaces:
  square: T[..., M, N]
outputs:
  distance: T[..., M, N]
compute: |
  square[..., m, n] = sum((a[..., m, d] - b[..., n, d]) ** 2 for d in range(D))
  # The root's slope at 0 is infinite. Leaving it out there gives equal points a gradient of 0.
  distance[..., m, n] = square[..., m, n] if squared or square[..., m, n] == 0 else sqrt(square[..., m, n])
examples:
  - inputs: {a: [[0, 0], [3, 4]], b: [[3, 4], [3, 0], [0, 0]]}
    outputs: {distance: [[5, 3, 0], [0, 4, 5]]}
  - sizes: {M: 2000, N: 1000, D: 64}
