op: attention
doc: >-
  Scaled dot-product attention, `softmax(scale * query @ key.T + mask) @ value`. The leading axes, usually
  batch and heads, broadcast, so heads can share keys and values. As in torch, a query that may see no key
  gives zeros.
types:
  T: [float32, float64, float16, bfloat16]
attrs:
  scale:
    type: float
    default: 1 / sqrt(max(D, 1))
  causal:
    type: bool
    default: false
    doc: Query i sees keys 0 to i only, as in torch. To decode against a longer cache of keys, use `mask`.
inputs:
  query: T[..., Queries, D]
  key: T[..., Keys, D]
  value: T[..., Keys, V]
  mask:
    type: T[..., Queries, Keys]
    default: 0
    doc: Added to the scores. -inf hides a key from a query.
workspaces:
  score: T[..., Queries, Keys]
  top: T[..., Queries]
  weight: T[..., Queries, Keys]
  total: T[..., Queries]
outputs:
  y: T[..., Queries, V]
compute: |
  score[..., i, j] = -inf if causal and j > i else (
      scale * sum(query[..., i, d] * key[..., j, d] for d in range(D)) + mask[..., i, j]
  )
  top[..., i] = max(score[..., i, j] for j in range(Keys))
  weight[..., i, j] = 0 if top[..., i] == -inf else exp(score[..., i, j] - top[..., i])
  # The top score's weight is 1, so the floor matters only where every key is hidden.
  total[..., i] = max(sum(weight[..., i, j] for j in range(Keys)), 1)
  y[..., i, v] = sum(weight[..., i, j] * value[..., j, v] for j in range(Keys)) / total[..., i]
examples:
  - inputs: {query: [[0], [0], [0]], key: [[1], [2], [3]], value: [[3], [6], [9]]}
    attrs: {causal: true}
    outputs: {y: [[3], [4.5], [6]]}
  - sizes: {"...": [2, 8], Queries: 512, Keys: 512, D: 64, V: 64}
