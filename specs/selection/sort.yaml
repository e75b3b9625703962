op: sort
doc: |
  The values along the last axis, or along `axis`, in ascending order.

  NaN comes last, as in NumPy. This is a merge sort, so it is stable and takes N log N steps for any data.
  Threads share out the rows.
types:
  T: [float32, float64, float16, bfloat16, int32, int64]
inputs:
  x: T[..., N]
dims:
  Levels: int64(ceil(log2(max(N, 1))))
workspaces:
  runs: T[..., 2, N]
outputs:
  y: T[..., N]
compute: |
  def precedes(a, b):
      return (a == a) & (not a >= b)

  # Each level merges pairs of sorted runs from one side of `runs` into the other.
  runs[..., side, n] = x[..., n]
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
          a, b = a + (not takes_right), b + takes_right
  y[..., n] = runs[..., Levels % 2, n]
examples:
  - inputs: {x: [3, 1, 4, 1, 5]}
    outputs: {y: [1, 1, 3, 4, 5]}
  - sizes: {"...": [64], N: 2000}
