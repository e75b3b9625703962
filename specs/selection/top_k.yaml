op: top_k
doc: |
  The `k` greatest values along the last axis, in descending order, and their indices.

  Of equal values, the one with the lower index comes first. NaN is greater than any number, as in torch.
  Each row is read once and kept in order by insertion, which suits a `k` much smaller than the row.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  k: {type: int}
inputs:
  x: T[..., N]
requires:
  - 0 <= k <= N
outputs:
  values: T[..., k]
  indices: int64[..., k]
compute: |
  def outranks(a, b):
      return not (a <= b or isnan(b))

  least = T(0)
  for n in range(N if k > 0 else 0):
      value = x[..., n]
      # Once the list is full, most elements fail this test.
      if n < k or outranks(value, least):
          slot = min(n, k - 1)
          for j in range(slot, 0, -1):
              if not outranks(value, values[..., j - 1]):
                  break
              values[..., j], indices[..., j] = values[..., j - 1], indices[..., j - 1]
              slot = j - 1
          values[..., slot], indices[..., slot] = value, n
          least = values[..., k - 1]
examples:
  - inputs: {x: [1, 5, 2, 5, 4]}
    attrs: {k: 3}
    outputs: {values: [5, 5, 4], indices: [1, 3, 4]}
  - sizes: {"...": [64], N: 2000}
    attrs: {k: 10}
