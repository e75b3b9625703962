op: attend
doc: Two heads share each head of keys. The temperature is learnt, and a query sees a window of keys.
attrs: {window: 10000}
inputs:
  q: float64[2 * G, S, D]
  k: float64[G, L, D]
  v: float64[G, L, D]
  heat: float64[]
  bias: {type: "float64[2 * G, S, L]", default: 0}
workspaces:
  score: float64[2 * G, S, L]
  top: float64[2 * G, S]
  weight: float64[2 * G, S, L]
  total: float64[2 * G, S]
outputs:
  y: float64[2 * G, S, D]
compute: |
  score[h, i, j] = (
      heat * sum(q[h, i, d] * k[h // 2, j, d] for d in range(D)) + bias[h, i, j] if 0 <= i - j < window else -inf
  )
  top[h, i] = max(score[h, i, j] for j in range(L))
  weight[h, i, j] = 0 if top[h, i] == -inf else exp(score[h, i, j] - top[h, i])
  total[h, i] = max(sum(weight[h, i, j] for j in range(L)), 1)
  y[h, i, d] = sum(weight[h, i, j] * v[h // 2, j, d] for j in range(L)) / total[h, i]
---
op: head_loss
inputs:
  x: float64[N, D]
  weight: float64[V, D]
  label: int64[N]
workspaces:
  logit: float64[N, V]
  top: float64[N]
outputs:
  loss: float64[N]
compute: |
  logit[n, v] = sum(x[n, d] * weight[v, d] for d in range(D))
  top[n] = max(logit[n, v] for v in range(V))
  loss[n] = 0 if label[n] < 0 else top[n] + log(sum(exp(logit[n, v] - top[n]) for v in range(V))) - logit[n, label[n]]
---
op: two_heads
inputs:
  x: float64[N, D]
  u: float64[M, D]
  w: float64[M, D]
outputs:
  a: float64[N, M]
  b: float64[N, M]
compute: |
  a[n, m] = sum(x[n, d] * u[m, d] for d in range(D))
  b[n, m] = tanh(sum(x[n, d] * w[m, d] for d in range(D)))
---
graph: both_heads
inputs:
  x: float64[N, D]
  u: float64[M, D]
  w: float64[M, D]
nodes:
  heads: {op: two_heads, inputs: {x: x, u: u, w: w}}
outputs:
  a: heads.a
  b: heads.b
