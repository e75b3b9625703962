op: accumulate_gradient
doc: Add `scale * grad` to a running total, in place. A `scale` of `1 / n` averages `n` micro-batches.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  scale: 1.0
inputs:
  total: T[...]
  grad: T[...]
outputs:
  new_total: {updates: total}
compute: |
  new_total[...] = total[...] + scale * grad[...]
