op: argsort
doc: |
  The indices that put the last axis, or `axis`, in ascending order.

  Equal values keep their order, and NaN comes last, as in `numpy.argsort(x, kind="stable")`. This is a merge
  sort, which takes N log N steps for any data. Threads share out the rows.
types:
  T: [float32, float64, float16, bfloat16, int32, int64]
inputs:
  x: T[..., N]
dims:
  Levels: int64(ceil(log2(max(N, 1))))
workspaces:
  runs: T[..., 2, N]
  places: int64[..., 2, N]
outputs:
  indices: int64[..., N]
compute: |
  def precedes(a, b):
      return (a == a) & (not a >= b)

  # Each level merges pairs of sorted runs from one side of `runs` into the other.
  runs[..., side, n] = x[..., n]
  places[..., side, n] = n
  for level in range(Levels):
      old, width = level % 2, 1 << level
      a, middle, b, stop = 0, 0, 0, 0
      for n in range(N):
          if n == stop:
              a, middle, stop = n, min(n + width, N), min(n + 2 * width, N)
              b = middle
          left, right = runs[..., old, min(a, N - 1)], runs[..., old, min(b, N - 1)]
          takes_right = (a == middle) | (b < stop) & precedes(right, left)
          runs[..., 1 - old, n] = right if takes_right else left
          places[..., 1 - old, n] = places[..., old, b if takes_right else a]
          a, b = a + (not takes_right), b + takes_right
  indices[..., n] = places[..., Levels % 2, n]
examples:
  - inputs: {x: [3, 1, 4, 1, 5]}
    outputs: {indices: [1, 3, 0, 2, 4]}
  - sizes: {"...": [64], N: 2000}
