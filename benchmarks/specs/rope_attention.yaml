op: rope_attention
doc: Causal attention with rotary positions.
inputs:
  q: float32[..., S, 2 * P]
  k: float32[..., S, 2 * P]
  v: float32[..., S, 2 * P]
  co: float32[S, P]
  si: float32[S, P]
workspaces:
  rq: float32[..., S, 2 * P]
  rk: float32[..., S, 2 * P]
  score: float32[..., S, S]
  top: float32[..., S]
  w: float32[..., S, S]
  total: float32[..., S]
outputs:
  y: float32[..., S, 2 * P]
compute: |
  rq[..., s, d] = q[..., s, d] * co[s, d] - q[..., s, d + P] * si[s, d] if d < P else q[..., s, d] * co[s, d - P] + q[..., s, d - P] * si[s, d - P]
  rk[..., s, d] = k[..., s, d] * co[s, d] - k[..., s, d + P] * si[s, d] if d < P else k[..., s, d] * co[s, d - P] + k[..., s, d - P] * si[s, d - P]
  score[..., i, j] = -inf if j > i else sum(rq[..., i, d] * rk[..., j, d] for d in range(2 * P)) / sqrt(2 * P)
  top[..., i] = max(score[..., i, j] for j in range(S))
  w[..., i, j] = exp(score[..., i, j] - top[..., i])
  total[..., i] = sum(w[..., i, j] for j in range(S))
  y[..., i, d] = sum(w[..., i, j] * v[..., j, d] for j in range(S)) / total[..., i]
